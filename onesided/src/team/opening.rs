//! The round that opens a collective. It compares the ranks' calls, reports a bad argument
//! to all, and carries the data if that is small.
//!
//! A rank passes a message on only if all that it has heard match its own call. So a round that
//! completes anywhere has found all calls equal.

use bytemuck::{Pod, Zeroable};
use farside_dsm::{Barrier, Hop, Payload};
use farside_runtime::{Error, Result};

use super::{call::Extent, collective::Collective, fold, reduction::Reduction};

const NOBODY: u32 = u32::MAX;

/// The most bytes of data that an opening round carries.
pub(super) const SMALL: usize = Barrier::CAPACITY - size_of::<CallHeader>();

/// The part of a call that the round header has no room for.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct CallHeader {
    extent: u64,
    /// The size, and below it two bits for the kind.
    element: u64,
    root: u32,
    /// The lowest rank in the job that has a bad argument. If there is one, nothing else counts.
    refuser: u32,
}

struct Opening<C> {
    header: CallHeader,
    data: C,
    message: [u8; Barrier::CAPACITY],
}

impl<C: Payload> Payload for Opening<C> {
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

impl Collective<'_> {
    /// Passes on the result of checking this rank's arguments. If they are bad it takes the place
    /// of the opening round, and the other ranks get [`Error::Refused`].
    #[inline]
    pub(super) fn check<R>(&mut self, checked: Result<R>) -> Result<R> {
        // This rank's own error says more than whatever else went wrong.
        checked.inspect_err(|error| _ = self.open_with(Some(error), ()))
    }

    /// Opens the call, and folds all ranks' `value`, of at most [`SMALL`] bytes, into one.
    pub(super) fn open(&mut self, value: &mut [u8], fold: &dyn Fn(&mut [u8], &[u8])) -> Result<()> {
        let spare = &mut [0; SMALL];
        self.open_with(None, Reduction::new(self.team.members.rank, value, spare, fold))?.finish();
        Ok(())
    }

    /// Opens the call, and gives all ranks `len` bytes of which each has filled in its own share.
    pub(super) fn open_shared(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<[u8; SMALL]> {
        let mut pool = [0; SMALL];
        fill(&mut pool[..len]);
        self.open(&mut pool[..len], &fold::or).map(|()| pool)
    }

    fn open_with<C: Payload>(&mut self, error: Option<&Error>, data: C) -> Result<C> {
        let (call, members) = (self.call, &self.team.members);
        let rank = members.in_job(members.rank) as u32;
        let header = CallHeader {
            extent: match call.extent {
                Extent::Free => 0,
                Extent::Elements(len) => len as u64,
                Extent::List(digest) => digest,
            },
            element: (call.element_size as u64) << 2 | call.element_kind as u64,
            root: call.root.unwrap_or(0) as u32,
            refuser: error.map_or(NOBODY, |_| rank),
        };
        let mut opening = Opening { header, data, message: [0; Barrier::CAPACITY] };
        self.round_as(call.round_header(true), &mut opening)?;
        let refuser = opening.header.refuser;
        if refuser == NOBODY {
            return Ok(opening.data);
        }
        let own = error.filter(|_| refuser == rank);
        let reason =
            self.share(own.map(|error| format!("could not take part in {call}: {error}")))?;
        Err(Error::Refused { rank: refuser as usize, reason })
    }
}
