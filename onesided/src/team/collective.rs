//! One collective call in progress, and the rounds of the team's barrier that it makes.

use std::sync::MutexGuard;

use farside_dsm::{Barrier, Broken, Payload, RoundHeader};
use farside_runtime::{
    Error, Name, Result,
    check::{Caller, Probe, Waiting},
    meter::{Activity, Span},
};

use super::{
    bulk::Transfer,
    call::{Call, Tag},
    channel::Channel,
    free_list::FreeList,
    reduction::Reduction,
    shared::Shared,
};

/// One collective call in progress.
pub(crate) struct Collective<'a> {
    pub(super) team: &'a Shared,
    pub(super) call: Call,
    caller: Caller,
    _waiting: Option<Waiting<'a>>,
    _span: Option<Span>,
    channel: MutexGuard<'a, Channel>,
}

impl<'a> Collective<'a> {
    #[inline(always)]
    pub(super) fn new(team: &'a Shared, call: Call, caller: Caller) -> Result<Self> {
        let channel = team.channel.lock_unreserved(&team.members)?;
        let probe = team.members.processes.probe.as_ref();
        let _waiting = probe.and_then(|probe| arrive(probe, team.name, call, caller));
        let _span =
            team.members.meter_at(Activity::Collective(call.tag.name()), None, Some(caller));
        Ok(Self { team, call, caller, _waiting, _span, channel })
    }

    /// One round of the team's barrier. It also frees what all ranks have dropped.
    #[inline]
    pub(crate) fn round(&mut self, tag: Tag, payload: &mut impl Payload) -> Result<()> {
        self.round_as(tag.round_header(), payload)
    }

    #[inline]
    pub(super) fn round_as(
        &mut self,
        round_header: RoundHeader,
        payload: &mut impl Payload,
    ) -> Result<()> {
        let round_header = RoundHeader { flags: self.team.free_list.flags(), ..round_header };
        let flags = self.channel.barrier.exchange(round_header, payload, &self.team.members);
        self.finish_round(flags)
    }

    /// A whole reduction in one round, for a call that its round header and its length describe in
    /// full. With no call header before it, a word shares the cache line of its signal.
    #[inline(always)]
    pub(super) fn reduce_bare(
        &mut self,
        value: &mut [u8],
        fold: impl Fn(&mut [u8], &[u8]),
    ) -> Result<()> {
        let round_header =
            RoundHeader { flags: self.team.free_list.flags(), ..self.call.round_header(false) };
        let flags = self.fold_round(round_header, value, fold);
        self.finish_round(flags)
    }

    /// Folds every rank's `value` into one, which all ranks get.
    pub(super) fn reduce(
        &mut self,
        tag: Tag,
        value: &mut [u8],
        fold: impl Fn(&mut [u8], &[u8]),
    ) -> Result<()> {
        self.fold_round(tag.round_header(), value, fold)
            .map(drop)
            .map_err(|broken| self.failure(broken))
    }

    #[inline(always)]
    fn fold_round(
        &mut self,
        round_header: RoundHeader,
        value: &mut [u8],
        fold: impl Fn(&mut [u8], &[u8]),
    ) -> Result<[bool; 2], Broken> {
        let (members, Channel { barrier, spare, .. }) = (&self.team.members, &mut *self.channel);
        let mut reduction = Reduction::new(members.rank, value, &mut spare[..], fold);
        barrier.exchange(round_header, &mut reduction, members).inspect(|_| reduction.finish())
    }

    /// Moves data that is too large for the barrier, between an opening round and a closing one.
    /// The latter keeps a rank from leaving, and so from seeming lost, while others still transfer.
    pub(super) fn transfer(
        &mut self,
        body: impl FnOnce(&mut Transfer<'_>) -> Result<()>,
    ) -> Result<()> {
        self.open_shared(0, |_| ())?;
        let Shared { members, name, segment, .. } = self.team;
        let Channel { barrier, port, .. } = &mut *self.channel;
        let mut unfinished = Unfinished { barrier, reason: Some(members.reason_to_abort(None)) };
        let mut transfer =
            port.open(members, *name, segment, unfinished.barrier, self.call.element_size);
        let moved = body(&mut transfer);
        unfinished.reason = moved.as_ref().err().map(|error| members.reason_to_abort(Some(error)));
        drop(unfinished);
        moved.and_then(|()| self.round(Tag::Closing, &mut ()))
    }

    #[inline(always)]
    fn finish_round(&mut self, flags: Result<[bool; 2], Broken>) -> Result<()> {
        match flags {
            Ok(flags) if FreeList::is_worth_comparing(flags) => self.free_retired(),
            Ok(_) => Ok(()),
            Err(broken) => Err(self.failure(broken)),
        }
    }

    #[cold]
    fn free_retired(&mut self) -> Result<()> {
        let mut dropped = self.team.free_list.dropped();
        for piece in dropped.chunks_mut(Barrier::CAPACITY) {
            self.reduce(Tag::Retirement, piece, |ours, theirs| {
                ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours &= theirs);
            })?;
        }
        self.team.free_list.free(&dropped);
        Ok(())
    }

    #[cold]
    fn failure(&self, broken: Broken) -> Error {
        let mut error = self.team.members.failure(broken);
        if let Error::Mismatch { subject, .. } = &mut error {
            *subject += &format!(" (here it is {}, at {})", self.call, self.caller);
        }
        error
    }

    /// A name that every member derives alike.
    pub(crate) fn next_name(&mut self) -> Name {
        self.channel.names_issued += 1;
        self.team.name.child(self.channel.names_issued)
    }

    /// Lists a window that all ranks now have. With no other rank, it can be freed when dropped.
    pub(crate) fn add_to_free_list(&self, name: Name) {
        if self.team.members.size() > 1 {
            self.team.free_list.add(name);
        }
    }
}

#[cold]
fn arrive(probe: &Probe, team: Name, call: Call, caller: Caller) -> Option<Waiting<'_>> {
    probe.arrive(team, (call.to_string(), format!("{call:?}")), caller)
}

/// Tells the other ranks when a transfer ends in an error or a panic.
struct Unfinished<'a> {
    barrier: &'a mut Barrier,
    reason: Option<Broken>,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(reason) = self.reason {
            self.barrier.abort(reason);
        }
    }
}
