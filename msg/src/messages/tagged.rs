//! Send and receive.

use std::sync::Arc;

use bytemuck::Pod;
use farside_dsm::Layout;
use farside_runtime::{Communicator, Error, Result, error::argument};

use super::{
    channel::{Channel, Filter, Kind},
    observer::Call,
    status::{Elements, Matched, Plain, Status, bytes_of, bytes_of_mut, take_if_fits},
    stream::{Reader, Writer},
};
use crate::{Completion, Payload, Target};

/// Tagged messages among the ranks of a team. They match only receives on the same `Messages`.
///
/// Only [`Messages::new`] is collective. Any thread may use it, and clones are the same channel.
/// In a receive, `None` for the rank or the tag stands for any. Of one sender's messages that
/// match, the oldest is received first.
#[derive(Clone, Debug)]
pub struct Messages<C> {
    pub(super) channel: Arc<Channel>,
    team: C,
}

#[inline(always)]
pub(super) fn filter(rank: impl Into<Option<usize>>, tag: impl Into<Option<u32>>) -> Filter {
    Filter { kind: Kind::Tagged, rank: rank.into(), tag: tag.into() }
}

/// The elements of `data` that `layout` names, or all.
#[inline(always)]
pub(super) fn payload<'a, T: Pod>(
    data: &'a [T],
    layout: Option<&'a Layout>,
) -> Result<Payload<'a>> {
    let Some(layout) = layout else { return Ok(bytes_of(data).into()) };
    Payload::along(bytes_of(data), layout, size_of::<T>())
        .ok_or_else(|| outside(layout, data.len()))
}

/// The same, to be filled.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn target<'a, T: Pod>(
    out: &'a mut [T],
    layout: Option<&'a Layout>,
) -> Result<(Target<'a>, Elements)> {
    let (len, unit, bytes) = (out.len(), size_of::<T>(), bytes_of_mut(out));
    let Some(layout) = layout else {
        return Ok((Target::elements(bytes, unit), Elements::of::<T>(len)));
    };
    let (count, span) = (layout.len(), layout.span());
    if count > span.len() {
        return Err(argument(format!(
            "a layout to fill names {count} elements in {span:?}; name each once"
        )));
    }
    let target = Target::along(bytes, layout, unit).ok_or_else(|| outside(layout, len))?;
    Ok((target, Elements::of::<T>(count)))
}

#[cold]
fn outside(layout: &Layout, len: usize) -> Error {
    argument(format!(
        "a layout spans {:?} of a slice of {len} elements; make it fit",
        layout.span()
    ))
}

impl<C: Communicator + Clone> Messages<C> {
    /// Opens a channel among the ranks of `team`, which may be the job. Collective.
    #[track_caller]
    pub fn new(team: &C) -> Result<Self> {
        Ok(Self { channel: Channel::open(Box::new(team.clone()))?.into(), team: team.clone() })
    }

    /// The team that it was made from.
    pub fn team(&self) -> &C {
        &self.team
    }

    /// Sends `data` to `rank`, which may be this one. It does not wait for a receive, whatever the
    /// size, and the message outlives this process.
    ///
    /// It gives [`Error::Full`] if that rank holds too many unreceived messages, or has no memory
    /// for more.
    #[inline]
    #[track_caller]
    pub fn send<T: Pod>(&self, rank: usize, tag: u32, data: &[T]) -> Result<()> {
        if self.channel.send_at_once(Kind::Tagged, rank, tag, bytes_of(data)) {
            return Ok(());
        }
        self.channel.send_as(Call::of::<T>(), Kind::Tagged, rank, tag, bytes_of(data).into())
    }

    /// Sends the elements of `data` that `layout` names, in its order. The layout does not travel,
    /// so the receiver may use another or none.
    #[track_caller]
    pub fn send_layout<T: Pod>(
        &self,
        rank: usize,
        tag: u32,
        data: &[T],
        layout: &Layout,
    ) -> Result<()> {
        self.channel.send_as(Call::of::<T>(), Kind::Tagged, rank, tag, payload(data, Some(layout))?)
    }

    /// Waits for a message, and returns its elements.
    ///
    /// One that is not a whole number of elements gives [`Error::Argument`] and stays queued. If
    /// none is queued, a named rank that is gone gives [`Error::PeerLost`]. A receive from any rank
    /// gives that once for each member that fails, and always when all others are gone.
    #[track_caller]
    pub fn receive<T: Pod>(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let (mut data, room) = (Vec::<Plain<T>>::new(), Elements::of::<T>(usize::MAX));
        let found = self.channel.receive_as(
            Call::of::<T>(),
            filter(rank, tag),
            take_if_fits(room),
            &mut data,
        )?;
        Ok((bytemuck::cast_vec(data), room.check(self.channel.status(&found))?))
    }

