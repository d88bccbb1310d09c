//! Vector arithmetic on bytes that others may be writing. As in [`copy`](super::copy), assembly
//! loads and stores them.

/// Has `combine` change the words of each whole line from `target` on, given the operands at the
/// same place, if the processor has wide vectors. Returns how many bytes that was, which may be 0.
///
/// # Safety
/// `target` must be readable and writable for `operands.len()` bytes.
#[cfg_attr(not(debug_assertions), inline(always))]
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
    use std::{
        arch::{asm, x86_64::__m256i},
        mem::transmute,
    };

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
