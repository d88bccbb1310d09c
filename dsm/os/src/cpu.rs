//! The processor's caches.

/// The bytes in a cache line. Layouts that processes share are made of these.
pub const CACHE_LINE: usize = 64;
