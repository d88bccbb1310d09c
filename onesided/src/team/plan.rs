//! A collective call with its arguments checked and its types erased, to be run or started.

use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut};
use farside_runtime::Result;

use super::{
    blocks::{Blocks, check_divisible, check_even, check_own, check_uneven},
    call::{Call, Tag},
    direct::Direct,
    fold::Fold,
    handle::Team,
};

pub(super) struct Plan<'a> {
    pub(super) call: Call,
    /// What this rank alone can tell of its arguments.
    pub(super) checked: Result<()>,
    pub(super) operands: Operands<'a>,
}

/// Counts are in elements. `len` is that of `own`.
pub(super) enum Operands<'a> {
    None,
    Broadcast {
        root: usize,
        values: &'a mut [u8],
    },
    /// Without a root, all ranks get the result.
    Reduce {
        root: Option<usize>,
        values: &'a mut [u8],
        fold: Fold<'a>,
    },
    /// With a start, it is exclusive.
    Scan {
        values: &'a mut [u8],
        start: Option<Vec<u8>>,
        fold: Fold<'a>,
    },
    Gather {
        root: usize,
        own: &'a [u8],
        all: &'a mut [u8],
    },
    GatherUneven {
        root: usize,
        own: &'a [u8],
        len: usize,
        all: &'a mut [u8],
        counts: Vec<usize>,
    },
    Scatter {
        root: usize,
        all: &'a [u8],
        own: &'a mut [u8],
    },
    ScatterUneven {
        root: usize,
        all: &'a [u8],
        counts: Vec<usize>,
        own: &'a mut [u8],
        len: usize,
    },
    Allgather {
        own: &'a [u8],
        all: &'a mut [u8],
    },
    AllgatherUneven {
        own: &'a [u8],
        all: &'a mut [u8],
        counts: Vec<usize>,
    },
    AllToAll {
        outgoing: &'a [u8],
        incoming: &'a mut [u8],
    },
    AllToAllUneven {
        outgoing: &'a [u8],
        to: Vec<usize>,
        incoming: &'a mut [u8],
        from: Vec<usize>,
    },
    /// A block for each rank, whose length both ends know.
    Swap {
        outgoing: Vec<&'a [u8]>,
        incoming: Vec<&'a mut [u8]>,
    },
}

impl Operands<'_> {
    /// The length and the blocks of an allgather or an all-to-all, for a flat team of `size`. The arguments
    /// must be good.
    #[inline]
    pub(super) fn even_blocks(&mut self, size: usize) -> Option<(usize, Direct<'_>)> {
        match self {
            Self::Allgather { own, all } => {
                Some((own.len(), Direct::allgather(size, Blocks::Even(own.len()), own, all)))
            }
            Self::AllToAll { outgoing, incoming } => {
                Some((outgoing.len() / size, Direct::all_to_all(size, outgoing, incoming)))
            }
            _ => None,
        }
    }
}

impl<'a> Plan<'a> {
    pub(super) fn barrier() -> Self {
        Self { call: Call::new(Tag::Barrier), checked: Ok(()), operands: Operands::None }
    }

    pub(super) fn broadcast<T: Pod>(team: &Team, root: usize, values: &'a mut [T]) -> Self {
        Self {
            call: Call::on(Tag::Broadcast, values).at(root),
            checked: team.members().check(root),
            operands: Operands::Broadcast { root, values: cast_slice_mut(values) },
        }
    }

    pub(super) fn reduce<T: Pod>(
        team: &Team,
        root: usize,
        values: &'a mut [T],
        fold: Fold<'a>,
    ) -> Self {
        Self {
            call: Call::on(Tag::Reduce, values).at(root).by(fold.operator),
            checked: team.members().check(root),
            operands: Operands::Reduce { root: Some(root), values: cast_slice_mut(values), fold },
        }
    }

    pub(super) fn allreduce<T: Pod>(values: &'a mut [T], fold: Fold<'a>) -> Self {
        Self {
            call: Call::on(Tag::Allreduce, values).by(fold.operator),
            checked: Ok(()),
            operands: Operands::Reduce { root: None, values: cast_slice_mut(values), fold },
        }
    }

    pub(super) fn scan<T: Pod>(values: &'a mut [T], start: Option<T>, fold: Fold<'a>) -> Self {
        let tag = if start.is_some() { Tag::ExclusiveScan } else { Tag::Scan };
        let start = start.map(|start| bytes_of(&start).to_vec());
        Self {
            call: Call::on(tag, values).by(fold.operator),
            checked: Ok(()),
            operands: Operands::Scan { values: cast_slice_mut(values), start, fold },
        }
    }

