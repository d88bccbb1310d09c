//! An importer reaches only the use of a slot that it has named, and the next use waits for it.

use std::rc::Rc;

use loom::cell::Cell;

use super::{exhaustively, spawn};
use crate::protocol::slot::Slot;

#[derive(Default)]
struct Pool {
    slot: Slot,
    bytes: Cell<u64>,
}

/// The name is also the length and the content.
fn export(pool: &Pool, name: u64) -> bool {
    let is_claimed = pool.slot.claim();
    if is_claimed {
        pool.bytes.set(name);
        pool.slot.list(name, name);
    }
    is_claimed
}

fn withdraw(pool: &Pool) {
    pool.slot.unlist();
    pool.slot.release();
}

#[test]
fn a_slot_is_used_again_only_after_its_importers() {
    for name in [1, 2] {
        exhaustively(move || {
            let pool = Rc::new(Pool::default());
            assert!(export(&pool, 1));
            let importer = spawn(&pool, move |pool| {
                if let Some(len) = pool.slot.join(name) {
                    assert_eq!((len, pool.bytes.replace(0)), (name, name));
                    pool.slot.release();
                }
            });
            withdraw(&pool);
            let is_reused = export(&pool, 2);
            importer.join().unwrap();
            if is_reused {
                withdraw(&pool);
            }
            assert!(export(&pool, 3), "a holder was left behind");
        });
    }
}
