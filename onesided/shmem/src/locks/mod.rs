//! Locks: a [`QueueLock`] in the program's `long`. The first half is the tail, on one PE, and the
//! second is each PE's node.

mod queue;

use std::{
    sync::{Condvar, Mutex, atomic::AtomicU32},
    thread::{self, ThreadId},
};

use farside_dsm::Op;
use farside_onesided::GlobalAddress;
use farside_os::sync::unpoisoned;
use rustc_hash::FxHashMap;

use self::queue::QueueLock;
use crate::{
    call::{Call, Fault, Result, argument},
    library::Library,
};

const CORRUPT: &str = "the lock was not 0 at first, or was overwritten";

/// The locks that this PE holds or waits for, by address. It has one node in each, so its threads
/// take turns.
#[derive(Default)]
pub(crate) struct HeldLocks {
    threads: Mutex<FxHashMap<usize, Turn>>,
    released: Condvar,
}

struct Turn {
    thread: ThreadId,
    is_awaited: bool,
}

impl HeldLocks {
    pub(crate) fn is_empty(&self) -> bool {
        unpoisoned(self.threads.lock()).is_empty()
    }

    /// Returns whether the calling thread has its turn.
    fn take_turn(&self, lock: usize, waits: bool) -> Result<bool> {
        let (mut threads, thread) = (unpoisoned(self.threads.lock()), thread::current().id());
        while let Some(turn) = threads.get_mut(&lock) {
            if !waits {
                return Ok(false);
            } else if turn.thread == thread {
                return Err(argument("this thread holds the lock already"));
            }
            turn.is_awaited = true;
            threads = unpoisoned(self.released.wait(threads));
        }
        threads.insert(lock, Turn { thread, is_awaited: false });
        Ok(true)
    }

    fn end_turn(&self, lock: usize) {
        let turn = unpoisoned(self.threads.lock()).remove(&lock);
        // It is a system call.
        if turn.is_some_and(|turn| turn.is_awaited) {
            self.released.notify_all();
        }
    }
}

struct Lock<'a> {
    library: &'a Library,
    address: usize,
    tail: GlobalAddress,
    node: GlobalAddress,
    own_node: &'a AtomicU32,
}

impl<'a> Lock<'a> {
    fn at(library: &'a Library, address: *mut u8) -> Result<Self> {
        let at = library.locate_scalars(address, (1, size_of::<u64>()), library.me)?;
        Ok(Self {
            library,
            address: address.addr(),
            // The locks of an array have their tails on different PEs.
            tail: at.on(at.offset() / size_of::<u64>() % library.size),
            node: at.byte_add(size_of::<u32>()),
            // SAFETY: the lock is aligned and symmetric, and only these calls touch it.
            own_node: unsafe { AtomicU32::from_ptr(address.cast::<u32>().add(1)) },
        })
    }

    fn set(&self) -> Result<()> {
        self.library.locks.take_turn(self.address, true)?;
        self.acquire().inspect(|()| self.library.stall.note_progress())
    }

    fn try_set(&self) -> Result<bool> {
        let library = self.library;
        if library.locks.take_turn(self.address, false)? {
            if self.try_acquire()? {
                library.stall.note_progress();
                return Ok(true);
            }
            library.locks.end_turn(self.address);
        }
        library.pause().map(|()| false)
    }

    fn clear(&self) -> Result<()> {
        let library = self.library;
        if !unpoisoned(library.locks.threads.lock()).contains_key(&self.address) {
            return Err(argument("this PE does not hold the lock"));
        }
        library.quiet()?;
        self.release()?;
        library.locks.end_turn(self.address);
        Ok(())
    }
}

impl QueueLock for Lock<'_> {
    type Error = Box<Fault>;

    fn me(&self) -> u32 {
        self.library.me as u32 + 1
    }

    fn own_node(&self) -> &AtomicU32 {
        self.own_node
    }

    fn swap_tail(&self, new: u32) -> Result<u32> {
        Ok(self.library.heap.fetch_op(self.tail, Op::Replace, new)?)
    }

    fn compare_swap_tail(&self, expected: u32, new: u32) -> Result<u32> {
        Ok(self.library.heap.compare_swap(self.tail, expected, new)?)
    }

    /// It fetches, as a network may hold back a write that does not.
    fn set_in_node(&self, stored_pe: u32, bits: u32) -> Result<()> {
        let (library, pe) = (self.library, stored_pe as usize - 1);
        if pe >= library.size || pe == library.me {
            return Err(argument(CORRUPT));
        }
        library.waking(pe, || library.heap.fetch_op(self.node.on(pe), Op::Or, bits)).map(drop)
    }

    fn wait(&self, look: impl FnMut() -> Option<u32>) -> Result<u32> {
        self.library.wait(look).inspect(|_| self.library.note_seen(self.node, size_of::<u32>()))
    }
}

#[unsafe(no_mangle)]
extern "C" fn fs_set_lock(call: Call, lock: *mut u8) {
    call.run_waiting(|library| Lock::at(library, lock)?.set());
}

#[unsafe(no_mangle)]
extern "C" fn fs_try_lock(call: Call, lock: *mut u8) -> bool {
    call.run_waiting(|library| Lock::at(library, lock)?.try_set())
}

#[unsafe(no_mangle)]
extern "C" fn fs_clear_lock(call: Call, lock: *mut u8) {
    call.run_waiting(|library| Lock::at(library, lock)?.clear());
}
