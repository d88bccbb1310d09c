//! Accesses that are not complete when their call returns, and what completes them.

use std::{
    collections::HashMap,
    mem,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::clock::Stamp;

/// Accesses of one origin to one part that complete together.
#[derive(Debug, Default)]
pub(super) struct Flight {
    /// When the origin completed them.
    completed: OnceLock<Stamp>,
    /// When the target saw a signal that followed them.
    noticed: OnceLock<Stamp>,
    /// A signal followed them, so the origin's later accesses do too.
    is_signalled: AtomicBool,
}

impl Flight {
    pub(super) fn is_over(&self, is_past: impl Fn(Stamp) -> bool) -> bool {
        [&self.completed, &self.noticed].iter().filter_map(|it| it.get()).any(|&it| is_past(it))
    }

    pub(super) fn is_completed(&self) -> bool {
        self.completed.get().is_some()
    }

    pub(super) fn is_signalled(&self) -> bool {
        self.is_signalled.load(Relaxed)
    }
}

impl PartialEq for Flight {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Flights, each with a label, oldest first. It forgets those that no record refers to any more.
#[derive(Debug, Default)]
pub(super) struct Flights(Vec<(u64, Weak<Flight>)>);

impl Flights {
    fn push(&mut self, label: u64, flight: Weak<Flight>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(_, flight)| flight.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push((label, flight));
    }

    fn take_up_to(&mut self, last: u64) -> impl Iterator<Item = Arc<Flight>> {
        let count = self.0.partition_point(|&(label, _)| label <= last);
        self.0.drain(..count).filter_map(|(_, flight)| flight.upgrade())
    }

    /// For flights labelled with the origin's time at their signal.
    pub(super) fn notice(&mut self, signalled_by: u64, now: Stamp) {
        self.take_up_to(signalled_by).for_each(|flight| _ = flight.noticed.set(now));
    }
}

#[derive(Debug)]
enum Request {
    Fetch(Arc<Flight>),
    /// Of the writes with labels up to this.
    Flush(u64),
}

/// What an open epoch has under way to one part.
#[derive(Debug, Default)]
pub(super) struct Traffic {
    /// Takes the next write.
    boarding: Option<Arc<Flight>>,
    departures: u64,
    unflushed: Flights,
    unsignalled: Flights,
    requests: HashMap<u64, Request>,
}

impl Traffic {
    /// The flight of a put, an accumulate or an update that is made now.
    pub(super) fn write(&mut self) -> Arc<Flight> {
        let depart = || {
            let flight = Arc::default();
            self.departures += 1;
            self.unflushed.push(self.departures, Arc::downgrade(&flight));
            self.unsignalled.push(self.departures, Arc::downgrade(&flight));
            flight
        };
        self.boarding.get_or_insert_with(depart).clone()
    }

    pub(super) fn fetch(&mut self, request: u64) -> Option<Arc<Flight>> {
        match self.requests.entry(request).or_insert_with(|| Request::Fetch(Arc::default())) {
            Request::Fetch(flight) => Some(flight.clone()),
            Request::Flush(_) => None,
        }
    }

    /// Hands the writes so far to `unnoticed`, for the target to complete by seeing the signal.
    pub(super) fn signal(&mut self, now: Stamp, unnoticed: &mut Flights) {
        self.boarding = None;
        for flight in self.unsignalled.take_up_to(u64::MAX) {
            flight.is_signalled.store(true, Relaxed);
            unnoticed.push(now.time, Arc::downgrade(&flight));
        }
    }

    pub(super) fn start_flush(&mut self, request: u64) {
        self.boarding = None;
        self.requests.insert(request, Request::Flush(self.departures));
    }

    pub(super) fn finish(&mut self, request: u64, now: Stamp) {
        self.requests.remove(&request).into_iter().for_each(|it| self.complete(it, now));
    }

    pub(super) fn flush_local(&mut self, now: Stamp) {
        mem::take(&mut self.requests).into_values().for_each(|it| self.complete(it, now));
    }

    pub(super) fn flush(&mut self, now: Stamp) {
        self.flush_local(now);
        self.complete(Request::Flush(self.departures), now);
        self.boarding = None;
    }

    fn complete(&mut self, request: Request, now: Stamp) {
        match request {
            Request::Fetch(flight) => _ = flight.completed.set(now),
            Request::Flush(last) => {
                self.unflushed.take_up_to(last).for_each(|flight| _ = flight.completed.set(now));
                self.unsignalled.take_up_to(last).for_each(drop);
            }
        }
    }
}
