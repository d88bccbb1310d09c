//! The matrix product, by SUMMA.
//!
//! The inner axis is cut into panels. For each, a rank needs its rows of the left operand and its
//! columns of the right one, which their owners push into one half of a scratch window while the
//! rank multiplies what is in the other half.

use std::ops::Range;

use farside_dsm::{Layout, Op};
use farside_runtime::Result;
use ndarray::{ArrayView2, ArrayViewMut2};

use super::{
    float::Float,
    tiles::{Strip, strips},
};
use crate::{
    array::{
        Array,
        call::{AbortGuard, agree},
        geometry::{Geometry, Piece},
        selection::{Run, Selection},
    },
    window::{Epoch, Window},
};

/// Wide enough for `gemm` to run at full speed.
const PANEL: usize = 256;

/// How the ranks' scratch windows are laid out: two halves, each a left panel and then a right one.
struct Panels<'a> {
    result: &'a Geometry,
    width: usize,
}

impl Panels<'_> {
    fn half(&self, rank: usize, nth: usize) -> Range<usize> {
        let len = self.result.local_shape(rank).iter().sum::<usize>().saturating_mul(self.width);
        let start = nth % 2 * len;
        start..start.saturating_add(len)
    }
}

/// One rank's share of pushing an operand.
struct Feed<'a> {
    geometry: &'a Geometry,
    rank: usize,
    /// The axis that the operand shares with the result: 0 for the left one.
    outer: usize,
    strips: Vec<Strip>,
}

impl<'a> Feed<'a> {
    /// `result` has no ghost cells.
    fn new(geometry: &'a Geometry, rank: usize, outer: usize, result: &Geometry) -> Self {
        let (ours, theirs) = (&geometry.axes[outer], &result.axes[outer]);
        let strips = geometry
            .slots(rank)
            .map(|slots| strips((ours, &(0..ours.len)), slots[outer], (theirs, 0), PANEL));
        Self { geometry, rank, outer, strips: strips.unwrap_or_default() }
    }

    /// What to send of the `nth` panel, and where it begins in each target's scratch.
    fn pieces(&self, panels: &Panels<'_>, nth: usize, range: &Range<usize>) -> Vec<(usize, Piece)> {
        let (mut pieces, inner) = (Vec::new(), 1 - self.outer);
        let Some(slots) = self.geometry.slots(self.rank) else { return pieces };
        let axis = &self.geometry.axes[inner];
        let share = axis.share(slots[inner], range);
        let held = vec![Run::single(axis.ghosts + share.start, share.len())];
        let placed = axis.runs(slots[inner], share.clone(), range.start);
        for strip in self.strips.iter().filter(|_| !share.is_empty()) {
            let here = self.ordered(strip.here.clone(), held.clone());
            let here = Selection::new(self.geometry.storage_shape(self.rank), here);
            for across in 0..panels.result.axes[inner].slots {
                let rank = panels.result.rank_at(self.ordered(strip.slot, across));
                let local = panels.result.local_shape(rank);
                if local.contains(&0) {
                    continue;
                }
                let shape = self.ordered(local[self.outer], range.len()).into();
                let there =
                    Selection::new(shape, self.ordered(strip.there.clone(), placed.clone()));
                let start = panels.half(rank, nth).start + self.outer * local[0] * range.len();
                pieces.push((start, Piece { rank, there, here: here.clone() }));
            }
        }
        pieces
    }

    fn ordered<I>(&self, outer: I, inner: I) -> [I; 2] {
        if self.outer == 0 { [outer, inner] } else { [inner, outer] }
    }
}

