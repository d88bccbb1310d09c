//! OpenSHMEM's look-up of an address finds its own range, whatever happens to the others.

use std::{collections::BTreeMap, ptr, rc::Rc};

use super::{exhaustively, spawn};
use crate::{
    ranges::Table,
    shim::{AtomicPtr, AtomicU64, Mutex, Ordering::Relaxed},
};

/// All addresses share its one hint.
type Names = Table<AtomicU64, 1>;

const KEPT: u64 = 1;

fn add(table: &Names, start: usize, len: usize, name: u64) {
    table.add(start..start + len, || AtomicU64::new(0), |it| it.store(name, Relaxed));
}

fn find(table: &Names, address: usize) -> Option<(u64, usize)> {
    table.locate(address, 1).map(|(entry, offset)| (entry.value.load(Relaxed), offset))
}

/// The hint names a removed range, which lay over the one that is kept.
fn with_stale_hint() -> Rc<Names> {
    // SAFETY: the hint is null.
    let table =
        unsafe { Names::new([AtomicPtr::new(ptr::null_mut())], Mutex::new(BTreeMap::new())) };
    add(&table, 100, 20, 2);
    assert_eq!(find(&table, 115), Some((2, 15)));
    table.remove(100);
    add(&table, 110, 10, KEPT);
    Rc::new(table)
}

#[test]
fn a_stale_hint_never_matches_while_ranges_come_and_go() {
    for (start, len) in [(100, 10), (200, 50), (50, 20)] {
        exhaustively(move || {
            let table = with_stale_hint();
            let reader = spawn(&table, |table| {
                assert_eq!(find(table, 115), Some((KEPT, 5)));
                assert_eq!(find(table, 120), None);
            });
            add(&table, start, len, 3);
            assert_eq!(find(&table, start + 1), Some((3, 1)));
            table.remove(start);
            assert_eq!(find(&table, start + 1), None);
            reader.join().unwrap();
        });
    }
}
