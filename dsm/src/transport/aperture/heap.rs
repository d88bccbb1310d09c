//! A node's share of the region: chunks that it claims as it needs them, cut into blocks of pages.

use std::{ops::Range, thread::sleep, time::Duration};

use super::{
    Refusal,
    region::PAGE,
    superblock::{CLAIM_WORDS, Slot},
    tenancy::Tenancy,
};
use crate::{
    protocol::claim::{Attempt, Board, Chunks, Claims},
    transport::interconnect::extents::Extents,
};

/// Looks at a full region, as other nodes may be withdrawing from a collision.
const SECOND_LOOKS: u32 = 8;

impl Board<CLAIM_WORDS> for Tenancy {
    fn post(&self, own: &Chunks<CLAIM_WORDS>) {
        self.confirm();
        self.superblock.set_claims(self.rank, own);
    }

    fn others(&self) -> Chunks<CLAIM_WORDS> {
        let has_claims = |slot: Slot| slot.has(Slot::HAS_CLAIMS);
        (0..self.superblock.slots)
            .filter(|&rank| rank != self.rank)
            .filter(|&rank| self.superblock.slot(self.job, rank).is_some_and(has_claims))
            .fold(Chunks::NONE, |all, rank| all.union(self.superblock.claims(rank)))
    }
}

/// Offsets count from the start of the region.
#[derive(Debug)]
pub(super) struct Heap {
    claims: Claims<CLAIM_WORDS>,
    start: usize,
    chunk: usize,
    /// In this node's chunks.
    unused: Extents,
}

impl Heap {
    pub(super) fn new(tenancy: &Tenancy) -> Self {
        let first = tenancy.superblock.chunk(tenancy.superblock.slots, 0);
        let (start, chunk) = (first.start, first.len());
        let len = tenancy.superblock.region.len() - start;
        Self { claims: Claims::new(len / chunk), start, chunk, unused: Extents::default() }
    }

    pub(super) fn take(&mut self, tenancy: &Tenancy, len: usize) -> Result<Range<usize>, Refusal> {
        let len = len.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX);
        if let Some(range) = self.unused.take(len) {
            return Ok(range);
        }
        let claimed = self.claim(tenancy, len)?;
        let range = claimed.start..claimed.start + len;
        let whole = self.unused.give_back(claimed);
        self.unused.take_out(whole, range.clone());
        Ok(range)
    }

    fn claim(&mut self, tenancy: &Tenancy, bytes: usize) -> Result<Range<usize>, Refusal> {
        let (mut tries, mut random) = (0, fastrand::Rng::with_seed(tenancy.rank as u64));
        loop {
            match self.claims.attempt(tenancy, bytes.div_ceil(self.chunk)) {
                Attempt::Won(chunks) => return Ok(self.bytes_of(chunks)),
                Attempt::Full { available, longest } if tries >= SECOND_LOOKS => {
                    let [available, longest] = [available, longest].map(|it| it * self.chunk);
                    let len = tenancy.superblock.region.len();
                    return Err(Refusal::Full { bytes, available, longest, len });
                }
                _ => tries += 1,
            }
            sleep(Duration::from_micros(random.u64(..32 << tries.min(10))));
        }
    }

    /// Chunks that this leaves empty go back to the other nodes.
    pub(super) fn give_back(&mut self, tenancy: &Tenancy, range: Range<usize>) {
        let range = self.unused.give_back(range);
        let empty =
            (range.start - self.start).div_ceil(self.chunk)..(range.end - self.start) / self.chunk;
        if !empty.is_empty() {
            self.unused.take_out(range, self.bytes_of(empty.clone()));
            self.claims.release(tenancy, empty);
        }
    }

    fn bytes_of(&self, chunks: Range<usize>) -> Range<usize> {
        self.start + chunks.start * self.chunk..self.start + chunks.end * self.chunk
    }
}
