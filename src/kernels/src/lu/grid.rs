//! A rank's place in the block-cyclic matrix.

use std::ops::Range;

use farside_onesided::{
    Result, Team,
    array::{Array, Partition},
};

pub struct Grid {
    /// The number of equations.
    pub order: usize,
    pub block: usize,
    /// The ranks that have the same rows of the matrix as this one, and those with its columns.
    pub row: Team,
    pub column: Team,
    /// The global indices of this rank's rows and columns.
    pub own_rows: Vec<usize>,
    pub own_columns: Vec<usize>,
    partition: Partition<2>,
    rank: usize,
}

impl Grid {
    pub fn new(matrix: &Array<f64, 2>, block: usize) -> Result<Self> {
        let (partition, rank) = (matrix.partition().clone(), matrix.team().rank());
        let along = |axis| matrix.team_along(axis).map(|it| it.expect("all ranks are on the grid"));
        Ok(Self {
            order: matrix.shape()[0],
            block,
            row: along(1)?,
            column: along(0)?,
            own_rows: partition.indices(rank, 0).collect(),
            own_columns: partition.indices(rank, 1).collect(),
            partition,
            rank,
        })
    }

    /// The number of blocks on the diagonal.
    pub fn steps(&self) -> usize {
        self.order.div_ceil(self.block)
    }

    /// The rows, and the columns, of one of those.
    pub fn span(&self, step: usize) -> Range<usize> {
        step * self.block..self.order.min((step + 1) * self.block)
    }

    /// The rank in [`Self::column`] that has a row.
    pub fn owner_of_row(&self, row: usize) -> usize {
        row / self.block % self.column.size()
    }

    /// The rank in [`Self::row`] that has a column.
    pub fn owner_of_column(&self, column: usize) -> usize {
        column / self.block % self.row.size()
    }

    /// The local indices of this rank's share of some rows.
    pub fn local_rows(&self, rows: Range<usize>) -> Range<usize> {
        self.local(0, rows)
    }

    pub fn local_columns(&self, columns: Range<usize>) -> Range<usize> {
        self.local(1, columns)
    }

    fn local(&self, axis: usize, indices: Range<usize>) -> Range<usize> {
        let below = |index| self.partition.count_below(self.rank, axis, index);
        below(indices.start)..below(indices.end)
    }
}
