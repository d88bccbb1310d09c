//! What one thread keeps back is made exactly once and in order, before any flush that knows of it
//! returns.

use std::rc::Rc;

use loom::cell::Cell;

use super::{exhaustively, spawn};
use crate::{
    queued::updates::Updates,
    shim::{AtomicU64, Ordering},
};

struct Queued {
    updates: Updates<2>,
    last_made: Cell<u64>,
}

impl Queued {
    fn new() -> Rc<Self> {
        Rc::new(Self { updates: Updates::new(), last_made: Cell::new(0) })
    }

    fn make(&self, update: [u64; 3]) {
        assert_eq!(update, [self.last_made.get() + 1; 3]);
        self.last_made.set(update[0]);
    }
}

#[test]
fn updates_are_made_once_and_in_order_whoever_drains() {
    exhaustively(|| {
        let queued = Queued::new();
        let other = spawn(&queued, |it| it.updates.drain(|update| it.make(update)));
        assert!(queued.updates.claim(|| ()));
        (1..=3).for_each(|nth| queued.updates.push([nth; 3], |update| queued.make(update)));
        queued.updates.drain(|update| queued.make(update));
        assert_eq!(queued.last_made.get(), 3);
        other.join().unwrap();
    });
}

#[test]
fn only_one_thread_may_queue() {
    exhaustively(|| {
        let claims = Rc::new((Updates::<2>::new(), AtomicU64::new(0)));
        let claim = |it: &(Updates<2>, AtomicU64)| {
            _ = it.1.fetch_add(it.0.claim(|| ()).into(), Ordering::Relaxed)
        };
        let other = spawn(&claims, move |it| claim(it));
        claim(&claims);
        other.join().unwrap();
        assert_eq!(claims.1.load(Ordering::Relaxed), 1);
    });
}
