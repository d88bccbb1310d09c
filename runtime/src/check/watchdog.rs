//! A thread that sends a rank's last events while it is busy elsewhere, and says when it is stuck.
//!
//! Time only decides when to look. The claim itself rests on what each thread is seen to do.

use std::{
    sync::{Arc, atomic::Ordering},
    thread,
    time::Duration,
};

use farside_os::process::{Sleeper, sleepers};

use super::{
    Relay,
    event::Event,
    probe::{Probe, Waiter},
};
use crate::{Result, control::Launcher};

const TICK: Duration = Duration::from_millis(50);
/// A rank that has long been stuck is looked at only once in this many ticks.
const MOST_TICKS: u32 = 10;

/// A look may have been under way when the count was read, and is counted before or after it is
/// made. After this many, one has begun and failed since.
const LOOKS: u64 = 3;

/// A rank with more waits than fit in a batch is never taken to be stuck.
const MAX_WAITS: usize = 2048;

/// A rank whose threads all wait in the library, or sleep until another of them or a future wakes them.
struct Lull {
    activity: u64,
    sleepers: Vec<Sleeper>,
    /// For each waiter, its count when the lull began or the analyser last answered.
    looks: Vec<u64>,
    generation: Option<u64>,
    claims: u32,
}

/// A probe with its thread. `launcher` must be listened to before any step is told.
pub(crate) fn start(
    seed: u64,
    launcher: Option<Arc<Launcher>>,
    relay: Option<Relay>,
) -> Result<Arc<Probe>> {
    let started = Arc::new(Probe::new(seed, launcher, relay));
    let probe = Arc::downgrade(&started);
    let watch = move || {
        let mut lull = None;
        while let Some(probe) = probe.upgrade() {
            lull = examine(&probe, lull);
            drop(probe);
            thread::sleep(TICK * lull.as_ref().map_or(1, |it| it.claims.clamp(1, MOST_TICKS)));
        }
    };
    crate::spawn("farside-check", watch).map(|()| started)
}

fn examine(probe: &Probe, lull: Option<Lull>) -> Option<Lull> {
    let (activity, waiters, has_futures) = {
        let mut log = probe.peek();
        log.send();
        (log.activity, log.waiters.clone(), !log.futures.is_empty())
    };
    if waiters.is_empty() && !has_futures {
        return None;
    }
    // Without the lock, or a thread that only wants the log would seem to sleep.
    let sleepers = sleepers(|thread| waiters.iter().any(|&(it, _)| it == thread))?;
    let waiters = || waiters.iter().map(|(_, waiter)| waiter);
    let count = |waiter: &Waiter| waiter.looks.load(Ordering::Acquire);
    let looks = || waiters().map(count).collect();
    let Some(lull) = lull.filter(|it| it.activity == activity && it.sleepers == sleepers) else {
        return Some(Lull { activity, sleepers, looks: looks(), generation: None, claims: 0 });
    };
    if waiters().zip(&lull.looks).any(|(waiter, before)| count(waiter) < before + LOOKS) {
        return Some(lull);
    }
    let mut log = Some(probe.peek()).filter(|log| log.activity == activity)?;
    let waits = waiters().flat_map(|waiter| waiter.waits.iter()).chain(log.futures.values());
    let waits = Some(waits.copied().collect::<Vec<_>>()).filter(|it| it.len() <= MAX_WAITS)?;
    log.add(&Event::Stuck { waits, generation: lull.generation });
    log.is_declared_stuck = true;
    let generation = log.ask();
    Some(Lull { generation, looks: looks(), claims: lull.claims.saturating_add(1), ..lull })
}
