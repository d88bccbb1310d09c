//! A list of the job's ranks, on which a programming model works.

use std::{fmt::Debug, sync::Arc};

use farside_dsm::{Address, Remote};

use crate::{
    Error, Name, Result,
    check::Caller,
    meter::{Activity, Span},
    process_table::ProcessTable,
    waits::{self, Need},
};

/// Some of a job's ranks, this one among them. They are its *members*, numbered from 0.
#[derive(Clone, Debug)]
pub struct Group {
    /// The job.
    pub processes: Arc<ProcessTable>,
    /// This process, as a member.
    pub rank: usize,
    /// Each member's rank in the job.
    in_job: Box<[u32]>,
}

impl Group {
    /// All the ranks of a job.
    pub fn all(processes: Arc<ProcessTable>) -> Self {
        Self { rank: processes.rank(), in_job: (0..processes.size() as u32).collect(), processes }
    }

    /// The members in `list`, in its order, if this one is among them.
    pub fn select(&self, list: &[usize]) -> Option<Self> {
        let rank = list.iter().position(|&member| member == self.rank)?;
        let in_job = list.iter().map(|&member| self.in_job[member]).collect();
        Some(Self { processes: self.processes.clone(), rank, in_job })
    }

    /// How many members there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.in_job.len()
    }

    /// Refuses a rank that is no member's.
    #[inline]
    pub fn check(&self, rank: usize) -> Result<()> {
        if rank < self.size() { Ok(()) } else { Err(Error::NoSuchRank { rank, size: self.size() }) }
    }

    /// A member's rank in the job.
    #[inline]
    pub fn in_job(&self, member: usize) -> usize {
        self.in_job[member] as usize
    }

    /// The member that has this rank in the job.
    pub fn member(&self, job_rank: usize) -> Option<usize> {
        self.in_job.iter().position(|&rank| rank as usize == job_rank)
    }

    /// All members, as what a collective call needs.
    pub fn need(&self) -> Need {
        Need::Members(waits::ranges(self.in_job.iter().map(|&rank| rank as usize).collect()))
    }

    /// The same as [`Group::in_job`], for a number that may be no member's.
    #[inline]
    pub fn try_in_job(&self, member: usize) -> Option<usize> {
        self.in_job.get(member).map(|&rank| rank as usize)
    }

    /// Where a member's node is.
    pub fn address(&self, member: usize) -> &Address {
        self.processes.address(self.in_job(member))
    }

    /// Imports one of a member's segments.
    pub fn import(&self, member: usize, name: Name) -> farside_dsm::Result<Remote> {
        self.processes.node.import(&self.address(member).segment(name.0))
    }

    /// Counts and times a call, if the job is metered. A `transfer` is a member and a number of bytes.
    #[inline(always)]
    #[must_use]
    pub fn meter_at(
        &self,
        activity: Activity,
        transfer: Option<(usize, usize)>,
        caller: Option<Caller>,
    ) -> Option<Span> {
        let meter = self.processes.meter.as_ref()?;
        let in_job = |(member, bytes)| Some((self.try_in_job(member)?, bytes));
        meter.begin(activity, transfer.and_then(in_job), caller)
    }

    /// The members that are known to be gone, in the order in which that became known.
    pub fn lost(&self) -> impl Iterator<Item = usize> {
        self.processes.losses().into_iter().filter_map(|loss| self.member(loss.rank))
    }

    /// The rank of the job to name for a member that is gone.
    pub fn culprit(&self, member: usize) -> usize {
        self.processes.culprit(self.in_job(member))
    }

    /// The error for a call that needs a member which is gone.
    #[cold]
    pub fn loss_of(&self, member: usize) -> Error {
        self.processes.blame_loss(self.culprit(member))
    }

    /// Translates the failure of an operation on a member's memory.
    #[cold]
    pub fn failure_at(&self, member: usize, error: farside_dsm::Error) -> Error {
        self.processes.failure_at(self.in_job(member), error)
    }
}

/// A group whose members make collective calls: what one programming model needs of another's team
/// to open beside it.
pub trait Communicator: Debug + Send + Sync + 'static {
    /// Its members.
    ///
    /// # Safety
    ///
    /// The group's node can import every model's segments, and windows lend theirs as references.
    /// The caller must import only its own, and let no other code have the group.
    unsafe fn group(&self) -> &Group;

    /// Gives every member each member's `word`. Collective.
    #[track_caller]
    fn allgather_word(&self, word: u32) -> Result<Vec<u32>>;

    /// Why any wait for another member must end now, if it must.
    fn interruption(&self) -> Option<Error>;
}
