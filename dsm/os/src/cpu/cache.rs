//! Moving cache lines to and from memory that other hosts share without coherence.
//!
//! On AArch64 these reach the point of coherency. Whether other hosts see that is up to the platform.
#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused))]

use std::{arch::asm, sync::LazyLock};

use super::CACHE_LINE;

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "newer compilers know that this is safe")]
// SAFETY: every x86-64 processor has CPUID.
static HAS_CLFLUSHOPT_AND_CLWB: LazyLock<[bool; 2]> = LazyLock::new(|| unsafe {
    use std::arch::x86_64::__cpuid_count;
    let features = if __cpuid_count(0, 0).eax >= 7 { __cpuid_count(7, 0).ebx } else { 0 };
    [23, 24].map(|bit| features >> bit & 1 != 0)
});

/// The shortest cache line, and the most that one write-back may overwrite.
#[cfg(target_arch = "aarch64")]
static SIZES: LazyLock<[usize; 2]> = LazyLock::new(|| {
    let cache_type: usize;
    // SAFETY: Linux lets programs read this register.
    unsafe { asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack)) };
    [16, 24].map(|field| 4 << (cache_type >> field & 15))
});

/// Says why the other functions do not work on this processor, if so.
pub fn check_support() -> Result<(), &'static str> {
    // A processor that gives no size for its write-backs reads as 4.
    #[cfg(target_arch = "aarch64")]
    if !(8..=CACHE_LINE).contains(&SIZES[1]) {
        return Err(
            "this processor may write back more than 64 bytes at once; use another transport",
        );
    }
    cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
        .then_some(())
        .ok_or("farside can flush caches only on x86-64 and AArch64; use another transport")
}

/// Runs an instruction on each line of that size that holds some of the `len` bytes at `start`.
macro_rules! each_line {
    ($instruction:literal, $start:ident, $len:ident, $size:expr) => {{
        let before = $start.addr() % $size;
        for at in (0..if $len == 0 { 0 } else { before + $len }).step_by($size) {
            let line = $start.wrapping_sub(before).wrapping_add(at);
            asm!($instruction, in(reg) line, options(nostack, preserves_flags));
        }
    }};
}

/// Unlike Rust's fences, it orders cache maintenance and streaming stores against loads.
#[inline]
fn barrier() {
    // SAFETY: it only orders accesses.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mfence", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("dsb sy", options(nostack, preserves_flags));
    }
}

/// Writes back the lines that are changed, and drops them all.
///
/// # Safety
/// The bytes must be mapped.
#[inline]
pub unsafe fn invalidate(start: *const u8, len: usize) {
    barrier();
    // SAFETY: the lines are mapped, the processor has each instruction that is used, and none
    // changes what this host has stored.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match HAS_CLFLUSHOPT_AND_CLWB[0] {
            true => each_line!("clflushopt [{}]", start, len, CACHE_LINE),
            false => each_line!("clflush [{}]", start, len, CACHE_LINE),
        }
        #[cfg(target_arch = "aarch64")]
        each_line!("dc civac, {}", start, len, SIZES[0]);
    }
    barrier();
}

/// Writes back the lines that are changed.
///
/// # Safety
/// The bytes must be mapped.
#[inline]
pub unsafe fn write_back(start: *const u8, len: usize) {
    // SAFETY: as in `invalidate`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match HAS_CLFLUSHOPT_AND_CLWB[1] {
            true => each_line!("clwb [{}]", start, len, CACHE_LINE),
            false => return invalidate(start, len),
        }
        #[cfg(target_arch = "aarch64")]
        each_line!("dc cvac, {}", start, len, SIZES[0]);
    }
    barrier();
}

/// Stores whole lines to memory, ahead of every later access.
///
/// # Safety
/// `target` must start a line, and be writable for `data`, which must be whole lines.
#[inline]
pub unsafe fn stream(target: *mut u8, data: &[u8]) {
    // SAFETY: each line is aligned and among those bytes.
    unsafe {
        // Stores go through the cache there, and a line that is evicted half-way must not bring
        // back what it held long ago.
        #[cfg(not(target_arch = "x86_64"))]
        invalidate(target, data.len());
        for at in (0..data.len()).step_by(CACHE_LINE) {
            super::device::store_line(target.add(at), data.as_ptr().add(at));
        }
        if cfg!(target_arch = "x86_64") { barrier() } else { write_back(target, data.len()) }
    }
}
