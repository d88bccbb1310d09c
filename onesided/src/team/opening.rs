//! The round that opens a collective. It compares the ranks' calls, reports a bad argument
//! to all, and carries the data if that is not large.
//!
//! A rank passes a message on only if all that it has heard match its own call. So a round that
//! completes anywhere has found all calls equal.

use std::{
    mem,
    pin::pin,
    task::{Context, Poll, Waker},
};

use bytemuck::{Pod, Zeroable};
use farside_dsm::{Hop, Payload, RoundHeader};
use farside_os::cpu::copy;
use farside_runtime::{Error, Result};

use super::{
    agreement::Reason,
    bulk::Schedule,
    call::{Call, Extent, Tag},
    collective::Collective,
    direct::Direct,
    fold,
    members::Members,
    method::Method,
    plan::Operands,
    reduction::Reduction,
    transfer::Transfer,
};

const NOBODY: u32 = u32::MAX;

/// The part of a call that the round header has no room for.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct CallHeader {
    extent: u64,
    /// The size, and below it three bits for the kind.
    element: u64,
    root: u32,
    /// The lowest rank in the job that has a bad argument. If there is one, nothing else counts.
    refuser: u32,
}

impl CallHeader {
    #[inline]
    fn new(call: &Call, refuser: u32) -> Self {
        Self {
            extent: match call.extent {
                Extent::Free => 0,
                Extent::Elements(len) => len as u64,
                Extent::List(digest) => digest,
            },
            element: (call.element_size as u64) << 3 | call.element_kind as u64,
            root: call.root.unwrap_or(0) as u32,
            refuser,
        }
    }
}

struct Opening<'a> {
    header: CallHeader,
    data: &'a mut dyn Payload,
    /// Room for the header and the data.
    message: &'a mut [u8],
}

impl Payload for Opening<'_> {
    fn load(&mut self, hop: Hop, to: usize) -> &[u8] {
        let data = if self.header.refuser == NOBODY { self.data.load(hop, to) } else { &[] };
        let (header, rest) = self.message.split_at_mut(size_of::<CallHeader>());
        header.copy_from_slice(bytemuck::bytes_of(&self.header));
        copy::slice(&mut rest[..data.len()], data);
        &self.message[..size_of::<CallHeader>() + data.len()]
    }

    fn unload(&mut self, hop: Hop, from: usize, bytes: &[u8]) -> bool {
        let Some((header, data)) = bytes.split_at_checked(size_of::<CallHeader>()) else {
            return false;
        };
        let header: CallHeader = bytemuck::pod_read_unaligned(header);
        self.header.refuser = self.header.refuser.min(header.refuser);
        self.header.refuser != NOBODY || header == self.header && self.data.unload(hop, from, data)
    }
}

/// How a call makes its rounds and transfers.
pub(super) enum Execution<'a, 'team> {
    /// It waits on the caller's thread, so its futures are ready when they are first polled.
    Blocking(&'a mut Collective<'team>),
    /// It is a task, and all of it is one transfer.
    Started(&'a Transfer),
}

impl Collective<'_> {
    /// `checked` is the result of checking this rank's arguments.
    pub(super) fn run(&mut self, checked: Result<()>, operands: Operands<'_>) -> Result<()> {
        let mut execution = Execution::Blocking(self);
        let body = pin!(execution.execute(checked, operands));
        match body.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => unreachable!("a blocking call waits on its own thread"),
        }
    }

    /// Whether a call with this load is just one [direct](Method::Direct) round of the barrier.
    #[inline]
    pub(super) fn is_one_direct_round(&self, load: usize) -> bool {
        let members = &self.team.members;
        load <= self.capacity() - size_of::<CallHeader>()
            && Method::in_opening(&members.topology, members.size(), load) == Some(Method::Direct)
    }

    /// Makes such a call, whose arguments are good. It sends what [`Collective::run`] would, but builds no
    /// futures, which take as long as a round in shared memory.
    pub(super) fn run_direct(&mut self, blocks: &mut Direct<'_>, load: usize) -> Result<()> {
        let mut message = mem::take(&mut self.channel.spare);
        message.resize(message.len().max(size_of::<CallHeader>() + load), 0);
        blocks.select(self.team.members.rank, 0..load);
        let header = CallHeader::new(&self.call, NOBODY);
        let mut opening = Opening { header, data: blocks, message: &mut message };
        self.round_as(self.call.round_header(true), &mut opening)?;
        let refuser = opening.header.refuser;
        self.channel.spare = message;
        match refuser {
            NOBODY => Ok(()),
            _ => Err(Error::Refused { rank: refuser as usize, reason: self.share(None)? }),
        }
    }
}

