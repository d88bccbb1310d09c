//! Reaching the other members' boards, and noticing who is gone.

use std::{
    collections::HashMap,
    sync::MutexGuard,
    thread,
    time::{Duration, Instant},
};

use farside_dsm::{Barrier, Batch, Broken, Compound, CompoundStatus, Deadline, Gate, Op, Remote};
use farside_runtime::{Error, Name, Result, within};

use crate::team::{
    members::Members,
    survivors::{
        board::{Board, Round, STAGE},
        consensus::{List, Roll, Stage, Status, has_quorum},
        deadlock::{Label, Priority},
    },
};

/// How often a wait looks at its deadline, for a reason to revoke, and for a deadlock.
const POLL_PERIOD: Duration = Duration::from_millis(50);

pub(super) struct RemoteBoards<'a> {
    members: &'a Members,
    team: Name,
    board: &'a Board,
    round: Round,
    imported: HashMap<usize, Imported>,
    is_leader: bool,
}

/// The search for a deadlock during one wait.
#[derive(Default)]
struct Search<'a> {
    own: Option<MutexGuard<'a, Label>>,
    /// The job's segment at the member that is waited for, and the label last read there.
    theirs: Option<(Remote, Label)>,
}

struct Imported {
    segment: Remote,
    is_revoked: bool,
}

impl<'a> RemoteBoards<'a> {
    pub(super) fn new(members: &'a Members, team: Name, board: &'a Board, round: Round) -> Self {
        Self { members, team, board, round, imported: HashMap::new(), is_leader: false }
    }

    /// Does something to a member's segment, unless the member turns out to be gone. `action` may
    /// be repeated.
    fn at<R>(
        &mut self,
        member: usize,
        action: impl Fn(&Remote) -> farside_dsm::Result<R>,
    ) -> Result<Option<R>> {
        let (members, team, imported) = (self.members, self.team, &mut self.imported);
        let outcome = unless_stopped(members, member, || match imported.get(&member) {
            Some(imported) => action(&imported.segment),
            None => members.import(member, team).and_then(|segment| {
                let new = Imported { segment, is_revoked: false };
                action(&imported.entry(member).or_insert(new).segment)
            }),
        });
        match outcome {
            // A member withdraws the segment only if it failed to make the team.
            Err(farside_dsm::Error::PeerLost { .. } | farside_dsm::Error::Withdrawn { .. }) => {
                self.members.processes.record_loss(self.members.in_job(member));
                Ok(None)
            }
            outcome => Ok(Some(outcome?)),
        }
    }

    /// The failure that this shrink follows, if one is known.
    pub(super) fn reason(&self) -> Option<Broken> {
        let mut imported = self.imported.iter();
        let gone = imported.find(|(_, it)| it.segment.owner().is_gone()).map(|(&member, _)| member);
        let lost = self.members.lost().next().or(gone).map(|it| self.members.culprit(it));
        let reason = lost.map(Broken::Lost).or_else(|| self.board.revocation_in(self.round));
        // One that left cleanly, or that caught its panic and lives, is on no list of losses.
        reason.or_else(|| self.members.processes.failure())
    }

    /// Members may be waiting for others that have come here instead. Once a failure is known, that
    /// is a reason to end their waits.
    fn revoke(&mut self) {
        let Some(reason) = self.reason() else { return };
        for imported in self.imported.values_mut().filter(|imported| !imported.is_revoked) {
            self.board.revoke(&imported.segment, self.round, reason);
            imported.is_revoked = true;
        }
    }

    /// One step of the search, after `member` was seen not to be ready. `None` if it could not be made;
    /// the wait itself then finds a member that is gone.
    fn is_deadlocked(&self, member: usize, search: &mut Search<'a>) -> Option<bool> {
        let ((root, depth), limit) =
            (self.board.root(), self.members.processes.node.peer_timeout());
        let priority = Priority::new(depth, self.is_leader, self.members.in_job(self.members.rank));
        let own = match &mut search.own {
            Some(own) => own,
            vacant => {
                let own = vacant.insert(root.label.try_lock().ok()?);
                own.begin_wait(priority);
                own
            }
        };
        let (segment, theirs) = match search.theirs.take() {
            Some(theirs) => theirs,
            None => {
                (within(limit, || self.members.import(member, Name::WORLD)).ok()?, Label::default())
            }
        };
        let must_give_up = own.chase(priority, theirs);
        root.publish_label(**own).ok()?;
        search.theirs =
            within(limit, || root.read_label(&segment)).ok().map(|theirs| (segment, theirs));
        Some(must_give_up)
    }
}

