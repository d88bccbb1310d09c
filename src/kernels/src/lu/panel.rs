//! Factoring one block of columns, among the ranks of a column of the grid.
//!
//! Each of them works on the diagonal block, followed by its own rows below that. So they
//! communicate only to choose each pivot.

use std::ops::Range;

use farside_onesided::{
    Result,
    array::ndarray::{ArrayView1, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder, s},
};

use super::{
    dense::{solve_unit_lower, subtract_product},
    grid::Grid,
};

const FITS: &str = "a panel has the length of its shape";

/// A rank's view of a factored block of columns. It is the same along a row of the grid.
#[derive(Default)]
pub struct Panel {
    /// The columns of the matrix.
    pub span: Range<usize>,
    height: usize,
    /// The pivots' rows and then the columns, so that they travel as one.
    pub message: Vec<f64>,
}

impl Panel {
    /// Takes the shape of the panel of `step`.
    pub fn prepare(&mut self, grid: &Grid, step: usize) {
        self.span = grid.span(step);
        self.height = self.span.len() + grid.local_rows(self.span.end..grid.order).len();
        self.message.resize((1 + self.height) * self.span.len(), 0.0);
    }

    /// The longest that [`Self::message`] is on this rank.
    pub fn capacity(grid: &Grid) -> usize {
        (1 + grid.block + grid.own_rows.len()) * grid.block
    }

    /// The pairs of rows of the matrix that were exchanged, in order.
    pub fn swaps(&self) -> impl Iterator<Item = (usize, usize)> {
        self.span.clone().zip(self.message.iter().map(|&pivot| pivot as usize))
    }

    /// The diagonal block, and this rank's rows of L below it.
    pub fn factors(&self) -> (ArrayView2<'_, f64>, ArrayView2<'_, f64>) {
        let width = self.span.len();
        let columns = ArrayView2::from_shape((self.height, width).f(), &self.message[width..]);
        columns.expect(FITS).split_at(Axis(0), width)
    }

    /// Factors the panel's columns of `a`, which is this rank's part of the matrix, and writes
    /// back only U. Collective in a column of the grid.
    pub fn factor(&mut self, grid: &Grid, mut a: ArrayViewMut2<f64>) -> Result<()> {
        let (span, width) = (self.span.clone(), self.span.len());
        let mut a = a.slice_mut(s![.., grid.local_columns(span.clone())]);
        let [top, below] = [span.clone(), span.end..grid.order].map(|rows| grid.local_rows(rows));

        let mut diagonal: Vec<_> = a.slice(s![top.clone(), ..]).iter().copied().collect();
        diagonal.resize(width * width, 0.0);
        grid.column.broadcast(grid.owner_of_row(span.start), &mut diagonal)?;

        let (pivots, columns) = self.message.split_at_mut(width);
        let mut columns = ArrayViewMut2::from_shape((self.height, width).f(), columns).expect(FITS);
        let (mut head, mut tail) = columns.view_mut().split_at(Axis(0), width);
        head.assign(&ArrayView2::from_shape((width, width), &diagonal).expect(FITS));
        copy_by_strips(a.slice(s![below.clone(), ..]), tail.view_mut());

        let rows = span.chain(grid.own_rows[below].iter().copied()).collect();
        Factoring { grid, columns, pivots, rows }.factor(0..width)?;
        a.slice_mut(s![top.clone(), ..]).assign(&self.factors().0.slice(s![..top.len(), ..]));
        Ok(())
    }
}

/// Copies from rows to columns, in strips that fit the L1 cache.
fn copy_by_strips(from: ArrayView2<f64>, mut to: ArrayViewMut2<f64>) {
    const STRIP: usize = 32;
    let strips = to.axis_chunks_iter_mut(Axis(0), STRIP);
    for (from, mut to) in from.axis_chunks_iter(Axis(0), STRIP).zip(strips) {
        for (from, mut to) in from.columns().into_iter().zip(to.columns_mut()) {
            to.assign(&from);
        }
    }
}

struct Factoring<'a> {
    grid: &'a Grid,
    columns: ArrayViewMut2<'a, f64>,
    pivots: &'a mut [f64],
    /// The row of the matrix that each row of `columns` is.
    rows: Vec<usize>,
}

impl Factoring<'_> {
    /// Recursive, so that nearly all the work is in matrix products.
    fn factor(&mut self, Range { start, end }: Range<usize>) -> Result<()> {
        if end - start == 1 {
            return self.eliminate(start);
        }
        let half = (end - start) / 2;
        self.factor(start..start + half)?;
        let corner = self.columns.slice_mut(s![start.., start..end]);
        let (left, right) = corner.split_at(Axis(1), half);
        let (diagonal, lower) = left.view().split_at(Axis(0), half);
        let (mut upper, rest) = right.split_at(Axis(0), half);
        solve_unit_lower(diagonal, upper.view_mut());
        subtract_product(rest, lower, upper.view());
        self.factor(start + half..end)
    }

    /// Brings the largest entry of a column to the diagonal, and divides those below by it.
    fn eliminate(&mut self, nth: usize) -> Result<()> {
        let best = nth + largest(self.columns.slice(s![nth.., nth]));
        // A candidate is a whole row and its index, so one allgather finds and sends the pivot row.
        let mut candidate = self.columns.row(best).to_vec();
        candidate.push(self.rows[best] as f64);
        let mut candidates = vec![0.0; candidate.len() * self.grid.column.size()];
        self.grid.column.allgather(&candidate, &mut candidates)?;
        let winner =
            candidates.chunks(candidate.len()).max_by(|a, b| a[nth].abs().total_cmp(&b[nth].abs()));
        let (&index, pivot_row) = winner.and_then(<[_]>::split_last).expect("a team is not empty");

        self.pivots[nth] = index;
        if let Ok(row) = self.rows.binary_search(&(index as usize)) {
            for mut column in self.columns.columns_mut() {
                column[row] = column[nth];
            }
        }
        self.columns.row_mut(nth).assign(&ArrayView1::from(pivot_row));
        let reciprocal = pivot_row[nth].recip();
        self.columns.slice_mut(s![nth + 1.., nth]).mapv_inplace(|entry| entry * reciprocal);
        Ok(())
    }
}

/// The index of the entry of greatest magnitude.
fn largest(column: ArrayView1<f64>) -> usize {
    let (mut best, mut most) = (0, 0.0);
    for (index, entry) in column.to_slice().expect("a column is contiguous").iter().enumerate() {
        if entry.abs() > most {
            (best, most) = (index, entry.abs());
        }
    }
    best
}
