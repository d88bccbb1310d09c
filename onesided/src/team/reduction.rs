//! A reduction that is carried by one round of a barrier.
//!
//! Every root folds the roots' partial results in the same order, and hands the total down, so all
//! ranks get the same bits.

use farside_dsm::{Hop, Payload};
use farside_os::cpu::copy;

pub(super) struct Reduction<'a, F> {
    rank: usize,
    /// This rank's subtree, and in the end the total.
    value: &'a mut [u8],
    /// The roots below this one, folded, while `has_lower_roots`. They must come before `value`.
    lower_roots: &'a mut [u8],
    has_lower_roots: bool,
    fold: F,
}

impl<'a, F: Fn(&mut [u8], &[u8])> Reduction<'a, F> {
    #[inline]
    pub(super) fn new(rank: usize, value: &'a mut [u8], spare: &'a mut [u8], fold: F) -> Self {
        Self { rank, lower_roots: &mut spare[..value.len()], value, has_lower_roots: false, fold }
    }

    /// Leaves the total in the value.
    #[inline]
    pub(super) fn finish(&mut self) {
        if std::mem::take(&mut self.has_lower_roots) {
            (self.fold)(self.lower_roots, self.value);
            copy::slice(self.value, self.lower_roots);
        }
    }
}

impl<F: Fn(&mut [u8], &[u8])> Payload for Reduction<'_, F> {
    #[inline]
    fn load(&mut self, _: Hop, _: usize) -> &[u8] {
        self.finish();
        self.value
    }

    #[inline]
    fn unload(&mut self, hop: Hop, from: usize, bytes: &[u8]) -> bool {
        if bytes.len() != self.value.len() {
            return false;
        }
        match hop {
            Hop::Down => copy::slice(self.value, bytes),
            Hop::Across if from < self.rank && self.has_lower_roots => {
                (self.fold)(self.lower_roots, bytes);
            }
            Hop::Across if from < self.rank => {
                copy::slice(self.lower_roots, bytes);
                self.has_lower_roots = true;
            }
            Hop::Up | Hop::Across => {
                self.finish();
                (self.fold)(self.value, bytes);
            }
        }
        true
    }

    #[inline]
    fn room(&mut self, hop: Hop, from: usize, len: usize) -> Option<&mut [u8]> {
        match hop {
            _ if len != self.value.len() => None,
            Hop::Down => Some(self.value),
            Hop::Across if from < self.rank && !self.has_lower_roots => {
                self.has_lower_roots = true;
                Some(self.lower_roots)
            }
            Hop::Up | Hop::Across => None,
        }
    }
}
