//! The lock for a library that is not thread-safe. Its waiters give up if a call never returns.

use std::sync::{Condvar, Mutex};

use crate::unpoisoned;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Free,
    Taken,
    /// For good, so that no sequence of calls succeeds with one missing.
    Closed,
}

#[derive(Debug)]
struct Waiting {
    state: State,
    /// Counted, since waking costs a system call even if nobody waits.
    waiters: usize,
}

#[derive(Debug)]
pub(super) struct CallLock {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

impl CallLock {
    pub(super) const fn new() -> Self {
        Self {
            waiting: Mutex::new(Waiting { state: State::Free, waiters: 0 }),
            changed: Condvar::new(),
        }
    }

    /// Makes `call` while no other runs, or gives `None` once closed.
    pub(super) fn take<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        self.enter()?;
        let result = call();
        self.leave();
        Some(result)
    }

    fn enter(&self) -> Option<()> {
        let mut waiting = unpoisoned(self.waiting.lock());
        waiting.waiters += 1;
        waiting = unpoisoned(self.changed.wait_while(waiting, |it| it.state == State::Taken));
        waiting.waiters -= 1;
        (waiting.state != State::Closed).then(|| waiting.state = State::Taken)
    }

    fn leave(&self) {
        let mut waiting = unpoisoned(self.waiting.lock());
        if waiting.state == State::Taken {
            waiting.state = State::Free;
        }
        if waiting.waiters > 0 {
            self.changed.notify_one();
        }
    }

    pub(super) fn close(&self) {
        unpoisoned(self.waiting.lock()).state = State::Closed;
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn closing_frees_those_that_wait_behind_a_call_that_hangs() {
        let lock = CallLock::new();
        assert_eq!(lock.take(|| 1), Some(1));
        let behind = lock.take(|| {
            thread::scope(|scope| {
                let waiter = scope.spawn(|| lock.take(|| 2));
                lock.close();
                waiter.join().unwrap()
            })
        });
        assert_eq!((behind, lock.take(|| 3)), (Some(None), None));
    }
}
