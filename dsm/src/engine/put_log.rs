//! Copies of puts that may have to go as requests after all.

use std::ops::Range;

#[derive(Debug, Default)]
pub(super) struct PutLog {
    entries: Vec<(usize, Range<usize>)>,
    bytes: Vec<u8>,
}

impl PutLog {
    /// The offset and data of each, oldest first.
    pub(super) fn puts(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.entries.iter().map(|(offset, bytes)| (*offset, &self.bytes[bytes.clone()]))
    }

    /// In bytes, counting its entries.
    pub(super) fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..])
    }

    pub(super) fn push(&mut self, offset: usize, data: &[u8]) {
        self.entries.push((offset, self.bytes.len()..self.bytes.len() + data.len()));
        self.bytes.extend_from_slice(data);
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.bytes.clear();
    }
}
