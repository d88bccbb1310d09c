//! Choosing how a sender stores long fragments, by timing both ways.
//!
//! Stores past the caches halve a message's time between cores that share no cache, and nearly
//! double it between cores that do. Which holds is hidden in a virtual machine, and changes when a
//! process moves.

use std::time::Duration;

/// A shorter message fits in the ring, so its time says nothing about the receiver's side.
pub(crate) const LEAST_TIMED: usize = 512 << 10;
/// One timed message in this many goes the slower way, to see whether it still is.
const TRIAL_PERIOD: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StoreMode {
    Streamed,
    Cached,
}

#[derive(Debug, Default)]
pub(crate) struct StoreTimer {
    /// The latest seconds for a byte, by [`StoreMode`]. 0 until it has been tried.
    costs: [f64; 2],
    timed: u32,
}

impl StoreTimer {
    /// The way for a message of `len` bytes. A short one streams only once that has proved faster.
    pub(crate) fn choose(&self, len: usize) -> StoreMode {
        if len < LEAST_TIMED && self.costs.contains(&0.0) {
            return StoreMode::Cached;
        }
        let is_trial = len >= LEAST_TIMED && self.timed % TRIAL_PERIOD == TRIAL_PERIOD - 1;
        if (self.costs[0] <= self.costs[1]) != is_trial {
            StoreMode::Streamed
        } else {
            StoreMode::Cached
        }
    }

    pub(crate) fn note(&mut self, stores: StoreMode, len: usize, took: Duration) {
        self.costs[stores as usize] = took.as_secs_f64() / len as f64;
        self.timed = self.timed.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_messages_stay_in_the_caches_until_both_ways_are_timed() {
        let mut timer = StoreTimer::default();
        for (stores, micros) in [(StoreMode::Streamed, 50), (StoreMode::Cached, 100)] {
            assert_eq!(timer.choose(4096), StoreMode::Cached);
            timer.note(stores, LEAST_TIMED, Duration::from_micros(micros));
        }
        assert_eq!(timer.choose(4096), StoreMode::Streamed);
    }

    #[test]
    fn it_settles_on_the_faster_way_and_follows_a_change() {
        let mut timer = StoreTimer::default();
        for (faster, micros) in [(StoreMode::Cached, [200, 100]), (StoreMode::Streamed, [50, 100])]
        {
            let mut send = || {
                let stores = timer.choose(LEAST_TIMED);
                timer.note(stores, LEAST_TIMED, Duration::from_micros(micros[stores as usize]));
                stores
            };
            (0..TRIAL_PERIOD).for_each(|_| _ = send());
            assert_eq!((0..TRIAL_PERIOD).filter(|_| send() != faster).count(), 1);
        }
    }
}