/// A stopped process is lost to other hosts, though never to its own. A team that spans hosts must
/// agree on it, so here its own host gives it up too.
fn may_be_stopped(members: &Members, member: usize) -> bool {
    members.topology.hosts().len() > 1
        && members.address(member).shares_host_with(members.address(members.rank))
}

/// Makes a request, and loses a member that [may be stopped](may_be_stopped) if it does not answer.
fn unless_stopped<R>(
    members: &Members,
    member: usize,
    mut request: impl FnMut() -> farside_dsm::Result<R>,
) -> farside_dsm::Result<R> {
    /// The time-out passes in steps, so that a pause of this process counts as one at most.
    const STEPS: u32 = 4;
    let node = &members.processes.node;
    if may_be_stopped(members, member) {
        for _ in 0..STEPS {
            match within(POLL_PERIOD + node.peer_timeout() / STEPS, &mut request) {
                Err(farside_dsm::Error::TimedOut) if Deadline::passed().is_none() => {}
                answer => return answer,
            }
        }
        node.report_lost(members.address(member));
        // Its memory may still answer, but an import now gives the loss.
        members.import(member, Name::WORLD)?;
    }
    request()
}

impl Roll for RemoteBoards<'_> {
    type Error = Error;

    fn follow(&mut self, leader: usize) -> Result<()> {
        self.board.announce(self.round, Stage::Follows(leader))?;
        self.is_leader = leader == self.members.rank;
        if self.is_leader {
            // Watched all at once, so that the time-outs of silent members run side by side.
            let others = leader + 1..self.members.size();
            for member in others.clone() {
                self.members.processes.node.peer(self.members.address(member))?;
            }
            others.into_iter().try_for_each(|member| self.at(member, |_| Ok(())).map(drop))?;
            self.revoke();
        }
        Ok(())
    }

    fn wait_for(&mut self, member: usize, least: Stage) -> Result<Option<Stage>> {
        let (offset, round, no_puts) = (STAGE, self.round, Batch::default());
        let gate = Some(Gate { offset, at_least: round.encode(least) });
        let compound = Compound { gate, ..Compound::new(&no_puts) };
        let (board, mut search, mut left_at) = (self.board, Search::default(), None);
        while self.at(member, |it| it.compound(&compound, POLL_PERIOD))?
            == Some(CompoundStatus::Waiting)
        {
            Deadline::check()?;
            self.revoke();
            if may_be_stopped(self.members, member) {
                // Its mapped memory answers even so. An import needs its process.
                let (members, team) = (self.members, self.team);
                self.at(member, |_| members.import(member, team).map(drop))?;
            }
            if left_at.is_none() && self.at(member, |it| board.has_left(it))? == Some(true) {
                left_at = Some(Instant::now());
            }
            // A member that has dropped the team on its way to exiting counts as lost instead.
            let never_comes = left_at.is_some_and(|at| at.elapsed() > Barrier::EXIT_GRACE);
            if never_comes || self.is_deadlocked(member, &mut search) == Some(true) {
                return Ok(Some(Stage::Cancelled));
            }
        }
        self.at(member, |it| it.fetch_op(offset, Op::Keep, 0).map(|word| round.decode(word)))
    }

    fn read(&mut self, member: usize, list: List) -> Result<Option<Vec<Status>>> {
        let board = self.board;
        self.at(member, |segment| board.read(segment, list))
    }

    fn resolve(&mut self, statuses: &mut [Status]) -> Result<()> {
        let (members, processes) = (self.members, &self.members.processes);
        if statuses.iter().all(|&status| status == Status::Present) {
            return Ok(());
        }
        // The launcher gives a host up after the same time-out as the ranks, so a little later at most.
        let give_up = Instant::now() + processes.node.peer_timeout() / 2;
        loop {
            let has_launcher = processes.consult_launcher(Vec::new())?;
            let mut silent = Vec::new();
            for (member, status) in statuses.iter_mut().enumerate() {
                if *status == Status::Silent {
                    *status = members.status_of_lost(member);
                    silent.extend((*status == Status::Silent).then(|| members.in_job(member)));
                }
            }
            if !has_launcher && !silent.is_empty() {
                // Those that ended may first have gone on with the silent ones, and nobody can tell.
                statuses.iter_mut().for_each(|status| *status = Status::Silent.min(*status));
                return Ok(());
            } else if has_quorum(statuses) && !silent.is_empty() {
                return processes.consult_launcher(silent).map(drop);
            } else if silent.is_empty() || give_up <= Instant::now() {
                return Ok(());
            }
            Deadline::check()?;
            thread::sleep(POLL_PERIOD);
        }
    }
}
