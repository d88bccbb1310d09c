//! Copies to and from bytes that others may be writing.
//!
//! Rust's own copies assume that nobody does. These are assembly, ours or the C library's, which
//! the compiler cannot see into: a race gives a mix of old and new bytes and nothing worse.

use std::{hint::black_box, ops::RangeInclusive};

#[cfg(target_arch = "x86_64")]
use std::arch::asm;

/// Copies `len` bytes. When `len` is a constant, this inlines to the one arm that applies.
///
/// # Safety
/// `source` must be readable and `target` writable for `len` bytes.
#[inline(always)]
pub unsafe fn transfer(target: *mut u8, source: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    macro_rules! through_register {
        ($class:ident, $load:literal, $store:literal) => {
            asm!($load, $store, value = out($class) _, source = in(reg) source,
                 target = in(reg) target, options(nostack, preserves_flags))
        };
    }
    // SAFETY: each arm reads `len` bytes at `source` and writes `len` at `target`, at any
    // alignment. The ranges may overlap, as they do when a node copies within its own segment.
    unsafe {
        match len {
            #[cfg(target_arch = "x86_64")]
            4 => through_register!(reg, "mov {value:e}, [{source}]", "mov [{target}], {value:e}"),
            #[cfg(target_arch = "x86_64")]
            8 => through_register!(reg, "mov {value}, [{source}]", "mov [{target}], {value}"),
            #[cfg(target_arch = "x86_64")]
            16 => through_register!(
                xmm_reg,
                "movups {value}, [{source}]",
                "movups [{target}], {value}"
            ),
            _ => opaque_move(target, source, len),
        }
    }
}

/// Stores a word four times over, so that a run of these keeps fewer lines in the store queue.
///
/// # Safety
/// `target` must be writable for 8 bytes.
#[inline(always)]
pub unsafe fn store_slowly(target: *mut u8, word: u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise.
    unsafe {
        asm!(".rept 4", "mov [{target}], {word}", ".endr", target = in(reg) target,
             word = in(reg) word, options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller's promise, and the source is a local.
    unsafe {
        transfer(target, (&raw const word).cast(), 8);
    }
}

/// Has `combine` change the words of each whole line from `target` on, given the operands at the
/// same place, if the processor has wide vectors. Returns how many bytes that was, which may be 0.
///
/// # Safety
/// `target` must be readable and writable for `operands.len()` bytes.
#[inline(always)]
pub unsafe fn combine_lines(
    target: *mut u8,
    operands: &[u8],
    combine: impl Fn(&mut [u64; 8], &[u8; 64]),
) -> usize {
    #[cfg(target_arch = "x86_64")]
    if operands.len() >= 64 && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2, and the caller's promise.
        return unsafe { combine_with_avx2(target, operands, combine) };
    }
    let _ = (target, operands, combine);
    0
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn combine_with_avx2(
    target: *mut u8,
    operands: &[u8],
    combine: impl Fn(&mut [u64; 8], &[u8; 64]),
) -> usize {
    use std::{arch::x86_64::__m256i, mem::transmute};

    let (lines, _) = operands.as_chunks();
    for (nth, operands) in lines.iter().enumerate() {
        let (low, high): (__m256i, __m256i);
        // SAFETY: these 64 bytes of the target are valid, and any bits are valid in both types.
        unsafe {
            let line = target.add(64 * nth);
            asm!(
                "vmovdqu {low}, [{line}]", "vmovdqu {high}, [{line} + 32]",
                line = in(reg) line, low = out(ymm_reg) low, high = out(ymm_reg) high,
                options(nostack, readonly, preserves_flags),
            );
            let mut values = transmute::<[__m256i; 2], [u64; 8]>([low, high]);
            combine(&mut values, operands);
            let [low, high] = transmute::<[u64; 8], [__m256i; 2]>(values);
            asm!(
                "vmovdqu [{line}], {low}", "vmovdqu [{line} + 32], {high}",
                line = in(reg) line, low = in(ymm_reg) low, high = in(ymm_reg) high,
                options(nostack, preserves_flags),
            );
        }
    }
    64 * lines.len()
}

/// glibc copies more than the second-level cache holds by a loop that is a fifth slower than its way
/// with shorter runs, as long as the data stays in the last cache. Past that it streams.
const BEST_IN_PIECES: RangeInclusive<usize> = 4 * PIECE..=16 << 20;
const PIECE: usize = 128 << 10;

unsafe fn opaque_move(target: *mut u8, source: *const u8, len: usize) {
    // Through a pointer that the compiler cannot trace, or it would treat this as its own copy.
    let memmove = black_box(libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
    if !BEST_IN_PIECES.contains(&len) || target.addr().abs_diff(source.addr()) < len {
        // SAFETY: the ranges are valid.
        unsafe { memmove(target.cast(), source.cast(), len) };
        return;
    }
    for at in (0..len).step_by(PIECE) {
        // SAFETY: each piece lies in those ranges.
        unsafe { memmove(target.add(at).cast(), source.add(at).cast(), PIECE.min(len - at)) };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_copy_may_overlap() {
        const LEN: usize = 1 << 20;
        let before: Vec<u8> = (0..LEN + 7).map(|at| (at % 251) as u8).collect();
        let mut bytes = before.clone();
        let start = bytes.as_mut_ptr();
        // SAFETY: both ranges lie in `bytes`.
        unsafe { super::transfer(start.add(7), start, LEN) };
        assert!(bytes[7..] == before[..LEN]);
    }

    #[test]
    fn every_length_and_alignment_copies_exactly_its_bytes() {
        let source: Vec<u8> = (0..5 << 20).map(|at: u32| (at % 251) as u8 + 1).collect();
        let large = [(1 << 20) + 77, (4 << 20) + 1];
        for len in (0..40).chain(large) {
            for shift in [0, 1, 31, 63] {
                let mut target = vec![0; len + 128];
                // SAFETY: both have `len` bytes from there on.
                unsafe { super::transfer(target[shift..].as_mut_ptr(), source[3..].as_ptr(), len) };
                assert!(target[shift..][..len] == source[3..][..len], "{len} bytes at {shift}");
                assert!(
                    target[..shift].iter().chain(&target[shift + len..]).all(|&byte| byte == 0)
                );
            }
        }
    }
}
