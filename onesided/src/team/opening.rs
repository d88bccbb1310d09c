//! The round that opens a collective. It compares the ranks' calls, reports a bad argument
//! to all, and carries the data if that is not large.
//!
//! A rank passes a message on only if all that it has heard match its own call. So a round that
//! completes anywhere has found all calls equal.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use bytemuck::{Pod, Zeroable};
use farside_dsm::{Hop, Payload, RoundHeader};
use farside_runtime::{Error, Result};

use super::{
    agreement::Reason,
    call::{Call, Extent, Tag},
    collective::Collective,
    fold,
    members::Members,
    plan::Operands,
    reduction::Reduction,
    transfer::Transfer,
};

const NOBODY: u32 = u32::MAX;

/// The most bytes of data that an opening round carries.
pub(super) const MEDIUM: usize = 8 << 10;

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

type Folding<'a> = Reduction<'a, &'a dyn Fn(&mut [u8], &[u8])>;

struct Opening<'a> {
    header: CallHeader,
    data: Folding<'a>,
    /// Room for the header and the data.
    message: &'a mut [u8],
}

impl Payload for Opening<'_> {
    fn load(&mut self, hop: Hop, to: usize) -> &[u8] {
        let data = if self.header.refuser == NOBODY { self.data.load(hop, to) } else { &[] };
        let (header, rest) = self.message.split_at_mut(size_of::<CallHeader>());
        header.copy_from_slice(bytemuck::bytes_of(&self.header));
        rest[..data.len()].copy_from_slice(data);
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

    /// Whether this is a blocking call whose opening, with `len` bytes of data, goes by messages.
    /// One with too much data for that opens without it.
    pub(super) fn overflows_barrier(&self, len: usize) -> bool {
        let Self::Blocking(collective) = self else { return false };
        len > collective.capacity() - size_of::<CallHeader>() && len <= MEDIUM
    }

    /// Passes on the result of checking this rank's arguments. If they are bad it takes the place
    /// of an opening with `len` bytes of data, and the other ranks get [`Error::Refused`].
    pub(super) async fn check(&mut self, checked: Result<()>, len: usize) -> Result<()> {
        if let Err(error) = &checked {
            // This rank's own error says more than whatever else went wrong.
            _ = self.open_with(Some(error), len, &mut [], &fold::or).await;
        }
        checked
    }

    /// Opens the call, and folds all ranks' `value`, of at most [`MEDIUM`] bytes, into one.
    pub(super) async fn open(
        &mut self,
        value: &mut [u8],
        fold: &dyn Fn(&mut [u8], &[u8]),
    ) -> Result<()> {
        self.open_with(None, value.len(), value, fold).await
    }

    pub(super) async fn open_empty(&mut self) -> Result<()> {
        self.open(&mut [], &fold::or).await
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

    /// Moves data that is too large for a round, between an opening round and a closing one. The
    /// latter keeps all ranks in the call, to pass alarms on, while any still transfers.
    pub(super) async fn transfer(
        &mut self,
        body: impl AsyncFnOnce(&Transfer) -> Result<()>,
    ) -> Result<()> {
        self.open_empty().await?;
        match self {
            Self::Blocking(collective) => {
                let transfer = Transfer::new(collective.team, collective.call, collective.caller)?;
                transfer.block_on(body(&transfer))?;
                collective.round(Tag::Closing, &mut ()).inspect(|()| transfer.finish())
            }
            Self::Started(transfer) => {
                body(transfer).await?;
                transfer.round(Tag::Closing.round_header(), false, &mut ()).await.map(drop)
            }
        }
    }

    async fn open_with(
        &mut self,
        error: Option<&Error>,
        len: usize,
        value: &mut [u8],
        fold: &dyn Fn(&mut [u8], &[u8]),
    ) -> Result<()> {
        let (call, member) = (self.call(), self.members().rank);
        let rank = self.members().in_job(member) as u32;
        let header = CallHeader {
            extent: match call.extent {
                Extent::Free => 0,
                Extent::Elements(len) => len as u64,
                Extent::List(digest) => digest,
            },
            element: (call.element_size as u64) << 3 | call.element_kind as u64,
            root: call.root.unwrap_or(0) as u32,
            refuser: error.map_or(NOBODY, |_| rank),
        };
        let mut space = vec![0; 2 * value.len() + size_of::<CallHeader>()];
        let (spare, message) = space.split_at_mut(value.len());
        let mut opening =
            Opening { header, data: Reduction::new(member, value, spare, fold), message };
        self.round(call.round_header(true), len, &mut opening).await?;
        let refuser = opening.header.refuser;
        if refuser == NOBODY {
            opening.data.finish();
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
