//! Making a step that may fail on one rank fail on all, with that rank's reason.

use bytemuck::{Pod, Zeroable};
use farside_runtime::{Error, Result};

use super::{call::Tag, collective::Collective, fold};
use crate::element::Element;

const NOBODY: u64 = u64::MAX;
const REASON_BYTES: usize = 400;

/// Reduced over all ranks, it shows whether one has failed, and whether all have the same value.
///
/// Every field is reduced to its minimum. Pairs are a value and the rank that gave it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Vote {
    least: [u64; 2],
    /// The value is complemented.
    greatest: [u64; 2],
    refuser: u64,
}

impl Vote {
    pub(crate) fn new(rank: usize, value: u64, has_failed: bool) -> Self {
        let (rank, refuser) = (rank as u64, if has_failed { rank as u64 } else { NOBODY });
        Self { least: [value, rank], greatest: [!value, rank], refuser }
    }

    pub(crate) fn merge(self, other: Self) -> Self {
        let (least, greatest) = (self.least.min(other.least), self.greatest.min(other.greatest));
        Self { least, greatest, refuser: self.refuser.min(other.refuser) }
    }

    /// The lowest rank that has failed.
    pub(crate) fn refuser(self) -> Option<usize> {
        (self.refuser != NOBODY).then_some(self.refuser as usize)
    }

    /// If the values differ, the least and the greatest, each after its rank.
    pub(crate) fn mismatch(self) -> Option<[(usize, u64); 2]> {
        let ([least, low], [greatest, high]) = (self.least, self.greatest);
        (least != !greatest).then_some([(low as usize, least), (high as usize, !greatest)])
    }
}

impl Collective<'_> {
    /// Returns this rank's result or the same error on every rank. All must give the same `element`.
    pub(crate) fn agree<R>(&mut self, what: &str, element: usize, result: Result<R>) -> Result<R> {
        let rank = self.team.members.in_job(self.team.members.rank);
        let mut vote = Vote::new(rank, element as u64, result.is_err());
        let merge = |ours: &mut [u8], theirs: &[u8]| fold::elements(&Vote::merge, ours, theirs);
        self.reduce(Tag::Agreement, bytemuck::bytes_of_mut(&mut vote), merge)?;
        if let Some(refuser) = vote.refuser() {
            let own = result.err().filter(|_| refuser == rank);
            let reason = self.share(own.map(|error| format!("could not {what}: {error}")))?;
            return Err(Error::Refused { rank: refuser, reason });
        }
        if let Some([(other, least), (rank, greatest)]) = vote.mismatch() {
            let [theirs, its] = [least, greatest].map(|code| Element::from_code(code as usize));
            let subject = format!("the type of an element: {its}, but {theirs} on rank {other}");
            return Err(Error::Mismatch { rank, subject });
        }
        result
    }

    /// The call's first round. Returns whether every rank has a value, and all the same.
    pub(crate) fn all_have(&mut self, value: Option<u64>) -> Result<bool> {
        // The bits that are set on some rank, and those that are clear on some.
        let mut bits = value.map_or([u64::MAX; 2], |value| [value, !value]);
        self.reduce_bare(bytemuck::bytes_of_mut(&mut bits), fold::or)?;
        Ok(bits[0] & bits[1] == 0)
    }

    /// Gives every rank the text that one of them has.
    pub(super) fn share(&mut self, text: Option<String>) -> Result<String> {
        let mut reason = Reason::new(text);
        self.reduce(Tag::Agreement, &mut reason.0, fold::or).map(|()| reason.text())
    }
}

/// One rank's text, in a form that all others get by or-ing it with their empty ones.
pub(super) struct Reason(pub(super) Vec<u8>);

impl Reason {
    pub(super) fn new(text: Option<String>) -> Self {
        let mut bytes = text.unwrap_or_default().into_bytes();
        bytes.resize(REASON_BYTES, 0);
        Self(bytes)
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim_end_matches('\0').to_owned()
    }
}
