//! A rank's own elements, as `ndarray` views.

use std::{array, fmt, iter};

use ndarray::{ArrayView, ArrayViewMut, AxisDescription, Dimension, Slice};

use super::partition::Partition;
use crate::window::{Local, LocalMut};

/// The shapes that an [`Array`](super::Array) can have, `[usize; 1]` to `[usize; 16]`.
pub trait Shape: sealed::Sealed {
    /// What `ndarray` calls it: `Ix1` to `Ix6`, and `IxDyn` beyond.
    type Dim: Dimension;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! shapes {
    ($($dim:ident: $($axes:literal)+;)+) => {$($(
        impl sealed::Sealed for [usize; $axes] {}

        impl Shape for [usize; $axes] {
            type Dim = ndarray::$dim;
        }
    )+)+};
}

shapes! { Ix1: 1; Ix2: 2; Ix3: 3; Ix4: 4; Ix5: 5; Ix6: 6; IxDyn: 7 8 9 10 11 12 13 14 15 16; }

/// The `ndarray` dimension of `N` axes.
pub type Dim<const N: usize> = <[usize; N] as Shape>::Dim;

pub(super) fn dim<D: Dimension>(shape: &[usize]) -> D {
    let mut dim = D::zeros(shape.len());
    shape.iter().enumerate().for_each(|(axis, &len)| dim[axis] = len);
    dim
}

/// The shape of a rank's storage, and how much of it is ghost cells.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame<const N: usize> {
    shape: [usize; N],
    ghosts: [usize; N],
}

impl<const N: usize> Frame<N> {
    pub(super) fn new(partition: &Partition<N>, rank: usize) -> Self {
        let (local, ghosts) = (partition.local_shape(rank), partition.ghosts());
        Self { shape: array::from_fn(|axis| local[axis] + 2 * ghosts[axis]), ghosts }
    }

    fn inside(self, axis: AxisDescription) -> Slice {
        let ghosts = self.ghosts[axis.axis.index()];
        (ghosts..axis.len - ghosts).into()
    }

    /// The length of a row of owned elements, and where each begins.
    pub(super) fn rows(self) -> (usize, impl Iterator<Item = usize>) {
        let counts: [_; N] = array::from_fn(|axis| self.shape[axis] - 2 * self.ghosts[axis]);
        let rows = if counts[N - 1] == 0 { 0 } else { counts[..N - 1].iter().product() };
        let mut index = [0; N];
        let starts = iter::repeat_with(move || {
            let start = (0..N).fold(0, |at, it| at * self.shape[it] + self.ghosts[it] + index[it]);
            for axis in (0..N - 1).rev() {
                index[axis] += 1;
                if index[axis] < counts[axis] {
                    break;
                }
                index[axis] = 0;
            }
            start
        });
        (counts[N - 1], starts.take(rows))
    }

    /// The same elements as one row, if no ghost cells lie between them.
    pub(super) fn flattened(self) -> Self {
        if self.ghosts != [0; N] {
            return self;
        }
        let len = self.shape.iter().product();
        Self { shape: array::from_fn(|axis| if axis + 1 == N { len } else { 1 }), ..self }
    }
}

const FITS: &str = "a part is made with the length of its shape";

/// A rank's own part of an [`Array`](super::Array), locked for reading as a [`Local`] is.
pub struct Part<'a, T, const N: usize> {
    pub(super) storage: Local<'a, T>,
    pub(super) frame: Frame<N>,
}

/// A rank's own part of an [`Array`](super::Array), locked for writing as a [`LocalMut`] is.
pub struct PartMut<'a, T, const N: usize> {
    pub(super) storage: LocalMut<'a, T>,
    pub(super) frame: Frame<N>,
}

macro_rules! reading {
    ($($guard:ident),+) => {$(
        impl<T, const N: usize> $guard<'_, T, N> {
            /// The elements that this rank owns, by their local indices.
            pub fn view(&self) -> ArrayView<'_, T, Dim<N>>
            where
                [usize; N]: Shape,
            {
                let mut view = self.view_with_ghosts();
                view.slice_each_axis_inplace(|axis| self.frame.inside(axis));
                view
            }

            /// The same, with the ghost cells around them.
            pub fn view_with_ghosts(&self) -> ArrayView<'_, T, Dim<N>>
            where
                [usize; N]: Shape,
            {
                ArrayView::from_shape(dim::<Dim<N>>(&self.frame.shape), &self.storage).expect(FITS)
            }

            /// The elements of [`view_with_ghosts`](Self::view_with_ghosts), in row-major order.
            pub fn as_slice(&self) -> &[T] {
                &self.storage
            }
        }

        impl<T: fmt::Debug, const N: usize> fmt::Debug for $guard<'_, T, N> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.storage.fmt(f)
            }
        }
    )+};
}

reading!(Part, PartMut);

impl<T, const N: usize> Part<'_, T, N> {
    /// The owned elements in row-major order, in slices that are as long as they can be.
    pub(super) fn stretches(&self) -> impl Iterator<Item = &[T]> {
        let (len, starts) = self.frame.flattened().rows();
        starts.map(move |start| &self.storage[start..][..len])
    }

    /// Each row of this part, and where that row begins in another part of the same local shape.
    pub(super) fn beside(&self, other: Frame<N>) -> impl Iterator<Item = (&[T], usize)> {
        let mut frames = [self.frame, other];
        if frames.iter().all(|frame| frame.ghosts == [0; N]) {
            frames = frames.map(Frame::flattened);
        }
        let [(len, ours), (_, theirs)] = frames.map(Frame::rows);
        ours.map(move |start| &self.storage[start..][..len]).zip(theirs)
    }
}

impl<T, const N: usize> PartMut<'_, T, N> {
    /// [`view`](Self::view), to change.
    pub fn view_mut(&mut self) -> ArrayViewMut<'_, T, Dim<N>>
    where
        [usize; N]: Shape,
    {
        let (frame, mut view) = (self.frame, self.view_with_ghosts_mut());
        view.slice_each_axis_inplace(|axis| frame.inside(axis));
        view
    }

    /// [`view_with_ghosts`](Self::view_with_ghosts), to change.
    pub fn view_with_ghosts_mut(&mut self) -> ArrayViewMut<'_, T, Dim<N>>
    where
        [usize; N]: Shape,
    {
        ArrayViewMut::from_shape(dim::<Dim<N>>(&self.frame.shape), &mut self.storage).expect(FITS)
    }

    /// [`as_slice`](Self::as_slice), to change.
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.storage
    }
}
