//! What the shipped crates' `shim.rs` offer, built on loom.

use std::{ops::Deref, time::Duration};

use loom::sync::Condvar;
pub(crate) use loom::sync::Mutex;
pub(crate) use loom::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering, fence,
};

/// The portable form. That x86-64 needs no instruction for it is beyond loom.
pub(crate) fn fence_after_update() {
    fence(Ordering::SeqCst);
}

/// As in the kernel, a lock makes one step of comparing the word and joining the queue.
#[derive(Debug, Default)]
pub(crate) struct Futex {
    word: AtomicU32,
    lock: Mutex<()>,
    queue: Condvar,
}

impl Futex {
    /// Never times out, as that would hide a lost wake-up.
    pub(crate) fn wait(&self, expected: u32, _limit: Duration) -> bool {
        let locked = self.lock.lock().unwrap();
        if self.word.load(Ordering::Relaxed) == expected {
            drop(self.queue.wait(locked));
        }
        true
    }

    pub(crate) fn wake_all(&self) {
        let _locked = self.lock.lock().unwrap();
        self.queue.notify_all();
    }
}

impl Deref for Futex {
    type Target = AtomicU32;

    fn deref(&self) -> &AtomicU32 {
        &self.word
    }
}

pub(crate) fn this_thread() -> usize {
    loom::thread_local!(static MARK: Box<u16> = Box::new(0));
    MARK.with(|mark| std::ptr::from_ref(&**mark).addr())
}
