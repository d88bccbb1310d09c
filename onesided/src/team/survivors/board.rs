//! The part of a team's segment where a member publishes for [`consensus`](super::consensus), and
//! where others revoke the team: they end its waits, so that it comes to shrink the team too.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use farside_dsm::{Broken, Op, Remote, Segment};
use farside_os::cpu::CACHE_LINE;

use super::{
    consensus::{List, Stage, Status},
    deadlock::Label,
};

// Words that different ranks write lie on different cache lines.
const REVOCATION: usize = 0;
pub(crate) const STAGE: usize = CACHE_LINE;
const LABEL: usize = CACHE_LINE + 8;
const DROPPED: usize = CACHE_LINE + 16;
const LISTS: usize = 2 * CACHE_LINE;

/// Beside the rank in a revocation: it is lost, and has not merely aborted a call.
const LOST: u32 = 1 << 31;

/// Numbers the times that one team is shrunk, from 1. It is the upper half of both words, so they
/// only grow and are never reset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round(pub(crate) u32);

impl Round {
    fn word(self, lower_half: u32) -> u64 {
        u64::from(self.0) << 32 | u64::from(lower_half)
    }

    pub(crate) fn encode(self, stage: Stage) -> u64 {
        match stage {
            Stage::Follows(leader) => self.word(leader as u32),
            Stage::Decided => self.word(u32::MAX - 1),
            Stage::Cancelled => self.word(u32::MAX),
        }
    }

    /// For a word that has reached this round.
    pub(crate) fn decode(self, word: u64) -> Stage {
        match word < self.encode(Stage::Decided) {
            true => Stage::Follows(word as u32 as usize),
            false if word == self.encode(Stage::Cancelled) => Stage::Cancelled,
            false => Stage::Decided,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Board {
    segment: Arc<Segment>,
    members: usize,
    /// The last round that this member entered. Seeing it late only fails a wait of another thread,
    /// which the revocation might have failed anyway.
    entered: AtomicU32,
    /// That of the team which this one was made from.
    parent: Option<Arc<Board>>,
    /// Used only on the job's board, by one waiting thread at a time.
    pub(crate) label: Mutex<Label>,
}

impl Board {
    pub(crate) fn footprint(members: usize) -> usize {
        LISTS + 2 * list_bytes(members)
    }

    /// Every member has the footprint, zeroed, at the start of its segment.
    pub(crate) fn new(segment: Arc<Segment>, members: usize, parent: Option<Arc<Self>>) -> Self {
        Self { segment, members, entered: AtomicU32::new(0), parent, label: Mutex::default() }
    }

    /// The failure because of which others wait to shrink this team or an ancestor.
    pub(crate) fn revocation(&self) -> Option<Broken> {
        self.revocation_in(Round(self.round().0 + 1)).or_else(|| self.parent.as_ref()?.revocation())
    }

    pub(crate) fn revocation_in(&self, round: Round) -> Option<Broken> {
        let word = self.word(REVOCATION).filter(|&word| word >= round.word(0))? as u32;
        let rank = (word & !LOST) as usize;
        Some(if word & LOST != 0 { Broken::Lost(rank) } else { Broken::Aborted(rank) })
    }

    pub(crate) fn revoke(&self, other: &Remote, round: Round, reason: Broken) {
        let reason = match reason {
            Broken::Lost(rank) => rank as u32 | LOST,
            Broken::Aborted(rank) | Broken::Mismatched(rank) => rank as u32,
        };
        // The other is gone if this fails, and the caller finds that out next.
        let _ = other.signal(REVOCATION, Op::Max, round.word(reason));
    }

    /// The last one that this member entered.
    pub(crate) fn round(&self) -> Round {
        Round(self.entered.load(Relaxed))
    }

    pub(crate) fn enter(&self) -> Round {
        Round(self.entered.fetch_add(1, Relaxed) + 1)
    }

    /// A team whose shrink was cancelled enters no further round, as others may never enter that one.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.word(STAGE) == Some(self.round().encode(Stage::Cancelled))
    }

    /// The job's board, and how many teams lie between.
    pub(crate) fn root(&self) -> (&Self, usize) {
        let ancestors = std::iter::successors(Some(self), |board| board.parent.as_deref());
        ancestors.zip(0..).last().unwrap_or((self, 0))
    }

    pub(crate) fn publish_label(&self, label: Label) -> farside_dsm::Result<()> {
        self.segment.signal(LABEL, Op::Replace, label.0)
    }

    pub(crate) fn read_label(&self, other: &Remote) -> farside_dsm::Result<Label> {
        other.fetch_op(LABEL, Op::Keep, 0).map(Label)
    }

    /// Says that this member has dropped the team, and so enters no further round.
    pub(crate) fn leave(&self) {
        // This member's own word is mapped and in its place.
        let _ = self.segment.signal(DROPPED, Op::Replace, 1);
    }

    pub(crate) fn has_left(&self, other: &Remote) -> farside_dsm::Result<bool> {
        other.fetch_op(DROPPED, Op::Keep, 0_u64).map(|word| word != 0)
    }

    pub(crate) fn announce(&self, round: Round, stage: Stage) -> farside_dsm::Result<()> {
        self.segment.signal(STAGE, Op::Replace, round.encode(stage))
    }

    /// A list is overwritten only in the next round, when all that live have done with it.
    pub(crate) fn publish(&self, list: List, statuses: &[Status]) -> farside_dsm::Result<()> {
        let mut bits = vec![0; list_bytes(self.members)];
        (0..self.members).for_each(|at| bits[at / 4] |= (statuses[at] as u8) << (at % 4 * 2));
        self.segment.put(self.list_offset(list), &bits)?;
        self.segment.flush()
    }

    pub(crate) fn read(&self, other: &Remote, list: List) -> farside_dsm::Result<Vec<Status>> {
        let mut bits = vec![0; list_bytes(self.members)];
        other.get(self.list_offset(list), &mut bits)?;
        let status = |at: usize| match bits[at / 4] >> (at % 4 * 2) & 3 {
            0 => Status::Present,
            1 => Status::Silent,
            _ => Status::Dead,
        };
        Ok((0..self.members).map(status).collect())
    }

    fn word(&self, offset: usize) -> Option<u64> {
        self.segment.wait(offset, |_| true, &[], None).ok()
    }

    fn list_offset(&self, list: List) -> usize {
        LISTS + list as usize * list_bytes(self.members)
    }
}

/// Two bits for each member.
fn list_bytes(members: usize) -> usize {
    members.div_ceil(4).next_multiple_of(CACHE_LINE)
}
