//! The interfaces that all links share, and sending through them.
//!
//! A stream does not care what carries it, so falling back to the next interface loses and repeats
//! nothing. The end that notices a failure moves at once, and the other follows when it hears from
//! there.

use std::{
    cell::Cell,
    fmt,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::{link::Link, stream::MAX_BATCH_BYTES};
use crate::{
    protocol::alarm::Alarm,
    transport::driver::{Attributes, Datagrams, Interface},
    unpoisoned,
};

pub(super) struct Interfaces {
    /// The most preferred first.
    all: Vec<(Mutex<Box<dyn Interface>>, Attributes)>,
    /// No link uses an interface with a higher number. A stale value only delays a poll.
    last_in_use: AtomicUsize,
    /// No link or parked compound has a deadline before this, in nanoseconds from `origin`.
    pub(super) alarm: Alarm,
    origin: Instant,
}

impl Interfaces {
    pub(super) fn new(all: Vec<Box<dyn Interface>>) -> Self {
        let all = all.into_iter().map(|it| (it.attributes(), it));
        Self {
            all: all.map(|(attributes, it)| (Mutex::new(it), attributes)).collect(),
            last_in_use: AtomicUsize::new(0),
            alarm: Alarm::new(),
            origin: Instant::now(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    /// No other of the engine's locks may be taken while this one is held.
    #[inline]
    pub(super) fn lock(&self, nth: usize) -> MutexGuard<'_, Box<dyn Interface>> {
        unpoisoned(self.all[nth].0.lock())
    }

    pub(super) fn for_each(&self, mut work: impl FnMut(&mut dyn Interface)) {
        (0..self.len()).for_each(|nth| work(&mut **self.lock(nth)));
    }

    #[inline]
    pub(super) fn attributes(&self, nth: usize) -> Attributes {
        self.all[nth].1
    }

    /// How many of the first interfaces links use.
    #[inline]
    pub(super) fn in_use(&self) -> usize {
        self.len().min(self.last_in_use.load(Relaxed) + 1)
    }

    /// Makes an interface that has set the link up carry its datagrams.
    pub(super) fn attach(&self, link: &mut Link, interface: Option<usize>) {
        link.interface = interface;
        link.sender = interface.and_then(|nth| self.lock(nth).sender(link.id));
        if let Some(nth) = interface.filter(|_| link.transport.is_none() || !link.peer.is_gone()) {
            link.transport = Some(self.attributes(nth).transport);
            self.last_in_use.fetch_max(nth, Relaxed);
        }
    }

    /// Sends what a link has ready, and what its windows allow.
    pub(super) fn transmit(&self, link: &mut Link, now: Instant) {
        let (mut shared, mut buffer) = (None, ThreadBuffer::take());
        loop {
            let wrote = !link.replies.is_empty() && link.write_replies(&mut buffer.0);
            while let Some(batch) = link.stream.transmit(now, &mut buffer.0) {
                // The other interfaces bring the whole address.
                if let Some((sender, bytes)) = link.sender.as_ref().zip(link.introduction.as_ref())
                    && !link.stream.is_established()
                {
                    sender.send(Datagrams { bytes, stride: bytes.len(), now, delivery: None });
                }
                let (bytes, stride) = (link.stream.datagrams(batch, &buffer.0), batch.segment_size);
                let delivery = batch.has_data.then(|| link.stream.delivery());
                let batch = Datagrams { bytes, stride, now, delivery };
                let largest = match (&link.sender, link.interface) {
                    (Some(sender), _) => sender.send(batch),
                    (None, Some(nth)) => {
                        shared.get_or_insert_with(|| self.lock(nth)).send(link.id, batch)
                    }
                    (None, None) => None,
                };
                if let Some(largest) = largest {
                    link.stream.set_largest_datagram(largest);
                }
            }
            if !wrote || link.replies.is_empty() {
                break;
            }
        }
        link.stream.deadline().inspect(|&at| self.set_timer(at));
        let has_failed = shared.is_some_and(|mut interface| interface.flush(link.id).is_err());
        if let Some(nth) = link.interface.filter(|_| has_failed) {
            self.fall_back(link, nth);
        }
    }

    /// Moves a link off an interface that has failed, unless it has moved already.
    #[cold]
    pub(super) fn fall_back(&self, link: &mut Link, failed: usize) {
        if link.interface != Some(failed) {
            return;
        }
        self.lock(failed).disconnect(link.id);
        let fallback = link.fallback.take();
        self.attach(link, fallback);
        if !link.peer.is_gone() {
            link.nudge();
            self.transmit(link, Instant::now());
        }
    }

    /// See [`Alarm::lower`].
    #[inline]
    pub(super) fn set_timer(&self, at: Instant) {
        self.alarm.lower(self.nanos(at));
    }

    /// See [`Alarm::reset_if_due`].
    #[inline]
    pub(super) fn take_alarm(&self, now: Instant) -> bool {
        self.alarm.reset_if_due(self.nanos(now))
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.alarm.sleep_until().map(|nanos| self.origin + Duration::from_nanos(nanos))
    }

    #[inline]
    pub(super) fn nanos(&self, at: Instant) -> u64 {
        (at - self.origin).as_nanos() as u64
    }
}

impl fmt::Debug for Interfaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.all.iter().map(|(_, it)| it.transport)).finish()
    }
}

thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// Holds a batch. Each thread keeps one, and one that is exiting allocates it anew.
struct ThreadBuffer(Vec<u8>);

impl ThreadBuffer {
    #[inline]
    fn take() -> Self {
        let spare = SPARE.try_with(Cell::take).unwrap_or_default();
        Self(if spare.is_empty() { vec![0; MAX_BATCH_BYTES] } else { spare })
    }
}

impl Drop for ThreadBuffer {
    #[inline]
    fn drop(&mut self) {
        let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
    }
}
