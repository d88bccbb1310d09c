//! Giving out the numbers of tasks and contexts.

use crate::{Error, Result, Tid, ids::MAX_LOCAL};

/// Counts up within a host's share of the numbers, so hosts need not agree on them, and a number
/// is reused as late as can be.
#[derive(Debug, Default)]
pub(super) struct Numbers {
    last: i32,
}

impl Numbers {
    pub(super) fn next(&mut self, host: Tid, is_taken: impl Fn(i32) -> bool) -> Result<i32> {
        let mut candidates = (0..MAX_LOCAL).map(|step| (self.last + step) % MAX_LOCAL + 1);
        self.last =
            candidates.find(|local| !is_taken(host.raw() | local)).ok_or(Error::OutOfRes)?;
        Ok(host.raw() | self.last)
    }
}

#[test]
fn numbers_wrap_around_and_skip_those_in_use() {
    let mut numbers = Numbers { last: MAX_LOCAL - 1 };
    let mut next = || numbers.next(Tid::FIRST_HOST, |number| number == 0x40001).unwrap();
    assert_eq!([next(), next()], [0x7ffff, 0x40002]);
    assert!(matches!(numbers.next(Tid::FIRST_HOST, |_| true), Err(Error::OutOfRes)));
}
