//! When a new `lock_all` lets a waiting writer go first.
//!
//! It cannot always: the holders that the writer waits for may be waiting for this very epoch. So
//! while a writer is queued, a reader alternates between a period in which it backs off and one in
//! which it goes ahead, and the periods double. Readers begin at different times, but their
//! back-offs soon overlap for longer than an epoch lasts, and the writer gets the lock. A reader
//! never waits much longer than the writer already has.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::unpoisoned;

const FIRST_PERIOD: Duration = Duration::from_millis(32);
const LONGEST_PERIOD: Duration = Duration::from_millis(32 << 8);

#[derive(Debug, Default)]
pub(super) struct ReaderBackoff {
    /// The first and the latest time that this rank found a writer queued.
    contended: Mutex<Option<(Instant, Instant)>>,
    /// Saves taking that lock. One thread at a time asks for a part's lock, so it needs no ordering.
    is_contended: AtomicBool,
}

impl ReaderBackoff {
    /// For a reader that has found a writer queued: how much longer it backs off, if at all.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let (now, mut contended) = (Instant::now(), unpoisoned(self.contended.lock()));
        let is_same_writer = self.is_contended.swap(true, Relaxed);
        let recent =
            contended.filter(|&(_, last)| is_same_writer && now - last < 2 * LONGEST_PERIOD);
        let since = recent.map_or(now, |(since, _)| since);
        *contended = Some((since, now));
        time_left(now - since)
    }

    /// For a reader that has found none.
    #[inline]
    pub(super) fn reset(&self) {
        self.is_contended.store(false, Relaxed);
    }
}

fn time_left(mut waited: Duration) -> Option<Duration> {
    let mut period = FIRST_PERIOD;
    while period < LONGEST_PERIOD && waited >= 2 * period {
        (waited, period) = (waited - 2 * period, 2 * period);
    }
    period
        .checked_sub(Duration::from_millis((waited.as_millis() % (2 * period.as_millis())) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_alternate_and_double_up_to_the_longest() {
        let left = |waited| time_left(Duration::from_millis(waited)).map(|it| it.as_millis());
        assert_eq!(
            [0, 30, 40, 64, 130, 192].map(left),
            [Some(32), Some(2), None, Some(64), None, Some(128)]
        );
        let an_hour = (0..3_600_000).step_by(100).map(left);
        assert_eq!(an_hour.clone().flatten().max().map(|most| most <= 8192), Some(true));
        assert!(
            (17_900..18_100).contains(&an_hour.flatten().count()),
            "it backs off half of the time"
        );
    }
}
