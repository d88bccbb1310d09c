//! The kinds of epoch, and the elements that an access names.

use std::ops::Range;

use farside_dsm::{Layout, LockMode};
use farside_runtime::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EpochKind {
    Fence,
    Start,
    Lock(usize, LockMode),
    LockAll,
    ReadOnly,
    /// Covers all ranks and takes no lock. Only for a window on which no rank can make a guard.
    Unlocked,
}

impl EpochKind {
    /// How it locks each part that it uses, if it does.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn lock_mode(self) -> Option<LockMode> {
        match self {
            Self::Lock(_, mode) => Some(mode),
            Self::LockAll => Some(LockMode::SharedFirst),
            Self::ReadOnly => Some(LockMode::ReadOnlyFirst),
            Self::Fence | Self::Start | Self::Unlocked => None,
        }
    }

    /// Whether the targets take part, and so wait for this epoch to close.
    #[inline(always)]
    pub(super) fn is_active(self) -> bool {
        matches!(self, Self::Fence | Self::Start)
    }

    /// The rank, if the epoch is a lock on one. Other contexts may have others locked.
    pub(super) fn only_rank(self) -> Option<usize> {
        if let Self::Lock(rank, _) = self { Some(rank) } else { None }
    }
}

/// The elements of `layout`, counted from `index`, in the part of `rank`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access<'a> {
    pub(super) rank: usize,
    pub(super) index: usize,
    pub(super) layout: &'a Layout,
}

impl Access<'_> {
    /// Checks it against an array of `len` elements, in which its index is `start`.
    pub(super) fn check_bounds(&self, start: usize, len: usize) -> Result<()> {
        let span = self.layout.span();
        if start.checked_add(span.end).is_some_and(|end| end <= len) {
            return Ok(());
        }
        let index = self.index.saturating_add(span.start);
        Err(Error::OutOfBounds { rank: self.rank, index, count: span.len(), len })
    }

    pub(super) fn check_outside(&self, private: Range<usize>) -> Result<()> {
        let mut enters = false;
        if !private.is_empty() {
            self.layout.for_each_run(|run| {
                enters |=
                    self.index + run.start < private.end && private.start < self.index + run.end;
            });
        }
        if enters { Err(Error::Private { rank: self.rank, range: private }) } else { Ok(()) }
    }
}

/// Checks that no `private` element is in the same word as `index`. Atomics work on whole words.
#[inline]
pub(super) fn check_word_outside(
    private: Range<usize>,
    rank: usize,
    index: usize,
    element_size: usize,
) -> Result<()> {
    let others = || (8 / element_size).saturating_sub(1);
    let enters =
        !private.is_empty() && index & !others() < private.end && private.start <= index | others();
    if enters { Err(Error::Private { rank, range: private }) } else { Ok(()) }
}
