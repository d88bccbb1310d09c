//! Reassembles chunks that do not fit a datagram: the path has shrunk since they were written, or
//! is too narrow for the least capacity.
//!
//! A chunk is sent again whole, and cut at the same places while the path keeps its size, so the
//! fragments of different attempts add up.

use std::collections::BTreeMap;

use super::number::ChunkNumber;
use super::wire::{Fragment, MAX_DATAGRAM};

const MAX_INCOMPLETE: usize = 64;

#[derive(Default)]
pub(super) struct Fragments(BTreeMap<ChunkNumber, Incomplete>);

#[derive(Default)]
struct Incomplete {
    bytes: Vec<u8>,
    /// A bit for each fragment.
    missing: u128,
    fragment_len: usize,
}

impl Fragments {
    /// Gives the chunk, padded with zeros, if this completes it.
    #[cold]
    pub fn add(&mut self, chunk: ChunkNumber, fragment: Fragment, bytes: &[u8]) -> Option<Vec<u8>> {
        let (index, count) = (usize::from(fragment.index), usize::from(fragment.count));
        // All fragments of an attempt are padded to one length.
        let fragment_len = bytes.len();
        if fragment_len == 0 || (count - 1) * fragment_len > MAX_DATAGRAM {
            return None;
        }
        let incomplete = self.0.entry(chunk).or_default();
        if incomplete.fragment_len != fragment_len {
            let (bytes, missing) = (vec![0; count * fragment_len], (1 << count) - 1);
            *incomplete = Incomplete { bytes, missing, fragment_len };
        }
        incomplete.bytes.chunks_mut(fragment_len).nth(index)?.copy_from_slice(bytes);
        incomplete.missing &= !(1 << index);
        if incomplete.missing == 0 {
            return self.0.remove(&chunk).map(|complete| complete.bytes);
        }
        // The earliest chunks hold up the rest, so they are the ones to keep.
        if self.0.len() > MAX_INCOMPLETE {
            self.0.pop_last();
        }
        None
    }

    #[inline]
    pub fn forget_before(&mut self, next_chunk: ChunkNumber) {
        if !self.0.is_empty() {
            self.0.retain(|&chunk, _| chunk >= next_chunk);
        }
    }
}
