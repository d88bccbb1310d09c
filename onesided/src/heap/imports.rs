//! The segments that this rank has reached, found from an address with no lock.
//!
//! An entry is set once and lasts as long as the heap, so it can be borrowed. That is right because
//! the serial number of a segment that has held a block is never used again.

use std::{
    iter,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use farside_dsm::{Remote, Shortcut};

use super::{
    GlobalAddress,
    address::{SERIALS, start_of},
};

pub(super) struct Imports(Box<[OnceLock<Box<Owner>>]>);

/// The segments of one rank.
struct Owner {
    segments: [Import; SERIALS],
    /// A bit for each one that is imported, and whether any of them is not mapped. Both are set
    /// before the import, so a thread that comes after an access sees them.
    imported: [AtomicU64; SERIALS / 64],
    has_unmapped: AtomicBool,
}

#[derive(Default)]
struct Import {
    shortcut: Shortcut,
    remote: OnceLock<Box<Remote>>,
}

impl Imports {
    pub(super) fn new(ranks: usize) -> Self {
        Self((0..ranks).map(|_| OnceLock::new()).collect())
    }

    #[inline(always)]
    fn owner(&self, rank: usize) -> Option<&Owner> {
        self.0.get(rank)?.get().map(|owner| &**owner)
    }

    #[inline(always)]
    pub(super) fn shortcut(&self, at: GlobalAddress) -> Option<&Shortcut> {
        Some(&self.owner(at.rank())?.segments[at.serial()].shortcut)
    }

    #[inline(always)]
    pub(super) fn remote(&self, at: GlobalAddress) -> Option<&Remote> {
        self.owner(at.rank())?.segments[at.serial()].remote.get().map(|remote| &**remote)
    }

    /// Keeps the segment of `at`, whose rank exists, unless another thread has been quicker.
    pub(super) fn add(&self, at: GlobalAddress, remote: Remote, opens_shortcut: bool) -> &Remote {
        let owner = self.0[at.rank()].get_or_init(|| {
            let segments = std::array::from_fn(|_| Import::default());
            Box::new(Owner { segments, imported: Default::default(), has_unmapped: false.into() })
        });
        owner.imported[at.serial() / 64].fetch_or(1 << (at.serial() % 64), Relaxed);
        owner.has_unmapped.fetch_or(remote.mapping().is_none(), Relaxed);
        let import = &owner.segments[at.serial()];
        let remote = import.remote.get_or_init(|| remote.into());
        if opens_shortcut {
            import.shortcut.open(remote, 0);
        }
        remote
    }

    #[inline(always)]
    pub(super) fn has_unmapped(&self, rank: usize) -> bool {
        self.owner(rank).is_some_and(|it| it.has_unmapped.load(Relaxed))
    }

    /// The segments of `rank` that are not in this host's coherent memory, and so need a flush each.
    pub(super) fn unmapped(&self, rank: usize) -> impl Iterator<Item = &Remote> {
        self.of(rank).map(|(_, remote)| remote).filter(|remote| remote.mapping().is_none())
    }

    /// The address of a byte in the mapping of one of the segments of `rank`.
    pub(super) fn find(&self, rank: usize, pointer: *const u8) -> Option<GlobalAddress> {
        self.of(rank).find_map(|(serial, remote)| {
            let position = pointer.addr().wrapping_sub(remote.mapping()?.addr().get());
            (position < remote.len()).then(|| GlobalAddress::new(rank, start_of(serial) + position))
        })
    }

    /// Each with its serial number.
    fn of(&self, rank: usize) -> impl Iterator<Item = (usize, &Remote)> {
        self.owner(rank).into_iter().flat_map(|owner| {
            let serials = owner.imported.iter().enumerate().flat_map(|(nth, word)| {
                set_bits(word.load(Relaxed)).map(move |bit| 64 * nth + bit)
            });
            serials.filter_map(|serial| Some((serial, &**owner.segments[serial].remote.get()?)))
        })
    }
}

fn set_bits(word: u64) -> impl Iterator<Item = usize> {
    let rest = iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
    rest.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}
