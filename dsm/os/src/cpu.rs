//! The processor's caches, and the instructions that Rust does not offer.

pub mod cache;
pub mod copy;
pub mod device;
pub mod lanes;

/// The bytes in a cache line. Layouts that processes share are made of these.
pub const CACHE_LINE: usize = 64;

/// Whether the processor has the instructions that make AES-GCM and AEGIS fast, and free of
/// timing leaks.
pub fn has_aes() -> bool {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    return is_x86_feature_detected!("aes")
        && is_x86_feature_detected!("pclmulqdq")
        && is_x86_feature_detected!("avx");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
    false
}

/// Starts to fetch the line at `address`, in a state that this core may write.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn prefetch_to_write(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and processors that lack this one ignore it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags));
    }
    let _ = address;
}

/// Starts to fetch the line at `address`, to be read.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn prefetch_to_read(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags));
    }
    let _ = address;
}
