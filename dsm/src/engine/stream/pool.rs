//! Spare buffers, so that a busy stream does not allocate and an idle one holds little.
//!
//! Buffers that sit unused for a whole period go back to the allocator.

use std::time::{Duration, Instant};

use super::earliest;
use super::record::Image;

const TRIM_PERIOD: Duration = Duration::from_millis(500);

pub(super) struct Buffers {
    chunk_capacity: usize,
    chunks: Pool<Vec<u8>, 4>,
    images: Pool<Image, 0>,
}

impl Buffers {
    pub fn new(chunk_capacity: usize) -> Self {
        Self { chunk_capacity, chunks: Pool::new(), images: Pool::new() }
    }

    #[inline]
    pub fn take(&mut self) -> Vec<u8> {
        self.chunks.take().unwrap_or_else(|| Vec::with_capacity(self.chunk_capacity))
    }

    #[inline]
    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() == self.chunk_capacity {
            buffer.clear();
            self.chunks.spare.push(buffer);
        }
    }

    pub fn take_image(&mut self) -> Image {
        self.images.take().unwrap_or_default()
    }

    pub fn give_image(&mut self, image: Image) {
        self.images.spare.push(image);
    }

    #[inline]
    pub fn trim(&mut self, now: Instant) {
        self.chunks.trim(now);
        self.images.trim(now);
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        earliest(self.chunks.trim_at, self.images.trim_at)
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.chunk_capacity);
    }

    #[cfg(test)]
    pub fn spare_bytes(&self) -> usize {
        self.chunks.spare.len() * self.chunk_capacity
            + self.images.spare.len() * super::MAX_BATCH_BYTES
    }
}

struct Pool<T, const ALWAYS_KEPT: usize> {
    spare: Vec<T>,
    /// The fewest spares there have been in this period.
    unused: usize,
    trim_at: Option<Instant>,
}

impl<T, const ALWAYS_KEPT: usize> Pool<T, ALWAYS_KEPT> {
    fn new() -> Self {
        Self { spare: Vec::new(), unused: 0, trim_at: None }
    }

    #[inline]
    fn take(&mut self) -> Option<T> {
        let buffer = self.spare.pop();
        self.unused = self.unused.min(self.spare.len());
        buffer
    }

    #[inline]
    fn trim(&mut self, now: Instant) {
        if self.trim_at.map_or(self.spare.len() > ALWAYS_KEPT, |trim_at| now >= trim_at) {
            self.begin_period(now);
        }
    }

    #[cold]
    fn begin_period(&mut self, now: Instant) {
        if self.trim_at.is_some() {
            self.spare.truncate((self.spare.len() - self.unused).max(ALWAYS_KEPT));
            self.spare.shrink_to(2 * self.spare.len());
        }
        self.unused = self.spare.len();
        self.trim_at = (self.spare.len() > ALWAYS_KEPT).then(|| now + TRIM_PERIOD);
    }
}
