//! Moving cache lines to and from memory that other hosts share without coherence.

pub use arch::{check_support, invalidate, stream, write_back};

use super::CACHE_LINE as LINE;

/// The first byte of each line that holds some of the `len` at `start`.
#[inline]
fn covering(start: *const u8, len: usize, line: usize) -> impl Iterator<Item = *const u8> {
    let before = start.addr() % line;
    let reach = if len == 0 { 0 } else { before + len };
    (0..reach).step_by(line).map(move |at| start.wrapping_sub(before).wrapping_add(at))
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::{
        arch::{asm, x86_64::__cpuid_count},
        sync::LazyLock,
    };

    use super::{LINE, covering};

    const CLFLUSHOPT: u32 = 1 << 23;
    const CLWB: u32 = 1 << 24;

    #[allow(unused_unsafe, reason = "newer compilers know that this is safe")]
    // SAFETY: every x86-64 processor has CPUID.
    static FEATURES: LazyLock<u32> = LazyLock::new(|| unsafe {
        if __cpuid_count(0, 0).eax >= 7 { __cpuid_count(7, 0).ebx } else { 0 }
    });

    /// Says why the other functions cannot be used on this processor, if so.
    pub fn check_support() -> Result<(), &'static str> {
        Ok(())
    }

    /// Writes back the lines that are changed, and drops them all.
    ///
    /// # Safety
    /// The bytes must be mapped.
    #[inline]
    pub unsafe fn invalidate(start: *const u8, len: usize) {
        let is_optimised = *FEATURES & CLFLUSHOPT != 0;
        // SAFETY: the lines are mapped, the processor has each instruction that is used, and none
        // changes what this host has stored. Only `mfence` orders a flush against loads.
        unsafe {
            asm!("mfence", options(nostack, preserves_flags));
            for line in covering(start, len, LINE) {
                if is_optimised {
                    asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags));
                } else {
                    asm!("clflush [{}]", in(reg) line, options(nostack, preserves_flags));
                }
            }
            asm!("mfence", options(nostack, preserves_flags));
        }
    }

    /// Writes back the lines that are changed.
    ///
    /// # Safety
    /// The bytes must be mapped.
    #[inline]
    pub unsafe fn write_back(start: *const u8, len: usize) {
        // SAFETY: as in `invalidate`.
        unsafe {
            if *FEATURES & CLWB == 0 {
                return invalidate(start, len);
            }
            for line in covering(start, len, LINE) {
                asm!("clwb [{}]", in(reg) line, options(nostack, preserves_flags));
            }
            asm!("mfence", options(nostack, preserves_flags));
        }
    }

    /// Stores whole lines past the cache, ahead of every later access.
    ///
    /// # Safety
    /// `target` must start a line, and be writable for `data`, which must be whole lines.
    #[inline]
    pub unsafe fn stream(target: *mut u8, data: &[u8]) {
        // SAFETY: each step moves 16 of those bytes, to an address that is a multiple of 16.
        unsafe {
            for at in (0..data.len()).step_by(LINE) {
                asm!(
                    "movups {a}, [{source}]",
                    "movups {b}, [{source} + 16]",
                    "movups {c}, [{source} + 32]",
                    "movups {d}, [{source} + 48]",
                    "movntps [{target}], {a}",
                    "movntps [{target} + 16], {b}",
                    "movntps [{target} + 32], {c}",
                    "movntps [{target} + 48], {d}",
                    source = in(reg) data.as_ptr().add(at), target = in(reg) target.add(at),
                    a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
                    options(nostack, preserves_flags),
                );
            }
            asm!("mfence", options(nostack, preserves_flags));
        }
    }
}

/// These reach the point of coherency. Whether other hosts see that is up to the platform.
#[cfg(target_arch = "aarch64")]
mod arch {
    use std::{
        arch::asm,
        sync::{
            LazyLock,
            atomic::{AtomicU64, Ordering},
        },
    };

    use super::{LINE, covering};

    /// The shortest cache line, and the most that one write-back may overwrite.
    static SIZES: LazyLock<[usize; 2]> = LazyLock::new(|| {
        let cache_type: usize;
        // SAFETY: Linux lets programs read this register.
        unsafe { asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack)) };
        [16, 24].map(|field| 4 << (cache_type >> field & 15))
    });

    /// Says why the other functions cannot be used on this processor, if so.
    pub fn check_support() -> Result<(), &'static str> {
        // A processor that gives no size for its write-backs reads as 4.
        if (8..=LINE).contains(&SIZES[1]) {
            return Ok(());
        }
        Err("this processor may write back more than 64 bytes at once; use another transport")
    }

    /// Writes back the lines that are changed, and drops them all.
    ///
    /// # Safety
    /// The bytes must be mapped.
    #[inline]
    pub unsafe fn invalidate(start: *const u8, len: usize) {
        // SAFETY: the lines are mapped, and nothing that this host has stored changes.
        unsafe {
            asm!("dsb sy", options(nostack, preserves_flags));
            for line in covering(start, len, SIZES[0]) {
                asm!("dc civac, {}", in(reg) line, options(nostack, preserves_flags));
            }
            asm!("dsb sy", options(nostack, preserves_flags));
        }
    }

    /// Writes back the lines that are changed.
    ///
    /// # Safety
    /// The bytes must be mapped.
    #[inline]
    pub unsafe fn write_back(start: *const u8, len: usize) {
        // SAFETY: as in `invalidate`.
        unsafe {
            for line in covering(start, len, SIZES[0]) {
                asm!("dc cvac, {}", in(reg) line, options(nostack, preserves_flags));
            }
            asm!("dsb sy", options(nostack, preserves_flags));
        }
    }

    /// Stores whole lines and writes them back, ahead of every later access.
    ///
    /// # Safety
    /// `target` must start a line, and be writable for `data`, which must be whole lines.
    #[inline]
    pub unsafe fn stream(target: *mut u8, data: &[u8]) {
        // SAFETY: each word is aligned and among those bytes.
        unsafe {
            // Or a line that is evicted half-way would bring back what it held long ago.
            invalidate(target, data.len());
            for (nth, word) in data.as_chunks().0.iter().enumerate() {
                AtomicU64::from_ptr(target.cast::<u64>().add(nth))
                    .store(u64::from_ne_bytes(*word), Ordering::Relaxed);
            }
            write_back(target, data.len());
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
#[allow(missing_docs, clippy::missing_safety_doc, reason = "they are never called")]
mod arch {
    pub use invalidate as write_back;

    /// Says why the other functions cannot be used on this processor, if so.
    pub fn check_support() -> Result<(), &'static str> {
        Err("farside can flush caches only on x86-64 and AArch64; use another transport")
    }

    #[inline]
    pub unsafe fn invalidate(_: *const u8, _: usize) {
        unreachable!("no region opens on this processor")
    }

    #[inline]
    pub unsafe fn stream(_: *mut u8, _: &[u8]) {
        unreachable!("no region opens on this processor")
    }
}
