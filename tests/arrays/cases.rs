//! Random arrays, each beside a whole copy that every rank keeps.
//!
//! All ranks draw the same cases from one seed. Cases are not shrunk, as ranks that fail in
//! different places could not do that in step; the array at fault is in the output.

use std::{array, ops::Range};

use farside::{
    Job, Result,
    array::{
        Array, Distribution, Shape, Split,
        ndarray::{ArrayD, ArrayViewMutD, Axis, Dimension, Slice},
    },
};
use fastrand::Rng;

pub type Model = ArrayD<i64>;

pub struct Cases<'a> {
    pub job: &'a Job,
    random: Rng,
}

impl<'a> Cases<'a> {
    pub fn new(job: &'a Job, seed: u64) -> Self {
        Self { job, random: Rng::with_seed(seed) }
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.random.usize(0..end)
    }

    pub fn values(&mut self, len: usize) -> Vec<i64> {
        (0..len).map(|_| self.random.i64(-99..100)).collect()
    }

    /// Often with fewer indices than ranks, and now and then with none.
    pub fn shape<const N: usize>(&mut self) -> [usize; N] {
        let most = [40, 12, 6].get(N - 1).copied().unwrap_or(3);
        array::from_fn(|_| if self.below(12 * N) == 0 { 0 } else { 1 + self.below(most) })
    }

    pub fn patch<const N: usize>(&mut self, shape: [usize; N]) -> [Range<usize>; N] {
        shape.map(|len| {
            let start = self.below(len / 2 + 1);
            start..len - self.below((len - start) / 2 + 1)
        })
    }

    /// With repeats.
    pub fn indices<const N: usize>(&mut self, shape: [usize; N]) -> Vec<[usize; N]> {
        let count = if shape.contains(&0) { 0 } else { self.below(20) };
        (0..count).map(|_| shape.map(|len| self.below(len))).collect()
    }

    /// A distribution, and which of its axes are periodic.
    pub fn distribution<const N: usize>(
        &mut self,
        shape: [usize; N],
    ) -> (Distribution<N>, [bool; N]) {
        let (mut grid, mut left) = ([1; N], self.job.size());
        if self.below(8) == 0 {
            left = 1 + self.below(left);
        }
        while let Some(factor) = (2..=left).find(|&factor| left.is_multiple_of(factor)) {
            grid[self.below(N)] *= factor;
            left /= factor;
        }
        let splits: [_; N] = array::from_fn(|axis| self.split(shape[axis], grid[axis]));
        let has_ghosts = self.below(3) > 0;
        let ghosts = array::from_fn(|axis| match splits[axis] {
            Split::Cyclic | Split::BlockCyclic(_) => 0,
            _ => self.below(if has_ghosts && N < 4 { shape[axis].min(3) + 1 } else { 1 }),
        });
        let periodic = array::from_fn(|_| self.below(2) == 0);
        let distribution = Distribution::new(splits).ghosts(ghosts).periodic(periodic);
        (if self.below(4) == 0 { distribution } else { distribution.grid(grid) }, periodic)
    }

    fn split(&mut self, len: usize, ranks: usize) -> Split {
        match self.below(6) {
            0 if ranks == 1 => Split::Whole,
            1 => Split::Cyclic,
            2 => Split::BlockCyclic(1 + self.below(5)),
            3 => {
                let mut cuts = vec![0, len];
                cuts.extend((1..ranks).map(|_| self.below(len + 1)));
                cuts.sort_unstable();
                Split::Sizes(cuts.windows(2).map(|pair| pair[1] - pair[0]).collect())
            }
            _ => Split::Block,
        }
    }

    pub fn array<const N: usize>(&mut self, shape: [usize; N]) -> Result<(Array<i64, N>, Model)> {
        let distribution = self.distribution(shape).0;
        self.array_in(shape, &distribution)
    }

    pub fn array_in<const N: usize>(
        &mut self,
        shape: [usize; N],
        distribution: &Distribution<N>,
    ) -> Result<(Array<i64, N>, Model)> {
        let model = Model::from_shape_vec(&shape[..], self.values(shape.iter().product())).unwrap();
        let mut array = Array::new(self.job, shape, distribution)?;
        // No operation may take these for elements.
        array.local_mut()?.as_mut_slice().fill(GHOST);
        array.fill_with(|index| model[&index[..]])?;
        Ok((array, model))
    }
}

/// What ghost cells hold until they are updated.
pub const GHOST: i64 = 1 << 40;

/// Compares this rank's part with the model, and then meets the others.
#[track_caller]
pub fn expect<const N: usize>(array: &Array<i64, N>, model: &Model) -> Result<()>
where
    [usize; N]: Shape,
{
    let (rank, partition) = (array.team().rank(), array.partition());
    assert_eq!(array.shape(), model.shape());
    let own = (0..N).fold(model.clone(), |own, axis| {
        own.select(Axis(axis), &partition.indices(rank, axis).collect::<Vec<_>>())
    });
    assert_eq!(array.local()?.view().into_dyn(), own, "on rank {rank} of {partition:?}");
    array.team().barrier()
}

pub fn patch_of<'a>(model: &'a mut Model, patch: &[Range<usize>]) -> ArrayViewMutD<'a, i64> {
    model.slice_each_axis_mut(|it| Slice::from(patch[it.axis.index()].clone()))
}

pub fn index_of<const N: usize>(index: &impl Dimension) -> [usize; N] {
    array::from_fn(|axis| index[axis])
}
