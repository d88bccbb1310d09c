//! Going on after a loss, with a team of those that are left.

mod freeing;
mod remote_boards;

use std::sync::atomic::Ordering::Relaxed;

use farside_dsm::Deadline;
use farside_runtime::{Error, Result};

use self::remote_boards::RemoteBoards;
use super::{
    channel::Channel,
    context::TeamContext,
    handle::Team,
    members::Members,
    shared::Shared,
    survivors::{
        board::{Board, Round},
        consensus::{self, List, Stage, Status},
    },
};

impl Team {
    /// Makes a team of the members that are still there, in their present order. Collective over
    /// those, and it works when all other calls fail.
    ///
    /// All get the same team, whoever dies meanwhile. A late death may leave that member in it;
    /// then its first call gives [`Error::PeerLost`], and it can be shrunk in turn.
    ///
    /// Members that still wait for each other, in this team or in anything made from it, are woken
    /// with [`Error::PeerLost`], so that they can come here too. This call frees the old windows
    /// that all survivors have dropped, and the new team's collective calls free the rest in turn.
    ///
    /// At most one team goes on. It has more than half of the members that are not known to be dead,
    /// or half with the lowest of them. A member that is merely silent is not known to be dead. Every
    /// other rank gets [`Error::Excluded`]. Such a rank, and one that fails or times out here, has
    /// left the job.
    ///
    /// If ranks would wait for each other for ever in the shrinks of different teams, that of the
    /// innermost team gives [`Error::PeerLost`], then and in every later call. Its members stay in
    /// the job, and can shrink the outer team. The same goes for a team that a member has dropped.
    ///
    /// ```
    /// # use farside_onesided::{Error, Job, Result, Team};
    /// # fn compute(team: &Team) -> Result<()> { team.barrier() }
    /// let mut team = Team::clone(&*Job::join()?);
    /// while let Err(error) = compute(&team) {
    ///     let Error::PeerLost { .. } = error else { return Err(error) };
    ///     team = team.shrink()?;
    /// }
    /// assert_eq!(team.shrink()?.size(), team.size(), "no more are lost");
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn shrink(&self) -> Result<Team> {
        // Others count on this member to come, so one that cannot go on must be lost.
        let leave = |_: &Error| self.processes().leave();
        let locked = self.0.channel.lock(self.members()).inspect_err(leave)?;
        let (members, board) = (self.members(), self.board());
        self.processes().check_not_left()?;
        if board.is_cancelled() {
            let boards = RemoteBoards::new(members, self.0.name, board, board.round());
            return Err(self.cancellation(boards));
        }
        let round = board.enter();
        let mut boards = RemoteBoards::new(members, self.0.name, board, round);
        // Exported first, so that every member of the verdict has it, however far it has got.
        let name = self.0.name.child(!u64::from(round.0));
        let segment =
            Channel::export(&self.processes().node, name, self.size(), None).inspect_err(leave)?;
        let Some(verdict) = self.agree_on_verdict(&mut boards, round).inspect_err(leave)? else {
            return Err(self.cancellation(boards));
        };
        let members = self.select_survivors(&mut boards, &verdict).inspect_err(leave)?;
        let channel = Channel::connect(&members, name, &segment).inspect_err(leave)?;
        let context = TeamContext::open(&members).inspect_err(leave)?;
        self.0.free_list.add(name);
        let is_broken = locked.barrier.is_broken();
        drop(locked);
        let survivors =
            Self(Shared::new(members, name, segment, channel, context, Some(self.0.clone())));
        self.confirm(&survivors, &mut boards, &verdict, is_broken).inspect_err(leave)?;
        Ok(survivors)
    }

    fn board(&self) -> &Board {
        self.members().board.as_ref().expect("the team is made")
    }

    fn agree_on_verdict(
        &self,
        boards: &mut RemoteBoards<'_>,
        round: Round,
    ) -> Result<Option<Vec<Status>>> {
        let (members, board) = (self.members(), self.board());
        let mut suspects = vec![Status::Present; self.size()];
        members.lost().for_each(|member| suspects[member] = members.status_of_lost(member));
        board.publish(List::Suspects, &suspects)?;
        let verdict = consensus::agree(boards, self.rank(), suspects)?;
        verdict.iter().try_for_each(|verdict| board.publish(List::Verdict, verdict))?;
        board.announce(round, if verdict.is_some() { Stage::Decided } else { Stage::Cancelled })?;
        Ok(verdict)
    }

    fn cancellation(&self, boards: RemoteBoards<'_>) -> Error {
        match boards.reason() {
            Some(reason) => self.members().failure(reason),
            None => Error::Mismatch {
                rank: self.members().in_job(self.rank()),
                subject: "which team to shrink".into(),
            },
        }
    }

    fn select_survivors(
        &self,
        boards: &mut RemoteBoards<'_>,
        verdict: &[Status],
    ) -> Result<Members> {
        let members = self.members();
        let (list, gone): (Vec<_>, Vec<_>) =
            (0..self.size()).partition(|&member| verdict[member] == Status::Present);
        let survivors = members.select(&list).ok_or_else(|| self.processes().excluded())?;
        // Verdicts differ only across a split network. Should it heal, the sides must not mix.
        for neighbour in survivors.topology.neighbours(survivors.rank).map(|it| list[it]) {
            if consensus::holds(boards, neighbour, verdict)? == Some(false) {
                return Err(self.processes().excluded());
            }
        }
        self.processes().write_off(gone.into_iter().map(|member| members.in_job(member)));
        Ok(survivors)
    }

    /// Fails unless a quorum holds the verdict. Each survivor has compared its own with its
    /// neighbours', so a collective call that completes shows that all of them hold it.
    #[track_caller]
    fn confirm(
        &self,
        survivors: &Team,
        boards: &mut RemoteBoards<'_>,
        verdict: &[Status],
        is_broken: bool,
    ) -> Result<()> {
        let leaves_on_time_out = &survivors.members().leaves_on_time_out;
        leaves_on_time_out.store(true, Relaxed);
        let freed = self.free_dropped(survivors, is_broken);
        leaves_on_time_out.store(false, Relaxed);
        let has_quorum = match (freed, Deadline::passed()) {
            (Ok(()), _) => consensus::has_quorum(verdict),
            (Err(_), Some(deadline)) => return Err(deadline.into()),
            (Err(Error::PeerLost { .. } | Error::Aborted { .. }), None) => {
                consensus::is_held_by_quorum(boards, self.rank(), verdict)?
            }
            (Err(error), None) => return Err(error),
        };
        if has_quorum { Ok(()) } else { Err(self.processes().excluded()) }
    }
}