impl Execution<'_, '_> {
    pub(super) fn members(&self) -> &Members {
        match self {
            Self::Blocking(collective) => &collective.team.members,
            Self::Started(transfer) => transfer.members(),
        }
    }

    pub(super) fn call(&self) -> Call {
        match self {
            Self::Blocking(collective) => collective.call,
            Self::Started(transfer) => transfer.call,
        }
    }

    /// Whether this is a blocking call whose opening, with a load of `len`, goes by messages.
    /// One with too much data for that opens without it.
    pub(super) fn overflows_barrier(&self, len: usize) -> bool {
        let Self::Blocking(collective) = self else { return false };
        len > collective.capacity() - size_of::<CallHeader>()
            && Method::fits_opening(self.members().size(), len)
    }

    /// Passes on the result of checking this rank's arguments. If they are bad it takes the place
    /// of an opening with a load of `len`, and the other ranks get [`Error::Refused`].
    pub(super) async fn check(&mut self, checked: Result<()>, len: usize) -> Result<()> {
        if let Err(error) = &checked {
            // This rank's own error says more than whatever else went wrong.
            _ = self.open_with(Some(error), len, &mut (), &mut [0; size_of::<CallHeader>()]).await;
        }
        checked
    }

    /// The method for a call with this load. If the data does not fit the opening round, this makes
    /// that round. Pieces would have to be multiples of `unit`, or with `None` are of no use.
    pub(super) async fn choose(&mut self, load: usize, unit: Option<usize>) -> Result<Method> {
        let Members { topology, .. } = self.members();
        let is_flat = topology.is_flat();
        if let Some(method) = Method::in_opening(topology, self.members().size(), load) {
            return Ok(method);
        }
        let (Self::Blocking(collective), Some(unit), true) = (&*self, unit, is_flat) else {
            return self.open_empty().await.map(|()| Method::Schedule);
        };
        let piece = collective.capacity() / unit * unit;
        // Each rank knows only how it reaches the others.
        let mut is_distant = [u8::from(!collective.channel.barrier.is_in_shared_memory())];
        self.open(&mut is_distant, &fold::or).await?;
        Ok(Method::after_opening(load, piece, is_distant == [0]))
    }

    /// Opens the call, and folds all ranks' `value`, which must fit the round, into one.
    pub(super) async fn open(
        &mut self,
        value: &mut [u8],
        fold: &dyn Fn(&mut [u8], &[u8]),
    ) -> Result<()> {
        let len = value.len();
        let mut space = self.take_space(2 * len);
        let (spare, message) = space.split_at_mut(len);
        let mut reduction = Reduction::new(self.members().rank, value, spare, fold);
        self.open_with(None, len, &mut reduction, message).await?;
        reduction.finish();
        self.keep_space(space);
        Ok(())
    }

    pub(super) async fn open_empty(&mut self) -> Result<()> {
        self.open_with(None, 0, &mut (), &mut [0; size_of::<CallHeader>()]).await
    }

    /// Moves the blocks of a flat team by the `method` that was chosen for `load`.
    pub(super) async fn move_direct(
        &mut self,
        method: Method,
        load: usize,
        blocks: &mut Direct<'_>,
    ) -> Result<()> {
        if let (Self::Blocking(collective), Method::Pieces) = (&mut *self, method) {
            return collective.move_in_pieces(blocks, load);
        }
        let mut message = self.take_space(load);
        blocks.select(self.members().rank, 0..load);
        self.open_with(None, load, blocks, &mut message).await?;
        self.keep_space(message);
        Ok(())
    }

