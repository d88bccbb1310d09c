//! The thread that sends the calls which a program has left waiting, while it computes or blocks
//! elsewhere.
//!
//! Adding a call to an open batch tells nobody, so the thread looks at open queues on a timer. It
//! sleeps while there are none. A queue's lock is taken before the list's.

use std::{
    process,
    sync::{Arc, OnceLock},
    time::Duration,
};

use farside_os::thread;
use farside_runtime::{Error, Result, within};
use parking_lot::{Condvar, Mutex};
use slab::Slab;

use super::queue::Queue;
use crate::messages::process::finish_sends_first;

/// Calls are sent by the second look that finds them.
const TICK: Duration = Duration::from_millis(1);
/// The time between looks doubles up to this, while open queues stay empty.
const LONGEST_TICK: Duration = Duration::from_millis(16);
/// How long a stopped receiver may hold up the other queues, and how much longer for each KiB.
const SEND_LIMIT: Duration = Duration::from_millis(50);
const LIMIT_PER_KIB: Duration = Duration::from_micros(50);
/// How long an exit waits for a lock, which a signal handler may have interrupted.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

static QUEUES: Mutex<Slab<Arc<Mutex<Queue>>>> = Mutex::new(Slab::new());
static HAS_QUEUES: Condvar = Condvar::new();
/// The process that has the thread.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// Has the thread look after `queue`, which is what `shared` guards, until it is closed.
pub(super) fn watch(shared: &Arc<Mutex<Queue>>, queue: &mut Queue) -> Result<()> {
    if queue.key.is_none() {
        let mut queues = QUEUES.lock();
        if PROCESS.get().is_none() {
            thread::spawn("farside-flush", run)
                .map_err(|cause| Error::Library(crate::Error::Thread(cause).into()))?;
            PROCESS.get_or_init(process::id);
            finish_sends_first();
        }
        queue.key = Some(queues.insert(shared.clone()));
        HAS_QUEUES.notify_one();
    }
    Ok(())
}

pub(super) fn forget(queue: &mut Queue) {
    if let Some(key) = queue.key.take() {
        QUEUES.lock().remove(key);
    }
}

/// Whether this is a forked child, whose copies of the queues are for its parent to send.
pub(super) fn is_forked() -> bool {
    PROCESS.get().is_some_and(|&owner| owner != process::id())
}

/// Sends the calls that wait, for a process that exits without dropping its channels.
pub(in crate::messages) fn send_waiting_calls() {
    let listed = QUEUES.try_lock_for(EXIT_LIMIT).map(|queues| queues.clone());
    for (_, shared) in listed.iter().flatten() {
        shared.try_lock_for(EXIT_LIMIT).iter_mut().for_each(|queue| queue.send_last());
    }
}

fn run() {
    let (mut tick, mut listed) = (TICK, Vec::new());
    loop {
        let mut queues = QUEUES.lock();
        while queues.is_empty() {
            HAS_QUEUES.wait(&mut queues);
            tick = TICK;
        }
        drop(queues);
        std::thread::sleep(tick);
        listed.extend(QUEUES.lock().iter().map(|(_, shared)| shared.clone()));
        let is_busy = listed.drain(..).fold(false, |is_busy, shared| look(&shared) | is_busy);
        tick = if is_busy { TICK } else { (2 * tick).min(LONGEST_TICK) };
    }
}

/// Returns whether the next look should come soon.
fn look(shared: &Mutex<Queue>) -> bool {
    // The program has the lock only to send, and would be slowed by a thread that waits for it.
    let Some(mut queue) = shared.try_lock() else { return true };
    if !queue.is_open || queue.is_receiver_gone() {
        forget(&mut queue);
        false
    } else if queue.is_empty() {
        false
    } else if queue.is_overdue {
        let limit = SEND_LIMIT + LIMIT_PER_KIB * (queue.oldest_len() >> 10) as u32;
        // The calls stay queued, and the program's next flush meets the error itself.
        within(limit, || queue.send()).is_ok()
    } else {
        queue.is_overdue = true;
        true
    }
}
