//! Send and receive.

use std::{any::type_name, sync::Arc};

use bytemuck::Pod;
use farside_runtime::{Communicator, Error, Result, error::argument};

use super::{
    channel::{Channel, Filter, Kind},
    stream::{Reader, Writer},
};
use crate::{Choice, Envelope};

/// Tagged messages among the ranks of a team. They match only receives on the same `Messages`.
///
/// Only [`Messages::new`] is collective. Any thread may use it, and clones are the same channel.
/// In a receive, `None` for the rank or the tag stands for any. Of one sender's messages that
/// match, the oldest is received first.
#[derive(Clone, Debug)]
pub struct Messages<C> {
    channel: Arc<Channel>,
    team: C,
}

/// Describes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender, in the team.
    pub rank: usize,
    /// As sent.
    pub tag: u32,
    /// The size of the data.
    pub bytes: usize,
}

impl Status {
    /// How many elements of `T` the message has, if it is a whole number of them.
    pub fn count<T>(&self) -> Option<usize> {
        count::<T>(self.bytes)
    }
}

#[inline(always)]
pub(super) fn count<T>(bytes: usize) -> Option<usize> {
    bytes.is_multiple_of(size_of::<T>()).then(|| bytes / size_of::<T>().max(1))
}

/// Unlike `bytemuck::cast_slice`, it accepts elements of no size.
#[inline(always)]
pub(super) fn bytes_of<T: Pod>(data: &[T]) -> &[u8] {
    bytemuck::try_cast_slice(data).unwrap_or_default()
}

#[inline(always)]
fn filter(rank: impl Into<Option<usize>>, tag: impl Into<Option<u32>>) -> Filter {
    Filter { kind: Kind::Tagged, rank: rank.into(), tag: tag.into() }
}

/// Takes a message of at most `room` elements of `T`, and stops at any other.
#[inline(always)]
fn take_if_fits<T>(room: usize) -> impl Fn(&Envelope) -> Choice {
    move |envelope| match count::<T>(envelope.len) {
        Some(count) if count <= room => Choice::Take,
        _ => Choice::Leave,
    }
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
    pub fn send<T: Pod>(&self, rank: usize, tag: u32, data: &[T]) -> Result<()> {
        self.channel.send(Kind::Tagged, rank, tag, &[bytes_of(data)])
    }

    /// Waits for a message, and returns its elements.
    ///
    /// One that is not a whole number of elements gives [`Error::Argument`] and stays queued. If
    /// none is queued, a named rank that is gone gives [`Error::PeerLost`]. A receive from any rank
    /// gives that once for each member that fails, and always when all others are gone.
    pub fn receive<T: Pod>(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let mut data = Vec::new();
        let found =
            self.channel.receive(filter(rank, tag), take_if_fits::<T>(usize::MAX), &mut data)?;
        Ok((data, self.taken::<T>(&found, usize::MAX)?))
    }

    /// Like [`Messages::receive`], into the start of `out`, which spares an allocation. A message
    /// that is too long for it gives [`Error::Argument`] and stays queued.
    ///
    /// What `out` holds beyond the message, or after an error, is unspecified.
    #[inline]
    pub fn receive_into<T: Pod>(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        out: &mut [T],
    ) -> Result<Status> {
        let room = out.len();
        let out: &mut [u8] = bytemuck::try_cast_slice_mut(out).unwrap_or_default();
        let found = self.channel.receive(filter(rank, tag), take_if_fits::<T>(room), out)?;
        self.taken::<T>(&found, room)
    }

    /// Like [`Messages::receive`], but gives `None` at once if no such message has arrived.
    pub fn try_receive<T: Pod>(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<(Vec<T>, Status)>> {
        let mut data = Vec::new();
        let found = self.channel.try_receive(
            filter(rank, tag),
            take_if_fits::<T>(usize::MAX),
            &mut data,
        )?;
        found.map(|found| Ok((data, self.taken::<T>(&found, usize::MAX)?))).transpose()
    }

    /// Waits as [`Messages::receive`] does, and describes the message without receiving it.
    pub fn probe(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let found =
            self.channel.receive(filter(rank, tag), |_| Choice::Leave, &mut [0_u8; 0][..])?;
        Ok(self.status(&found))
    }

    /// Like [`Messages::probe`], but gives `None` at once if no such message has arrived.
    pub fn try_probe(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Status>> {
        let found =
            self.channel.try_receive(filter(rank, tag), |_| Choice::Leave, &mut [0_u8; 0][..])?;
        Ok(found.map(|found| self.status(&found)))
    }

    /// Returns once all that this process has sent has arrived. A barrier after it then lets
    /// [`Messages::try_receive`] find those messages.
    ///
    /// It gives [`Error::PeerLost`], once, for a member that failed while messages to it may have
    /// been on their way.
    pub fn flush(&self) -> Result<()> {
        self.channel.flush()
    }

    /// Starts a stream of bytes to `rank`. Streams have tags of their own, apart from messages.
    pub fn writer(&self, rank: usize, tag: u32) -> Result<Writer> {
        self.channel.contact(rank).map(|_| Writer::new(self.channel.clone(), rank, tag))
    }

    /// Reads the next stream that `rank` writes to this one under `tag`.
    pub fn reader(&self, rank: usize, tag: u32) -> Result<Reader> {
        self.channel.contact(rank).map(|_| Reader::new(self.channel.clone(), rank, tag))
    }

    #[inline(always)]
    fn status(&self, envelope: &Envelope) -> Status {
        Status {
            rank: self.channel.sender(envelope),
            tag: envelope.tag as u32,
            bytes: envelope.len,
        }
    }

    /// The status of a message that [`take_if_fits`] took, or the error for one that it left.
    #[inline(always)]
    fn taken<T>(&self, envelope: &Envelope, room: usize) -> Result<Status> {
        match take_if_fits::<T>(room)(envelope) {
            Choice::Take => Ok(self.status(envelope)),
            _ => Err(misfit::<T>(self.status(envelope), room)),
        }
    }
}

#[cold]
fn misfit<T>(status: Status, room: usize) -> Error {
    let (Status { rank, tag, bytes }, name) = (status, type_name::<T>());
    let problem = match status.count::<T>() {
        Some(count) => format!("{count} elements, but the buffer has {room}; use a longer one"),
        None => {
            format!("{bytes} bytes, which are no whole number of `{name}`; use the sender's type")
        }
    };
    argument(format!("the message from rank {rank} with tag {tag} has {problem}"))
}