impl<T: Float> Array<T, 2> {
    /// Sets this matrix to `alpha` times the product of `left` and `right`, plus `beta` times
    /// itself. The three have the same team, and any distributions. Collective.
    ///
    /// With a `beta` of 0 the old elements are not read. Each rank computes what it owns, on one
    /// thread.
    ///
    /// ```
    /// # use farside_onesided::{Job, array::{Array, Distribution}};
    /// # let job = Job::join()?;
    /// let mut ones = Array::<f64, 2>::new(&job, [3, 3], &Distribution::block())?;
    /// let mut product = ones.like()?;
    /// ones.fill(1.0)?;
    /// product.matmul(2.0, &ones, &ones, 0.0)?;
    /// assert_eq!(product.fence(|access| access.load([1, 2]))?, 6.0);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn matmul(&mut self, alpha: T, left: &Self, right: &Self, beta: T) -> Result<()> {
        let _reserved = self.team.reserve()?;
        let ([rows, columns], inner) = (self.shape(), left.shape()[1]);
        let checked = self.check_operand(left, [rows, inner]);
        let checked = checked.and_then(|()| self.check_operand(right, [inner, columns]));
        let call = format_args!("multiply {} by {} into {}", left.label, right.label, self.label);
        agree(&self.team, call, checked)?;
        if inner == 0 || self.is_empty() {
            let kept =
                |it: T| if beta == T::zeroed() { beta } else { it.combine(Op::Product, beta) };
            return self.apply(|element| *element = kept(*element));
        }

        let (team, result) = (self.team.clone(), self.partition.0.bare());
        let (rank, panels) = (team.rank(), Panels { result: &result, width: PANEL.min(inner) });
        let mut scratch = team.window::<T>(panels.half(rank, 1).end)?;
        let guard = AbortGuard::begin(&team);
        self.multiply(&mut scratch, &panels, (alpha, beta), [left, right])
            .inspect_err(|error| scratch.abort(error))?;
        guard.barrier()
    }

    /// Multiplies each pair of panels while the next lands in the other half of `scratch`.
    #[track_caller]
    fn multiply(
        &mut self,
        scratch: &mut Window<T>,
        panels: &Panels<'_>,
        (alpha, beta): (T, T),
        [left, right]: [&Self; 2],
    ) -> Result<()> {
        let (rank, inner) = (self.team.rank(), left.shape()[1]);
        let (mut own, parts) = (self.local_mut()?, [left.local()?, right.local()?]);
        let feeds = [(left, 0), (right, 1)]
            .map(|(operand, outer)| Feed::new(&operand.partition.0, rank, outer, panels.result));
        let range = |nth: usize| inner.min(nth * PANEL)..inner.min((nth + 1) * PANEL);
        let mut spare = Vec::new();
        let mut push = |epoch: &Epoch<'_, '_, T>, nth: usize| {
            for (feed, part) in feeds.iter().zip(&parts) {
                for (start, Piece { rank, there, here }) in feed.pieces(panels, nth, &range(nth)) {
                    let packed = here.packed(part.as_slice(), &mut spare)?;
                    let whole = Layout::from(0..packed.len());
                    epoch.put_layout(rank, start, &there.layout(), packed, &whole)?;
                }
            }
            Ok(())
        };
        scratch.fence(|epoch| push(epoch, 0))?;
        for nth in 0..inner.div_ceil(PANEL) {
            scratch.fence_with(panels.half(rank, nth), |epoch, landed| {
                push(epoch, nth + 1)?;
                let beta = if nth == 0 { beta } else { T::ONE };
                multiply_panel(alpha, landed, range(nth).len(), beta, own.view_mut());
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn multiply_panel<T: Float>(
    alpha: T,
    landed: &[T],
    width: usize,
    beta: T,
    c: ArrayViewMut2<'_, T>,
) {
    let ((rows, columns), fits) = (c.dim(), "a half has room for both panels");
    if !c.is_empty() {
        let a = ArrayView2::from_shape((rows, width), landed).expect(fits);
        let b = ArrayView2::from_shape((width, columns), &landed[rows * width..]).expect(fits);
        T::multiply(alpha, [a, b], beta, c);
    }
}
