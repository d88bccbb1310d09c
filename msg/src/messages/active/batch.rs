//! The records that wait for one rank. One thread adds to them without a lock, and another may
//! take them meanwhile.
//!
//! The writer's `Release` store of the length pairs with the reader's `Acquire` load, so the reader
//! sees whole records. Words are written again only after [`Writer::open`], which needs both ends.

use std::sync::Arc;

use crate::shim::{AtomicU32, AtomicUsize, Ordering};

#[derive(Debug)]
pub(crate) struct Writer {
    words: Arc<[AtomicU32]>,
    published: Arc<AtomicUsize>,
    len: usize,
    /// 0 while it is closed.
    limit: usize,
}

#[derive(Debug)]
pub(crate) struct Reader {
    words: Arc<[AtomicU32]>,
    published: Arc<AtomicUsize>,
    taken: usize,
}

/// The ends of a closed batch with room for so many words.
pub(crate) fn pair(capacity: usize) -> (Writer, Reader) {
    let words: Arc<[_]> = (0..capacity).map(|_| AtomicU32::new(0)).collect();
    let published = Arc::new(AtomicUsize::new(0));
    let reader = Reader { words: words.clone(), published: published.clone(), taken: 0 };
    (Writer { words, published, len: 0, limit: 0 }, reader)
}

impl Writer {
    /// Adds a record, and returns false if there is no room.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn push(&mut self, header: u32, bytes: &[u8]) -> bool {
        let (whole, rest) = bytes.as_chunks();
        let end = self.len + 1 + bytes.len().div_ceil(4);
        if end > self.limit {
            return false;
        }
        let record = &self.words[self.len..end];
        record[0].store(header, Ordering::Relaxed);
        for (word, bytes) in record[1..].iter().zip(whole) {
            word.store(u32::from_ne_bytes(*bytes), Ordering::Relaxed);
        }
        if !rest.is_empty() {
            let last = rest.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
            record[1 + whole.len()].store(u32::from_le(last), Ordering::Relaxed);
        }
        self.len = end;
        self.published.store(end, Ordering::Release);
        true
    }

    pub(crate) fn is_open(&self) -> bool {
        self.limit > 0
    }

    /// Starts again with all the room. Records that were not taken are dropped.
    pub(crate) fn open(&mut self, reader: &mut Reader) {
        (self.len, self.limit, reader.taken) = (0, self.words.len(), 0);
        self.published.store(0, Ordering::Relaxed);
    }

    pub(crate) fn close(&mut self) {
        self.limit = 0;
    }
}

impl Reader {
    pub(crate) fn is_empty(&self) -> bool {
        self.published.load(Ordering::Relaxed) == self.taken
    }

    /// Puts the records that have not been taken yet in `out`, in place of what it holds.
    pub(crate) fn take(&mut self, out: &mut Vec<u8>) {
        let end = self.published.load(Ordering::Acquire);
        let words = &self.words[std::mem::replace(&mut self.taken, end)..end];
        out.resize(4 * words.len(), 0);
        for (bytes, word) in out.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.load(Ordering::Relaxed).to_ne_bytes();
        }
    }
}
