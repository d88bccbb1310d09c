//! Sample sort.
//!
//! Each rank sorts its part and offers evenly spaced samples, from which all choose the same
//! splitters. Equal elements are told apart by rank and place, so they too spread evenly.

use std::{cmp::Ordering, iter};

use bytemuck::Pod;
use farside_dsm::Op;
use farside_runtime::Result;

use crate::array::{
    Array,
    call::{AbortGuard, agree},
    scratch::buffer,
};

/// An element, its rank, and its place in that rank's sorted part.
type Sample<T> = (T, usize, usize);

impl<T: Pod + Send + Sync> Array<T, 1> {
    /// Sorts the elements, so that they rise with their index. Collective.
    #[track_caller]
    pub fn sort(&mut self) -> Result<()>
    where
        T: Ord,
    {
        self.sort_by(T::cmp)
    }

    /// [`Array::sort`] by a total order, such as [`f64::total_cmp`]. Equal elements may change
    /// places. Collective.
    ///
    /// A rank needs room for about three more copies of an even share.
    #[track_caller]
    pub fn sort_by(&mut self, mut compare: impl FnMut(&T, &T) -> Ordering) -> Result<()> {
        let _reserved = self.team.reserve()?;
        let (team, [len]) = (self.team.clone(), self.partition.local_shape(self.team.rank()));
        let label = self.label;
        let call = format_args!("sort {label}");
        let mut own = agree(&team, call, buffer::<T>(len))?;
        let guard = AbortGuard::begin(&team);
        self.partition.0.owned(team.rank()).pack(self.local()?.as_slice(), &mut own);
        own.sort_unstable_by(&mut compare);
        let samples = self.share_samples(&own, &mut compare)?;
        let outgoing = divide(&own, (team.rank(), team.size()), &samples, &mut compare);
        let mut incoming = vec![0; team.size()];
        team.all_to_all(&outgoing, &mut incoming)?;
        guard.end();

        let mut bucket = agree(&team, call, buffer::<T>(incoming.iter().sum()))?;
        let guard = AbortGuard::begin(&team);
        team.all_to_all_uneven(&own, &outgoing, &mut bucket, &incoming)?;
        drop(own);
        // This sort finds the sorted runs, and merges them.
        bucket.sort_by(&mut compare);
        let mut start = [bucket.len()];
        team.exclusive_scan(&mut start, 0, Op::Sum)?;
        let patch = start.map(|start| start..start + bucket.len());
        self.fence_after_barrier(|access| access.put(patch, &bucket))?;
        guard.barrier()
    }

    /// All ranks' samples, sorted. Each stands for as many elements as any other.
    #[track_caller]
    fn share_samples(
        &self,
        own: &[T],
        compare: &mut impl FnMut(&T, &T) -> Ordering,
    ) -> Result<Vec<Sample<T>>> {
        let ranks = self.team.size();
        let step = (self.len() / (ranks * (4 * ranks).clamp(64, 1024))).max(1);
        let count = |rank| self.partition.local_shape(rank)[0].div_ceil(step);
        let counts: Vec<_> = (0..ranks).map(count).collect();
        let offered: Vec<_> = own.iter().step_by(step).copied().collect();
        let mut all = buffer(counts.iter().sum())?;
        self.team.allgather_uneven(&offered, &mut all, &counts)?;
        let places =
            (0..ranks).flat_map(|rank| (0..counts[rank]).map(move |nth| (rank, nth * step)));
        let mut samples: Vec<_> =
            iter::zip(all, places).map(|(element, (rank, place))| (element, rank, place)).collect();
        samples.sort_by(|a, b| compare(&a.0, &b.0));
        Ok(samples)
    }
}

/// How many of this rank's sorted elements go to each rank.
fn divide<T>(
    own: &[T],
    (rank, ranks): (usize, usize),
    samples: &[Sample<T>],
    compare: &mut impl FnMut(&T, &T) -> Ordering,
) -> Vec<usize> {
    let mut start = 0;
    let count = |nth: usize| {
        let end = match samples.get(nth * samples.len() / ranks) {
            None => own.len(),
            Some(&(_, owner, place)) if owner == rank => place,
            Some((splitter, owner, _)) => own.partition_point(|element| {
                compare(element, splitter).then(rank.cmp(owner)).is_lt()
            }),
        };
        // An order that is not total must not lose elements.
        let count = end.saturating_sub(start);
        start += count;
        count
    };
    (1..=ranks).map(count).collect()
}
