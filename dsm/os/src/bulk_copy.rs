//! Long copies into and out of a ring that another core uses at the same time.
//!
//! The C library's copies wait for each line that the other core holds. Between cores that share no
//! cache, these move a long message in half the time. They are assembly, so a race with a peer gives
//! a mix of old and new bytes and nothing worse. On other processors than x86-64 they copy nothing.

#[cfg(target_arch = "x86_64")]
use std::arch::asm;

use crate::cpu::CACHE_LINE as LINE;

/// Copies whole lines from the start of `data`, past the caches, so that none need be taken from
/// the reader first. Returns how many bytes that was.
///
/// # Safety
/// `target` must be writable for as many bytes as `data` has.
pub unsafe fn write_through(target: *mut u8, data: &[u8]) -> usize {
    let len = data.len() / LINE * LINE;
    if !cfg!(target_arch = "x86_64") || len == 0 || !target.addr().is_multiple_of(LINE) {
        return 0;
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the loop covers `len` bytes of both, and the target is aligned. The fence orders these
    // stores before later ones, as all other code expects.
    unsafe {
        asm!(
            "2:",
            "movdqu {a}, [{source} + {at}]",
            "movdqu {b}, [{source} + {at} + 16]",
            "movdqu {c}, [{source} + {at} + 32]",
            "movdqu {d}, [{source} + {at} + 48]",
            "movntdq [{target} + {at}], {a}",
            "movntdq [{target} + {at} + 16], {b}",
            "movntdq [{target} + {at} + 32], {c}",
            "movntdq [{target} + {at} + 48], {d}",
            "add {at}, 64",
            "cmp {at}, {len}",
            "jb 2b",
            "sfence",
            source = in(reg) data.as_ptr(), target = in(reg) target, len = in(reg) len,
            at = inout(reg) 0_usize => _,
            a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
            options(nostack),
        );
    }
    len
}

/// Fills whole lines at the start of `out`, prefetching the source 2 KiB ahead. Returns how many
/// bytes that was.
///
/// # Safety
/// `source` must be readable for as many bytes as `out` has.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub unsafe fn read_ahead(source: *const u8, out: &mut [u8]) -> usize {
    let len = out.len() / LINE * LINE;
    if !cfg!(target_arch = "x86_64") || len == 0 {
        return 0;
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the loop covers `len` bytes of both, and a prefetch never faults. None goes beyond
    // the fragment, where the writer is at work.
    unsafe {
        asm!(
            "2:",
            "lea {next}, [{at} + {ahead}]",
            "cmp {next}, {len}",
            "cmovae {next}, {at}",
            "prefetcht0 [{source} + {next}]",
            "prefetchw [{target} + {next}]",
            "movdqu {a}, [{source} + {at}]",
            "movdqu {b}, [{source} + {at} + 16]",
            "movdqu {c}, [{source} + {at} + 32]",
            "movdqu {d}, [{source} + {at} + 48]",
            "movdqu [{target} + {at}], {a}",
            "movdqu [{target} + {at} + 16], {b}",
            "movdqu [{target} + {at} + 32], {c}",
            "movdqu [{target} + {at} + 48], {d}",
            "add {at}, 64",
            "cmp {at}, {len}",
            "jb 2b",
            source = in(reg) source, target = in(reg) out.as_mut_ptr(), len = in(reg) len,
            at = inout(reg) 0_usize => _, next = out(reg) _, ahead = const 2048,
            a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
            options(nostack),
        );
    }
    len
}
