//! A program's handle on a team.

use std::{panic::Location, sync::Arc};

use farside_dsm::{Node, Segment, Statistics, Transport};
use farside_runtime::{Communicator, Error, Group, Name, Result, process_table::ProcessTable};

use super::{
    call::{Call, Tag},
    channel::Channel,
    collective::Collective,
    context::TeamContext,
    members::Members,
    plan::Plan,
    shared::Shared,
};

/// A fixed group of ranks, numbered from 0.
///
/// Every member must make the team's collective calls, and in the same order. Threads of one rank
/// make them one at a time. Each blocking one is also a [barrier](Team::barrier). Those whose names
/// begin with `start_` return at once, with a request.
///
/// A rank that gives a collective a bad argument gets the error for it, the others get
/// [`Error::Refused`], and the team can carry on. After calls that do not
/// match, a lost member, a time-out or a panic in a call, all later calls fail too, but for
/// [`Team::shrink`]. A call that fails leaves unspecified values in the slices that it would have
/// written.
///
/// Dropping a team never blocks. Members that make another collective call on it get
/// [`Error::Aborted`], or `PeerLost` if this rank exits within a second. Its memory is freed in the
/// first collective call of the team that it was made from, after all its members have dropped it
/// and all that they made from it.
///
/// ```
/// # let job = farside_onesided::Job::join()?;
/// let mut window = job.window::<usize>(job.size())?;
/// window.lock(0, |epoch| epoch.put(0, job.rank(), &[7]))?;
/// job.barrier()?;
/// if job.rank() == 0 {
///     assert!(window.local()?.iter().all(|&element| element == 7));
/// }
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Team(pub(super) Arc<Shared>);

impl Team {
    /// This process's number in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.members.rank
    }

    /// How many ranks the team has.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.members.size()
    }

    /// The rank in the job of this team's `rank`. Errors name a rank that failed by that.
    pub fn rank_in_job(&self, rank: usize) -> Result<usize> {
        self.members().check(rank).map(|()| self.members().in_job(rank))
    }

    /// The rank in this team of the job's `rank`, if that is a member.
    pub fn rank_from_job(&self, rank: usize) -> Option<usize> {
        self.members().member(rank)
    }

    /// Returns once every rank has called it. Collective.
    ///
    /// Afterwards each rank sees what any rank flushed before it. It may be called inside an epoch,
    /// but does not flush.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.begin(Call::new(Tag::Barrier))?.round(Tag::Barrier, &mut ())
    }

    /// The transport that reaches `rank` from here: never [`Transport::Auto`].
    pub fn transport_to(&self, rank: usize) -> Result<Transport> {
        self.members().check(rank)?;
        Ok(self.processes().node.transport_to(self.members().address(rank))?)
    }

    /// Whether this process shares cores with other ranks, so that spinning holds them up.
    pub fn is_crowded(&self) -> bool {
        self.processes().node.is_crowded()
    }

    /// Carries what the network has for this process now, and does not wait. It is for a loop that
    /// polls memory.
    #[inline]
    pub fn poll(&self) {
        self.processes().node.poll();
    }

    /// Gives [`Error::PeerLost`] if a member is known to have failed. It asks nobody.
    #[inline]
    pub fn check_members(&self) -> Result<()> {
        if self.processes().has_losses() { self.first_loss() } else { Ok(()) }
    }

    #[cold]
    fn first_loss(&self) -> Result<()> {
        self.members().lost().next().map_or(Ok(()), |rank| Err(self.members().loss_of(rank)))
    }

    /// Counts of this process's datagrams.
    pub fn statistics(&self) -> Statistics {
        self.processes().node.statistics()
    }

    /// Exports the memory that the team of a job of `size` needs at each member.
    pub(crate) fn export_world(node: &Node, size: usize) -> Result<Segment> {
        Channel::export(node, Name::WORLD, size, None)
    }

    /// No rank has joined the job before all have called this, so all then have their endpoints.
    pub(crate) fn world(all: Group, segment: Segment) -> Result<Self> {
        let (members, name) = (Members::new(all), Name::WORLD);
        let context = TeamContext::of_job(&members)?;
        let channel = Channel::connect(&members, name, &segment)?;
        Ok(Self(Shared::new(members, name, segment, channel, context, None)))
    }

    #[inline]
    pub(crate) fn members(&self) -> &Members {
        &self.0.members
    }

    #[inline]
    pub(crate) fn processes(&self) -> &ProcessTable {
        &self.0.members.processes
    }

    /// Keeps a dropped window's memory until every rank has dropped it too.
    pub(crate) fn retire(&self, name: Name, segment: Arc<Segment>) {
        self.0.retire(name, vec![segment]);
    }

    /// Every collective call starts here.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn begin(&self, call: Call) -> Result<Collective<'_>> {
        call.check_operator()?;
        Collective::new(&self.0, call, Location::caller())
    }

    /// Makes a blocking call.
    #[track_caller]
    pub(super) fn run(&self, Plan { call, checked, mut operands }: Plan<'_>) -> Result<()> {
        let mut collective = self.begin(call)?;
        if checked.is_ok()
            && let Some((load, blocks)) = &mut operands.even_blocks(self.size())
            && collective.is_one_direct_round(*load)
        {
            return collective.run_direct(blocks, *load);
        }
        collective.run(checked, operands)
    }
}

/// Until it is dropped, other threads' collective calls on the team wait.
#[cfg(feature = "arrays")]
#[must_use]
pub(crate) struct Reservation(
    /// `None` inside another reservation of this thread.
    Option<Team>,
);

#[cfg(feature = "arrays")]
impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.iter().for_each(|team| team.0.channel.release());
    }
}

/// For operations that make several collective calls.
#[cfg(feature = "arrays")]
impl Team {
    #[track_caller]
    pub(crate) fn reserve(&self) -> Result<(Reservation, farside_runtime::waits::Pinned)> {
        let line = farside_runtime::waits::pin(std::panic::Location::caller());
        Ok((Reservation(self.0.channel.reserve(self.members())?.then(|| self.clone())), line))
    }

    pub(crate) fn is_reserved_by_caller(&self) -> bool {
        self.0.channel.is_reserved_by_caller()
    }

    /// Breaks the team without waiting, for a rank that will not make the call that others expect.
    pub(crate) fn abort(&self) {
        use farside_dsm::Broken;
        let members = self.members();
        // A member that is lost is blamed before this rank is.
        let lost = members.lost().next().map(|it| Broken::Lost(members.culprit(it)));
        let reported =
            self.processes().blamed_loss().filter(|&rank| members.member(rank).is_some());
        let lost = lost.or(reported.map(Broken::Lost));
        let reason = lost.unwrap_or(members.reason_to_abort(None));
        // A thread that times out in its wait for the lock breaks the team too.
        if let Ok(mut channel) = self.0.channel.lock(members) {
            channel.abort(reason);
        }
    }
}

impl Communicator for Team {
    unsafe fn group(&self) -> &Group {
        self.members()
    }

    fn allgather_word(&self, word: u32) -> Result<Vec<u32>> {
        let mut words = vec![0; self.size()];
        self.allgather(&[word], &mut words).map(|()| words)
    }

    fn interruption(&self) -> Option<Error> {
        self.members().interruption()
    }
}
