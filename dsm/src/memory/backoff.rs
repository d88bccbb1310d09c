//! Pausing before polling a cache line that carries messages both ways.
//!
//! A side that polls at once takes the line back before the answer is in it. The right pause depends
//! on the processor and on where the two sides run, so it is learned: it grows when the first look
//! finds nothing, and shrinks when that look succeeds.

use std::{
    hint::spin_loop,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

const STEPS_IN_PAUSE: u32 = 16;
const MOST_PAUSES: u32 = 24;
/// An answer that took more looks than this is not worth pausing for.
const SLOW_ANSWER: u32 = 16;

/// It grows by `GROWTH` steps and shrinks by one. Each side's pause delays its own answers, so with
/// a growth of a whole pause the two would drive each other to the limit.
///
/// Any pause is correct, so the count needs no ordering, and an update may be lost.
#[derive(Debug, Default)]
pub struct Backoff<const GROWTH: u32>(AtomicU32);

impl<const GROWTH: u32> Backoff<GROWTH> {
    /// Notes how many looks an answer took after the pause.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn learn(&self, looks: u32) {
        let steps = self.0.load(Relaxed);
        let learned = match looks {
            0 | 1 => steps.saturating_sub(1),
            ..=SLOW_ANSWER => (steps + GROWTH).min(MOST_PAUSES * STEPS_IN_PAUSE),
            _ => steps.saturating_sub(STEPS_IN_PAUSE),
        };
        self.0.store(learned, Relaxed);
    }

    /// Spins for the time that was learned.
    #[inline(always)]
    pub fn pause(&self) {
        (0..self.0.load(Relaxed) / STEPS_IN_PAUSE).for_each(|_| spin_loop());
    }
}
