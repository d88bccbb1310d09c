//! The thread that makes an endpoint's progress while the program does not.
//!
//! It looks once a tick whether the program has polled. If not, it waits in the core endpoint
//! until the program is back. So it is never woken for traffic that the program handles. Its flags
//! only steer that choice: locks order all real state, and each wait ends by itself.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle, Thread},
    time::{Duration, Instant},
};

use farside_dsm::Deadline;
use farside_msg::Wait;
use parking_lot::Mutex;

use crate::{
    abi::FI_EIO,
    endpoint::Endpoint,
    error::{Result, explained},
};

const TICK: Duration = Duration::from_millis(2);
/// A peer that has left requests unanswered for this long is asked whether its endpoint has closed.
const ROUND: Duration = Duration::from_millis(500);
/// How long its node gets to answer.
const PATIENCE: Duration = Duration::from_millis(60);

#[derive(Default)]
pub(crate) struct Attendant {
    /// The program has polled since the thread last looked.
    is_relieved: AtomicBool,
    is_stopping: AtomicBool,
    thread: OnceLock<Thread>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl Attendant {
    pub(crate) fn start(endpoint: &Arc<Endpoint>) -> Result {
        let own = endpoint.clone();
        let handle =
            farside_os::thread::spawn("farside-ofi", move || attend(&own)).map_err(|cause| {
                explained(FI_EIO, &format_args!("could not start a thread: {cause}"))
            })?;
        endpoint.attendant.thread.get_or_init(|| handle.thread().clone());
        *endpoint.attendant.handle.lock() = Some(handle);
        Ok(())
    }

    pub(crate) fn stop(endpoint: &Endpoint) {
        endpoint.attendant.is_stopping.store(true, Relaxed);
        endpoint.attendant.hand_over();
        endpoint.core.wake_waiters();
        // If it has panicked, the message has been printed.
        let _ = endpoint.attendant.handle.lock().take().map(JoinHandle::join);
    }

    #[inline]
    pub(crate) fn relieve(&self) {
        self.is_relieved.store(true, Relaxed);
    }

    /// Has the thread take over without waiting for its tick.
    pub(crate) fn hand_over(&self) {
        self.is_relieved.store(false, Relaxed);
        self.thread.get().inspect(|thread| thread.unpark());
    }
}

fn attend(endpoint: &Endpoint) {
    farside_os::thread::prefer_short_slices();
    let Attendant { is_relieved, is_stopping, .. } = &endpoint.attendant;
    let is_needless = || is_relieved.load(Relaxed) || is_stopping.load(Relaxed);
    let mut round_ends = Instant::now() + ROUND;
    while !is_stopping.load(Relaxed) {
        if is_relieved.swap(false, Relaxed) {
            thread::park_timeout(TICK);
        } else {
            let mut worker = endpoint.worker();
            worker.poll();
            let until = worker.next_timer().map_or(round_ends, |at| at.min(round_ends));
            drop(worker);
            endpoint.core.await_report(Wait::UntilUnless(until, &is_needless));
        }
        if Instant::now() >= round_ends {
            find_closed_peers(endpoint);
            round_ends = Instant::now() + ROUND;
        }
    }
}

/// An endpoint that closes tells nobody, and its node lives on.
fn find_closed_peers(endpoint: &Endpoint) {
    let mut silent = endpoint.worker().silent_peers();
    Deadline::within(PATIENCE, || silent.retain(|&peer| endpoint.core.has_closed(peer)));
    silent.into_iter().for_each(|peer| endpoint.worker().note_closed(peer));
}
