//! Queueing updates of mapped parts, and applying them through the targets' shortcuts.

use std::sync::OnceLock;

use farside_dsm::{Op, Scalar, Shortcut};

use super::queued::updates::{Update, Updates};

/// Enough to cover the wait for memory, and few enough to stay in the nearest cache.
const CAPACITY: usize = 64;

pub(super) struct UpdateQueue {
    pub(super) ring: Updates<CAPACITY>,
    /// Knows the type of an element. It is set before the first update is queued.
    apply_one: OnceLock<fn(&[Shortcut], Update)>,
}

impl UpdateQueue {
    pub(super) fn new() -> Self {
        Self { ring: Updates::new(), apply_one: OnceLock::new() }
    }

    /// Queues an update that the shortcut of `rank` lets through, if this thread may.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn push<T: Scalar>(
        &self,
        shortcuts: &[Shortcut],
        rank: usize,
        index: usize,
        op: Op,
        value: T,
    ) -> bool {
        if !self.ring.claim(|| _ = self.apply_one.set(apply_one::<T>)) {
            return false;
        }
        let mut operand = [0; 8];
        operand[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        let update = [(rank << 8 | op as usize) as u64, index as u64, u64::from_le_bytes(operand)];
        self.ring.push(update, |older| apply_one::<T>(shortcuts, older));
        true
    }

    /// Applies the queued updates, so that what follows comes after them.
    #[inline]
    pub(super) fn apply(&self, shortcuts: &[Shortcut]) {
        self.ring.drain(|update| _ = self.apply_one.get().map(|apply| apply(shortcuts, update)));
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn apply_one<T: Scalar>(shortcuts: &[Shortcut], [head, index, operand]: Update) {
    let (shortcut, index) = (&shortcuts[head as usize >> 8], index as usize);
    let value: T = bytemuck::pod_read_unaligned(&operand.to_le_bytes()[..size_of::<T>()]);
    // The shortcut stays open until the epoch closes, which applies the updates first.
    match Op::from_code(head as u8) {
        // The commonest gets code of its own.
        Some(Op::Sum) => _ = shortcut.update(index, Op::Sum, value),
        Some(op) => _ = shortcut.update(index, op, value),
        None => {}
    }
}
