//! The staged puts that are piggybacked on a fence's barrier.
//!
//! The target of such a put may have sent its own message already, so it cannot answer. Instead a
//! rank with a private range names it in every message. Both ends of an edge then find any
//! violation by themselves, in the one round.

use std::ops::Range;

use farside_dsm::{Batch, Hop, Payload, Segment};

use super::{offsets::PRIVATE, targets::Targets};

/// The puts that this rank has for a neighbour.
#[inline(always)]
fn staged(targets: &mut Targets, rank: usize) -> &[u8] {
    targets.get_mut(rank).map_or(&[], |target| target.staged_mut().as_bytes())
}

/// A put that was dropped for touching a private range.
pub(super) enum Violation {
    Ours { target: usize, bytes: Range<usize> },
    Theirs { origin: usize },
}

pub(super) struct Piggyback<'a> {
    targets: &'a mut Targets,
    own: &'a Segment,
    /// In bytes.
    private: Range<usize>,
    message: Vec<u8>,
    /// This rank's own comes first.
    violation: Option<Violation>,
}

impl<'a> Piggyback<'a> {
    #[inline(always)]
    pub(super) fn new(targets: &'a mut Targets, own: &'a Segment, private: Range<usize>) -> Self {
        Self { targets, own, private, message: Vec::new(), violation: None }
    }

    #[inline(always)]
    pub(super) fn into_violation(self) -> Option<Violation> {
        self.violation
    }

    /// The range leads the puts, as a put to [`PRIVATE`], which no real one can be.
    fn load_with_range(&mut self, to: usize) -> &[u8] {
        let (range, space) = ([self.private.start as u64, self.private.end as u64], &mut [0; 20]);
        self.message.clear();
        self.message
            .extend(Batch::of_one(PRIVATE, bytemuck::bytes_of(&range), space).unwrap_or(&[]));
        self.message.extend(staged(self.targets, to));
        &self.message
    }

    fn check_ours(&mut self, target: usize, range: &[u8; 16]) {
        let [start, end] = bytemuck::pod_read_unaligned::<[u64; 2]>(range).map(|it| it as usize);
        if Batch::touches(staged(self.targets, target), start..end) {
            self.violation = Some(Violation::Ours { target, bytes: start..end });
        }
    }

    #[cold]
    fn apply_valid(&mut self, origin: usize, puts: &[u8]) -> bool {
        self.violation.get_or_insert(Violation::Theirs { origin });
        self.own.apply(Batch::avoiding(puts, self.private.clone()).as_bytes()).is_ok()
    }
}

impl Payload for Piggyback<'_> {
    #[inline(always)]
    fn load(&mut self, _: Hop, to: usize) -> &[u8] {
        if self.private.is_empty() { staged(self.targets, to) } else { self.load_with_range(to) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn unload(&mut self, _: Hop, from: usize, mut puts: &[u8]) -> bool {
        if let Some((range, rest)) = Batch::strip_put(puts, PRIVATE) {
            self.check_ours(from, range);
            puts = rest;
        }
        if Batch::touches(puts, self.private.clone()) {
            return self.apply_valid(from, puts);
        }
        self.own.apply(puts).is_ok()
    }
}
