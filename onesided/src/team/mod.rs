//! A fixed group of ranks, and what they do together.

mod agreement;
mod blocks;
mod bulk;
mod call;
mod collective;
mod combining;
mod fold;
mod free_list;
mod members;
mod moving;
mod opening;
mod reduction;
mod splitting;
mod survivors;
mod turn;

use std::{
    panic::Location,
    sync::{Arc, Mutex, Weak},
};

use bytemuck::Pod;
use farside_dsm::{Broken, Node, Segment, Statistics, Transport};

pub(crate) use farside_runtime::Name;
use farside_runtime::{Communicator, Error, Group};

pub(crate) use self::{
    call::{Call, Tag},
    collective::Collective,
    members::Members,
};
use self::{collective::Channel, free_list::FreeList, survivors::Board};
use crate::{Result, Window, process_table::ProcessTable, unpoisoned};

/// A fixed group of ranks, numbered from 0.
///
/// Every member must make the team's collective calls, and in the same order. Threads of one rank
/// take turns at them. Each is also a [barrier](Team::barrier).
///
/// A rank that gives a collective a bad argument gets the error for it, the others get
/// [`Error::Refused`](crate::Error::Refused), and the team can carry on. After calls that do not
/// match, a lost member, a time-out or a panic in a call, all later calls fail too, but for
/// [`Team::shrink`]. A call that fails leaves unspecified values in the slices that it would have written.
///
/// Dropping a team never blocks. Members that make another collective call on it get
/// [`Error::Aborted`](crate::Error::Aborted), or `PeerLost` if this rank exits within a second. Its memory is freed in the first collective call of the team that
/// it was made from, after all its members have dropped it and all that they made from it.
///
/// ```
/// # use farside_onesided::Job;
/// # let job = Job::join()?;
/// let mut window = job.window::<usize>(job.size())?;
/// window.lock(0, |epoch| epoch.put(0, job.rank(), &[7]))?;
/// job.barrier()?;
/// if job.rank() == 0 {
///     assert!(window.local()?.iter().all(|&element| element == 7));
/// }
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Team(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    members: Members,
    name: Name,
    segment: Arc<Segment>,
    channel: Mutex<Channel>,
    free_list: FreeList,
    /// The team whose deferred-free list lists this one.
    parent: Option<Team>,
    /// The team of this one's survivors, which frees what this one made.
    heir: Mutex<Weak<Shared>>,
}

impl Drop for Shared {
    /// Windows and teams keep alive the team that made them. So once all members have dropped this
    /// one, nobody can reach what is left in its deferred-free list either.
    fn drop(&mut self) {
        self.members.take_leave(self.name);
        self.leave();
        if let Some(parent) = &self.parent {
            self.hand_back(&parent.0);
            let remains = self.free_list.drain().chain([self.segment.clone()]);
            parent.0.retire(self.name, remains.collect());
        }
    }
}

impl Shared {
    /// Ends the waits of ranks that expect another collective call of this one.
    fn leave(&mut self) {
        let (members, channel) = (&self.members, unpoisoned(self.channel.get_mut()));
        // A rank that gives up over a loss passes that on, so that all go on to shrink.
        match members.processes.cause().filter(|&cause| members.processes.is_gone(cause)) {
            Some(lost) => channel.abort(Broken::Lost(lost)),
            None => channel.leave(members.in_job(members.rank)),
        }
        members.board.iter().for_each(|board| board.leave());
    }
}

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
    /// [Example](Self::split).
    pub fn rank_in_job(&self, rank: usize) -> Result<usize> {
        self.members().check(rank).map(|()| self.members().in_job(rank))
    }

    /// The rank in this team of the job's `rank`, if that is a member. [Example](Self::split).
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

    /// Makes a window in which this rank's part has `len` zeroed elements. Collective.
    ///
    /// Lengths may differ between ranks, and may be 0. If any rank cannot have its part, all get
    /// [`Error::Refused`](crate::Error::Refused) with that rank's reason.
    ///
    /// An element has at least one byte, and an alignment of at most 4,096.
    #[track_caller]
    pub fn window<T: Pod + Send + Sync>(&self, len: usize) -> Result<Window<T>> {
        Window::new(self, len)
    }

    /// The transport that reaches `rank` from here: never [`Transport::Auto`].
    ///
    /// ```
    /// # use farside_dsm::Transport;
    /// # use farside_onesided::Job;
    /// # let job = Job::join()?;
    /// assert_ne!(job.transport_to(0)?, Transport::Auto);
    /// assert_eq!(job.statistics().wrong_key, 0);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    pub fn transport_to(&self, rank: usize) -> Result<Transport> {
        self.members().check(rank)?;
        Ok(self.processes().node.transport_to(self.members().address(rank))?)
    }

    /// Counts of this process's datagrams. [Example](Self::transport_to).
    pub fn statistics(&self) -> Statistics {
        self.processes().node.statistics()
    }

    /// Exports the memory that a team of `size` needs at each member.
    pub(crate) fn export(node: &Node, name: Name, size: usize) -> Result<Segment> {
        Ok(node.export_as(name.0, Channel::footprint(size) + Board::footprint(size))?)
    }

    pub(crate) fn world(all: Group, segment: Segment) -> Result<Self> {
        let (members, name) = (Members::new(all), Name::WORLD);
        let channel = Channel::connect(&members, name, &segment)?;
        Ok(Self::new(members, name, segment, channel, None))
    }

    fn new(
        mut members: Members,
        name: Name,
        segment: Segment,
        channel: Channel,
        parent: Option<Self>,
    ) -> Self {
        members.introduce(name, None);
        let (segment, channel) = (Arc::new(segment), Mutex::new(channel));
        let parents_board = parent.as_ref().and_then(|parent| parent.members().board.clone());
        let (offset, size) = (Channel::footprint(members.size()), members.size());
        members.board = Some(Arc::new(Board::new(segment.clone(), offset, size, parents_board)));
        Self(Arc::new(Shared {
            members,
            name,
            segment,
            channel,
            free_list: FreeList::default(),
            parent,
            heir: Mutex::default(),
        }))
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

    /// Breaks the team without waiting, for a rank that will not make the call that others expect.
    #[cfg(feature = "arrays")]
    pub(crate) fn abort(&self) {
        let members = self.members();
        // A member that is lost is blamed before this rank is.
        let lost = members.lost().next().map(|it| Broken::Lost(members.culprit(it)));
        let reported =
            self.processes().blamed_loss().filter(|&rank| members.member(rank).is_some());
        let lost = lost.or(reported.map(Broken::Lost));
        let reason = lost.unwrap_or(members.reason_to_abort(None));
        // A thread that times out in its wait for a turn breaks the team too.
        if let Ok(mut channel) = self.0.take_turn() {
            channel.abort(reason);
        }
    }

    /// Every collective call starts here.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn begin(&self, call: Call) -> Result<Collective<'_>> {
        Collective::new(&self.0, call, Location::caller())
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
