//! What a meter tells its collector.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Activity;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Record<'a> {
    TimedCall(#[serde(borrow)] TimedCall<'a>),
    /// More bytes that this rank wrote to another, and fetched from it.
    Traffic {
        other: usize,
        written: u64,
        fetched: u64,
    },
    /// Since the last of its kind.
    Totals(Totals),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TimedCall<'a> {
    pub(super) name: &'a str,
    pub(super) thread: u32,
    /// The time of day.
    pub(super) start: Duration,
    pub(super) duration: Duration,
    /// The other rank, and the bytes.
    pub(super) transfer: Option<(usize, usize)>,
    /// Empty if the calling line is not known.
    pub(super) site: &'a str,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    pub(super) calls: [u64; Activity::COUNTED],
    pub(super) retransmitted: u64,
    pub(super) waited: Duration,
    pub(super) elapsed: Duration,
    pub(super) events_left_out: usize,
}

impl Totals {
    pub(super) fn add(&mut self, more: &Self) {
        for (calls, more) in self.calls.iter_mut().zip(more.calls) {
            *calls = calls.saturating_add(more);
        }
        self.retransmitted = self.retransmitted.saturating_add(more.retransmitted);
        self.waited = self.waited.saturating_add(more.waited);
        self.elapsed = self.elapsed.saturating_add(more.elapsed);
        self.events_left_out = self.events_left_out.saturating_add(more.events_left_out);
    }
}

/// The one clock that hosts have in common.
pub(super) fn time_of_day() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
