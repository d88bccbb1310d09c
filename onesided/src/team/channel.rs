//! What a team's collective calls communicate through, and how the threads of a rank share it.
//!
//! The lock covers one call. An operation of several calls *reserves* the channel. Otherwise another
//! thread's call could come between two of them on some ranks only, and be matched with the wrong one.

use std::{
    sync::{
        Arc, Condvar, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
    time::Instant,
};

use farside_dsm::{Barrier, Broken, Deadline, Failures, Hop, Node, Payload, Segment, Topology};
use farside_runtime::{Name, Result};

use super::{
    alarm::Alarm, call::Tag, members::Members, method::barrier_capacity, survivors::board::Board,
};
use crate::{timed_lock::lock_in_time, unpoisoned};

/// The barrier, which one collective call at a time may use.
#[derive(Debug)]
pub(super) struct Channel {
    pub(super) barrier: Barrier,
    pub(super) alarm: Arc<Alarm>,
    /// Working space for a round. It grows on demand, to about two of the barrier's messages.
    pub(super) spare: Vec<u8>,
    /// Names given to windows and teams so far.
    pub(super) names_issued: u64,
    /// Whether a non-blocking call was started since the last round.
    pub(super) has_started: bool,
    reserved_by: Option<ThreadId>,
    /// Signalled when a reservation ends. Each waiter has a clone.
    released: Arc<Condvar>,
}

/// Where the barrier lies in a member's segment: behind the board, as its size differs among them.
fn barrier_offset(size: usize) -> usize {
    Board::footprint(size).next_multiple_of(Barrier::ALIGNMENT)
}

impl Channel {
    /// Exports the segment of a member of a team of at most `size`. It is smaller if the member's
    /// place among the `members` is known.
    pub(super) fn export(
        node: &Node,
        name: Name,
        size: usize,
        members: Option<&Members>,
    ) -> Result<Segment> {
        let neighbours = members.map_or(Topology::most_neighbours(size), |members| {
            members.topology.neighbours(members.rank).count()
        });
        let len =
            barrier_offset(size) + Barrier::footprint_for(neighbours, barrier_capacity(name, size));
        Ok(node.export_as(name.0, len)?)
    }

    pub(super) fn connect(members: &Members, name: Name, segment: &Segment) -> Result<Self> {
        let (topology, offset) = (&members.topology, barrier_offset(members.size()));
        let import = |other| members.import(other, name);
        let barrier = Barrier::with_capacity(
            barrier_capacity(name, members.size()),
            topology,
            members.rank,
            segment,
            offset,
            import,
        )?;
        Ok(Self {
            alarm: Arc::new(Alarm::new(barrier.notices())),
            spare: Vec::new(),
            barrier,
            names_issued: 0,
            has_started: false,
            reserved_by: None,
            released: Arc::default(),
        })
    }

    /// Comes before every round. After started calls it makes a round of its own, which fails unless
    /// all members have begun as many. A member that has started none meets it with another tag.
    #[inline(always)]
    pub(super) fn compare_counts(&mut self, failures: &impl Failures) -> Result<(), Broken> {
        if self.has_started { self.exchange_counts(failures) } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn exchange_counts(&mut self, failures: &impl Failures) -> Result<(), Broken> {
        let mut count = CallCount(self.alarm.next_call().to_le_bytes());
        self.barrier.exchange(Tag::Count.round_header(), &mut count, failures)?;
        self.alarm.count_round();
        self.has_started = false;
        Ok(())
    }

    /// Breaks the team, for all later calls.
    #[cold]
    pub(super) fn abort(&mut self, reason: Broken) {
        let first = self.barrier.abort(self.alarm.raised().unwrap_or(reason));
        self.alarm.raise(first, self.alarm.next_call());
    }
}

/// It matches only an equal one.
struct CallCount([u8; 8]);

impl Payload for CallCount {
    fn load(&mut self, _: Hop, _: usize) -> &[u8] {
        &self.0
    }

    fn unload(&mut self, _: Hop, _: usize, bytes: &[u8]) -> bool {
        bytes == self.0
    }
}

/// A thread that times out here breaks the team. Otherwise the other ranks would match this rank's
/// next call with the one that it missed.
#[derive(Debug)]
pub(super) struct ChannelLock {
    channel: Mutex<Channel>,
    /// A thread timed out while another had the lock. It publishes nothing else, and a call that is
    /// ordered after the time-out sees it.
    has_timed_out: AtomicBool,
}

impl ChannelLock {
    pub(super) fn new(channel: Channel) -> Self {
        Self { channel: channel.into(), has_timed_out: false.into() }
    }

    pub(super) fn get_mut(&mut self) -> &mut Channel {
        unpoisoned(self.channel.get_mut())
    }

    /// Ignores reservations.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn lock(&self, members: &Members) -> Result<MutexGuard<'_, Channel>> {
        let locked = lock_in_time(&self.channel);
        let mut channel = locked.inspect_err(|_| self.has_timed_out.store(true, Relaxed))?;
        if self.has_timed_out.load(Relaxed) || channel.alarm.is_raised() {
            channel.abort(members.reason_to_abort(None));
        }
        Ok(channel)
    }

    /// Also waits until no other thread has reserved the channel.
    #[inline(always)]
    pub(super) fn lock_unreserved(&self, members: &Members) -> Result<MutexGuard<'_, Channel>> {
        let channel = self.lock(members)?;
        if channel.reserved_by.is_none() { Ok(channel) } else { await_release(channel, members) }
    }
}

#[cfg(feature = "arrays")]
impl ChannelLock {
    /// Returns false if this thread has reserved it already.
    pub(super) fn reserve(&self, members: &Members) -> Result<bool> {
        Ok(self.lock_unreserved(members)?.reserved_by.replace(thread::current().id()).is_none())
    }

    pub(super) fn is_reserved_by_caller(&self) -> bool {
        unpoisoned(self.channel.lock()).reserved_by == Some(thread::current().id())
    }

    pub(super) fn release(&self) {
        let mut channel = unpoisoned(self.channel.lock());
        channel.reserved_by = None;
        // Without a waiter, this saves a system call.
        if Arc::strong_count(&channel.released) > 1 {
            channel.released.notify_all();
        }
    }
}

#[inline(never)]
fn await_release<'a>(
    mut channel: MutexGuard<'a, Channel>,
    members: &Members,
) -> Result<MutexGuard<'a, Channel>> {
    while channel.reserved_by.is_some_and(|thread| thread != thread::current().id()) {
        if let Some(deadline) = Deadline::passed() {
            channel.abort(members.reason_to_abort(None));
            return Err(deadline.into());
        }
        let released = channel.released.clone();
        channel = match Deadline::current() {
            None => unpoisoned(released.wait(channel)),
            Some(end) => unpoisoned(released.wait_timeout(channel, end.at - Instant::now())).0,
        };
    }
    Ok(channel)
}