    /// Room for a call header and at least `len` more bytes.
    fn take_space(&mut self, len: usize) -> Vec<u8> {
        let mut space = match self {
            Self::Blocking(collective) => mem::take(&mut collective.channel.spare),
            Self::Started(_) => Vec::new(),
        };
        space.resize(space.len().max(size_of::<CallHeader>() + len), 0);
        space
    }

    /// Keeps it for the next call, unless it is larger than the barrier's rounds need.
    fn keep_space(&mut self, space: Vec<u8>) {
        if let Self::Blocking(collective) = self
            && space.len() <= 2 * collective.capacity()
        {
            collective.channel.spare = space;
        }
    }

    /// Opens the call, and gives all ranks `len` bytes of which each has filled in its own share.
    pub(super) async fn open_shared(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Vec<u8>> {
        let mut pool = vec![0; len];
        fill(&mut pool);
        self.open(&mut pool, &fold::or).await.map(|()| pool)
    }

    /// Runs a schedule after the opening round, and then a closing round. That keeps all ranks in the
    /// call, to pass alarms on, while any still transfers.
    pub(super) async fn schedule(
        &mut self,
        body: impl AsyncFnOnce(&Schedule<'_, Transfer>) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Blocking(collective) => {
                let transfer = Transfer::new(collective.team, collective.call, collective.caller)?;
                transfer.block_on(body(&Schedule::of(&transfer)))?;
                collective.round(Tag::Closing, &mut ()).inspect(|()| transfer.finish())
            }
            Self::Started(transfer) => {
                body(&Schedule::of(transfer)).await?;
                transfer.round(Tag::Closing.round_header(), false, &mut ()).await.map(drop)
            }
        }
    }

    async fn open_with(
        &mut self,
        error: Option<&Error>,
        len: usize,
        data: &mut dyn Payload,
        message: &mut [u8],
    ) -> Result<()> {
        let (call, member) = (self.call(), self.members().rank);
        let rank = self.members().in_job(member) as u32;
        let header = CallHeader::new(&call, error.map_or(NOBODY, |_| rank));
        let mut opening = Opening { header, data, message };
        self.round(call.round_header(true), len, &mut opening).await?;
        let refuser = opening.header.refuser;
        if refuser == NOBODY {
            return Ok(());
        }
        let own = error.filter(|_| refuser == rank);
        let own = own.map(|error| format!("could not take part in {call}: {error}"));
        Err(Error::Refused { rank: refuser as usize, reason: self.explain(own).await? })
    }

    async fn round(
        &mut self,
        header: RoundHeader,
        len: usize,
        opening: &mut Opening<'_>,
    ) -> Result<()> {
        let overflows_barrier = self.overflows_barrier(len);
        match self {
            Self::Started(transfer) => transfer.round(header, false, opening).await.map(drop),
            Self::Blocking(collective) if overflows_barrier => {
                let header = RoundHeader { flags: collective.team.free_list.flags(), ..header };
                let transfer = Transfer::new(collective.team, collective.call, collective.caller)?;
                let flags = transfer.block_on(transfer.round(header, true, opening))?;
                transfer.finish();
                collective.finish_round(Ok(flags))
            }
            Self::Blocking(collective) => collective.round_as(header, opening),
        }
    }

    /// Ends a call that a rank has refused, and gives all ranks that one's text.
    async fn explain(&mut self, text: Option<String>) -> Result<String> {
        let transfer = match self {
            Self::Blocking(collective) => return collective.share(text),
            Self::Started(transfer) => transfer,
        };
        let (mut reason, mut spare) = (Reason::new(text), Reason::new(None));
        let mut pooled =
            Reduction::new(transfer.members().rank, &mut reason.0, &mut spare.0, fold::or);
        transfer.round(Tag::Agreement.round_header(), false, &mut pooled).await?;
        pooled.finish();
        transfer.finish();
        Ok(reason.text())
    }
}
