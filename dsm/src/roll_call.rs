//! Finding the threads that wait. Only a wait that has stopped spinning looks at this.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

/// It guards no data: a thread that sees it late only answers late.
static IS_ON: AtomicBool = AtomicBool::new(false);
static ANSWER: OnceLock<fn()> = OnceLock::new();

/// For `time`, has each thread that waits for a node call `answer`, at least every 50 ms. A process
/// has one such function.
pub fn hold(time: Duration, answer: fn()) {
    ANSWER.get_or_init(|| answer);
    IS_ON.store(true, Relaxed);
    thread::sleep(time);
    IS_ON.store(false, Relaxed);
}

/// Whether one is being held.
#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

#[inline(always)]
pub(crate) fn answer() {
    if is_on() {
        ANSWER.get().inspect(|answer| answer());
    }
}
