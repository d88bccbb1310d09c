//! Spare chunk buffers, so that a busy stream does not allocate and an idle one holds little.
//!
//! Buffers that sit unused for a whole period go back to the allocator.

use std::time::{Duration, Instant};

const ALWAYS_KEPT: usize = 4;
const TRIM_PERIOD: Duration = Duration::from_millis(500);

pub(super) struct ChunkPool {
    buffer_capacity: usize,
    spare: Vec<Vec<u8>>,
    /// The fewest spares there have been in this period.
    unused: usize,
    trim_at: Option<Instant>,
}

impl ChunkPool {
    pub fn new(buffer_capacity: usize) -> Self {
        Self { buffer_capacity, spare: Vec::new(), unused: 0, trim_at: None }
    }

    #[inline]
    pub fn take(&mut self) -> Vec<u8> {
        let buffer = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(self.buffer_capacity));
        self.unused = self.unused.min(self.spare.len());
        buffer
    }

    #[inline]
    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() == self.buffer_capacity {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    #[inline]
    pub fn trim(&mut self, now: Instant) {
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

    pub fn deadline(&self) -> Option<Instant> {
        self.trim_at
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.buffer_capacity);
    }

    #[cfg(test)]
    pub fn spare_buffers(&self) -> usize {
        self.spare.len()
    }
}