    /// Like [`Messages::receive`], into the start of `out`, which spares an allocation. A message
    /// that is too long for it gives [`Error::Argument`] and stays queued.
    ///
    /// What `out` holds beyond the message, or after an error, is unspecified.
    #[inline]
    #[track_caller]
    pub fn receive_into<T: Pod>(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        out: &mut [T],
    ) -> Result<Status> {
        let (filter, room, out) =
            (filter(rank, tag), Elements::of::<T>(out.len()), bytes_of_mut(out));
        if let Some(status) = self.channel.receive_at_once(filter, room, out, true) {
            return Ok(status);
        }
        let found = self.channel.receive_to_as(
            Call::of::<T>(),
            filter,
            Target::elements(out, room.size),
        )?;
        room.check(self.status(&found).expect("the receive has matched"))
    }

    /// Like [`Messages::receive_into`], into the elements of `out` that `layout` names, in its
    /// order. It must name each only once.
    #[track_caller]
    pub fn receive_layout<T: Pod>(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        out: &mut [T],
        layout: &Layout,
    ) -> Result<Status> {
        let (target, room) = target(out, Some(layout))?;
        let found = self.channel.receive_to_as(Call::of::<T>(), filter(rank, tag), target)?;
        room.check(self.status(&found).expect("the receive has matched"))
    }

    /// Like [`Messages::receive`], but gives `None` at once if no such message has arrived.
    #[track_caller]
    pub fn try_receive<T: Pod>(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<(Vec<T>, Status)>> {
        let (mut data, room) = (Vec::<Plain<T>>::new(), Elements::of::<T>(usize::MAX));
        let mut choose = take_if_fits(room);
        let found = self.channel.try_receive_as(
            Call::of::<T>(),
            filter(rank, tag),
            Target::chosen(&mut choose, &mut data),
        )?;
        self.status(&found).map(|it| Ok((bytemuck::cast_vec(data), room.check(it)?))).transpose()
    }

    /// Waits as [`Messages::receive`] does, and describes the message without receiving it.
    #[track_caller]
    pub fn probe(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let found = self.channel.receive_to(filter(rank, tag), Target::peek())?;
        Ok(self.status(&found).expect("the probe has matched"))
    }

    /// Like [`Messages::probe`], but gives `None` at once if no such message has arrived.
    #[inline]
    #[track_caller]
    pub fn try_probe(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Status>> {
        Ok(self.status(&self.channel.try_receive(filter(rank, tag), Target::peek())?))
    }

    /// Like [`Messages::probe`], and takes the message out of the queue. So no other thread's
    /// receive can get it between the probe and [`Matched::receive`].
    #[track_caller]
    pub fn matched_probe(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Matched> {
        let found = self.channel.receive_to(filter(rank, tag), Target::claim())?;
        Ok(self.matched(found).expect("the probe has matched"))
    }

    /// Like [`Messages::matched_probe`], but gives `None` at once if no such message has arrived.
    #[track_caller]
    pub fn try_matched_probe(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Matched>> {
        Ok(self.matched(self.channel.try_receive(filter(rank, tag), Target::claim())?))
    }

    /// Returns once all that this process has sent, or started to send, has arrived. A barrier after it then lets
    /// [`Messages::try_receive`] find those messages.
    ///
    /// It gives [`Error::PeerLost`], once, for a member that failed while messages to it may have
    /// been on their way. It also gives the error of a send whose request was dropped.
    pub fn flush(&self) -> Result<()> {
        self.channel.flush()
    }

    /// Starts a stream of bytes to `rank`. Streams have tags of their own, apart from messages.
    #[track_caller]
    pub fn writer(&self, rank: usize, tag: u32) -> Result<Writer> {
        self.channel.contact(rank)?;
        Ok(Writer::new(self.channel.clone(), rank, tag, Call::untyped()))
    }

    /// Reads the next stream that `rank` writes to this one under `tag`.
    #[track_caller]
    pub fn reader(&self, rank: usize, tag: u32) -> Result<Reader> {
        self.channel.contact(rank)?;
        Ok(Reader::new(self.channel.clone(), rank, tag, Call::untyped()))
    }

    #[inline(always)]
    fn status(&self, found: &Completion) -> Option<Status> {
        found.envelope().map(|envelope| self.channel.status(&envelope))
    }

    fn matched(&self, found: Completion) -> Option<Matched> {
        let Completion::Claimed(message) = found else { return None };
        Some(Matched { status: self.channel.status(&message.envelope), message })
    }
}