    pub(super) fn gather<T: Pod>(team: &Team, root: usize, own: &'a [T], all: &'a mut [T]) -> Self {
        Self {
            call: Call::on(Tag::Gather, own).at(root),
            checked: check_root(team, root, || {
                check_even("all", all.len(), own.len(), team.size())
            }),
            operands: Operands::Gather { root, own: cast_slice(own), all: cast_slice_mut(all) },
        }
    }

    pub(super) fn gather_uneven<T: Pod>(
        team: &Team,
        root: usize,
        own: &'a [T],
        all: &'a mut [T],
        counts: &[usize],
    ) -> Self {
        let checked =
            check_root(team, root, || check_uneven("all", all.len(), counts, team.size()));
        let (len, own, all) = (own.len(), cast_slice(own), cast_slice_mut(all));
        let operands = Operands::GatherUneven { root, own, len, all, counts: counts.to_vec() };
        Self { call: Call::of::<T>(Tag::GatherUneven).at(root), checked, operands }
    }

    pub(super) fn scatter<T: Pod>(
        team: &Team,
        root: usize,
        all: &'a [T],
        own: &'a mut [T],
    ) -> Self {
        Self {
            call: Call::on(Tag::Scatter, own).at(root),
            checked: check_root(team, root, || {
                check_even("all", all.len(), own.len(), team.size())
            }),
            operands: Operands::Scatter { root, all: cast_slice(all), own: cast_slice_mut(own) },
        }
    }

    pub(super) fn scatter_uneven<T: Pod>(
        team: &Team,
        root: usize,
        all: &'a [T],
        counts: &[usize],
        own: &'a mut [T],
    ) -> Self {
        let checked =
            check_root(team, root, || check_uneven("all", all.len(), counts, team.size()));
        let (len, own, all) = (own.len(), cast_slice_mut(own), cast_slice(all));
        let operands = Operands::ScatterUneven { root, all, counts: counts.to_vec(), own, len };
        Self { call: Call::of::<T>(Tag::ScatterUneven).at(root), checked, operands }
    }

    pub(super) fn allgather<T: Pod>(team: &Team, own: &'a [T], all: &'a mut [T]) -> Self {
        Self {
            call: Call::on(Tag::Allgather, own),
            checked: check_even("all", all.len(), own.len(), team.size()),
            operands: Operands::Allgather { own: cast_slice(own), all: cast_slice_mut(all) },
        }
    }

    pub(super) fn allgather_uneven<T: Pod>(
        team: &Team,
        own: &'a [T],
        all: &'a mut [T],
        counts: &[usize],
    ) -> Self {
        let checked = check_uneven("all", all.len(), counts, team.size())
            .and_then(|()| check_own(own.len(), counts[team.rank()]));
        let (own, all) = (cast_slice(own), cast_slice_mut(all));
        let operands = Operands::AllgatherUneven { own, all, counts: counts.to_vec() };
        Self { call: Call::of::<T>(Tag::AllgatherUneven).listing(counts), checked, operands }
    }

    pub(super) fn all_to_all<T: Pod>(
        team: &Team,
        outgoing: &'a [T],
        incoming: &'a mut [T],
    ) -> Self {
        let (call, each) = (Call::on(Tag::AllToAll, outgoing), outgoing.len() / team.size());
        let checked = check_divisible("outgoing", outgoing.len(), team.size())
            .and_then(|()| check_even("incoming", incoming.len(), each, team.size()));
        let (outgoing, incoming) = (cast_slice(outgoing), cast_slice_mut(incoming));
        Self { call, checked, operands: Operands::AllToAll { outgoing, incoming } }
    }

    pub(super) fn all_to_all_uneven<T: Pod>(
        team: &Team,
        outgoing: &'a [T],
        to: &[usize],
        incoming: &'a mut [T],
        from: &[usize],
    ) -> Self {
        let checked = check_uneven("outgoing", outgoing.len(), to, team.size())
            .and_then(|()| check_uneven("incoming", incoming.len(), from, team.size()));
        let (outgoing, incoming) = (cast_slice(outgoing), cast_slice_mut(incoming));
        let (to, from) = (to.to_vec(), from.to_vec());
        let operands = Operands::AllToAllUneven { outgoing, to, incoming, from };
        Self { call: Call::of::<T>(Tag::AllToAllUneven), checked, operands }
    }
}

/// Checks that `root` exists, and there the arguments that only it gives.
fn check_root(team: &Team, root: usize, check: impl FnOnce() -> Result<()>) -> Result<()> {
    if root == team.rank() { check() } else { team.members().check(root) }
}
