//! One blocking collective call in progress, and the rounds of the team's barrier that it makes.

use std::sync::{Arc, MutexGuard};

use farside_dsm::{Broken, Failures, Payload, RoundHeader};
use farside_runtime::{
    Error, Name, Result,
    check::{Caller, Probe, Waiting},
    meter::{Activity, Span},
    waits::{self, Entered},
};

use super::{
    call::{Call, Tag},
    channel::Channel,
    context::TeamContext,
    direct::Direct,
    fold,
    free_list::FreeList,
    reduction::Reduction,
    shared::Shared,
};

/// One blocking collective call in progress.
pub(crate) struct Collective<'a> {
    pub(super) team: &'a Arc<Shared>,
    pub(super) call: Call,
    pub(super) caller: Caller,
    _waiting: Option<Waiting<'a>>,
    _span: Option<Span>,
    _call: Entered,
    pub(super) channel: MutexGuard<'a, Channel>,
}

impl<'a> Collective<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn new(team: &'a Arc<Shared>, call: Call, caller: Caller) -> Result<Self> {
        let _call = waits::enter(call.tag.name(), caller, None);
        let channel = team.channel.lock_unreserved(&team.members)?;
        let probe = team.members.processes.probe.as_ref();
        let _waiting = probe.and_then(|probe| arrive(probe, team.name, call, caller));
        let _span =
            team.members.meter_at(Activity::Collective(call.tag.name()), None, Some(caller));
        Ok(Self { team, call, caller, _waiting, _span, _call, channel })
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
        self.channel.compare_counts(&**self.team).map_err(|broken| self.failure(broken))?;
        let round_header = RoundHeader { flags: self.team.free_list.flags(), ..round_header };
        let flags = self.channel.barrier.exchange(round_header, payload, &**self.team);
        self.finish_round(flags.inspect(|_| self.team.alarm.count_round()))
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

    /// Folds every rank's `value` into one, which all ranks get. It takes a round for each piece
    /// that the barrier can carry.
    pub(super) fn reduce(
        &mut self,
        tag: Tag,
        value: &mut [u8],
        fold: impl Fn(&mut [u8], &[u8]),
    ) -> Result<()> {
        self.reduce_in_pieces(tag, value, self.capacity(), fold)
    }

    /// The same, in pieces of at most `most` bytes.
    pub(super) fn reduce_in_pieces(
        &mut self,
        tag: Tag,
        value: &mut [u8],
        most: usize,
        fold: impl Fn(&mut [u8], &[u8]),
    ) -> Result<()> {
        value.chunks_mut(most).try_for_each(|piece| {
            let folded = self.fold_round(tag.round_header(), piece, &fold);
            folded.map(drop).map_err(|broken| self.failure(broken))
        })
    }

    /// Moves the blocks of a flat team, of which the longest on any rank has `load` bytes.
    pub(super) fn move_in_pieces(&mut self, blocks: &mut Direct<'_>, load: usize) -> Result<()> {
        let most = self.capacity();
        (0..load).step_by(most).try_for_each(|start| {
            blocks.select(self.team.members.rank, start..start + most);
            self.round(Tag::Piece, blocks)
        })
    }

    /// Gives every rank the number of each one's context, or 0 for a rank that has none.
    pub(super) fn gather_contexts(&mut self, own: Option<&TeamContext>) -> Result<Vec<u32>> {
        let mut contexts = vec![0; self.team.members.size()];
        contexts[self.team.members.rank] = own.map_or(0, |context| context.own.0);
        self.reduce(Tag::Agreement, bytemuck::cast_slice_mut(&mut contexts), fold::or)?;
        Ok(contexts)
    }

    /// The most bytes that one round carries.
    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.channel.barrier.capacity()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn fold_round(
        &mut self,
        round_header: RoundHeader,
        value: &mut [u8],
        fold: impl Fn(&mut [u8], &[u8]),
    ) -> Result<[bool; 2], Broken> {
        self.channel.compare_counts(&**self.team)?;
        let (team, Channel { barrier, spare, .. }) = (&**self.team, &mut *self.channel);
        if spare.len() < value.len() {
            spare.resize(value.len(), 0);
        }
        let mut reduction = Reduction::new(team.members.rank, value, spare, fold);
        let flags = barrier.exchange(round_header, &mut reduction, team)?;
        team.alarm.count_round();
        reduction.finish();
        Ok(flags)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn finish_round(&mut self, flags: Result<[bool; 2], Broken>) -> Result<()> {
        match flags {
            Ok(flags) if FreeList::is_worth_comparing(flags) => self.free_retired(),
            Ok(_) => Ok(()),
            Err(broken) => Err(self.failure(broken)),
        }
    }

    #[cold]
    fn free_retired(&mut self) -> Result<()> {
        let mut dropped = self.team.free_list.dropped();
        self.reduce(Tag::Retirement, &mut dropped, |ours, theirs| {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours &= theirs);
        })?;
        self.team.free_list.free(&dropped);
        Ok(())
    }

    #[cold]
    fn failure(&mut self, broken: Broken) -> Error {
        self.abort(broken);
        self.team.members.failure_in(broken, self.call, self.caller)
    }

    #[cold]
    fn abort(&mut self, reason: Broken) {
        self.channel.abort(reason);
        self.team.context.close_when_idle();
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

impl Drop for Collective<'_> {
    /// A closure that panics in a round breaks only the barrier.
    #[inline(always)]
    fn drop(&mut self) {
        if self.channel.barrier.is_broken() {
            self.abort(self.team.members.reason_to_abort(None));
        }
    }
}

/// For the team's own barrier. Those of its windows go on after the team is broken.
impl Failures for Shared {
    fn culprit(&self, member: usize) -> usize {
        Failures::culprit(&self.members, member)
    }

    fn overdue(&self) -> Option<Broken> {
        self.alarm.for_round().or_else(|| self.members.overdue())
    }
}
