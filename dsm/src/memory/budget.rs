//! Refusing a segment that would exhaust memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use farside_os::memory::free;

use crate::Error;

/// Left free for everything else.
const RESERVE: u64 = 64 << 20;
/// The same beside a small segment, so that a job can still start and shrink when memory is short.
const SMALL_RESERVE: u64 = 16 << 20;
/// Reading the limits costs more than making a segment below this size.
const SMALL: u64 = 1 << 20;
/// So many processes may each spend their [`CREDIT`] at once without exceeding a limit.
const SHARERS: u64 = 256;

/// The bytes that small segments may take before the limits are read again. It guards no data.
static CREDIT: AtomicU64 = AtomicU64::new(SMALL);

/// The bytes that both the host and this process's control groups have free, less a reserve of 64
/// MiB. It reads several files.
pub fn available_memory() -> u64 {
    free().saturating_sub(RESERVE)
}

/// Whether there is room for the `missing` bytes of a segment of `len`, which the caller then takes.
pub(super) fn admits(len: u64, missing: u64) -> bool {
    if len >= SMALL {
        CREDIT.store(0, Relaxed);
        return missing <= available_memory();
    }
    if CREDIT.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(missing)).is_ok() {
        return true;
    }
    let left = free().saturating_sub(SMALL_RESERVE).checked_sub(missing);
    CREDIT.store(left.map_or(0, |left| SMALL.min(left / SHARERS)), Relaxed);
    left.is_some()
}

pub(super) fn refusal(bytes: usize) -> Error {
    Error::OutOfMemory { bytes: bytes as u128, available: available_memory() }
}
