//! A sparse matrix whose rows are spread over the ranks, and its product with a vector.

use std::{iter, ops::Range};

use farside_onesided::{
    Result, Team,
    array::{Array, Distribution, Plan, Split},
};

use crate::matrix_market::Matrix;

pub struct Operator {
    /// This rank's rows. Their columns are positions in `operand`.
    rows: Matrix,
    pub diagonal: Vec<f64>,
    pub own_rows: Range<usize>,
    /// The vector, where other ranks can get it.
    shared: Array<f64, 1>,
    /// The other ranks' elements that this rank's rows use, each once.
    plan: Plan,
    /// This rank's elements of the vector, and then those of the plan.
    operand: Vec<f64>,
}

impl Operator {
    /// Scatters rank 0's matrix, in ranges of rows with about equally many entries. Collective.
    pub fn scatter(team: &Team, whole: Matrix) -> Result<Self> {
        let [mut row_counts, mut entry_counts] = shares(&whole, team.size());
        team.broadcast(0, &mut row_counts)?;
        team.broadcast(0, &mut entry_counts)?;
        let (count, entries) = (row_counts[team.rank()], entry_counts[team.rank()]);

        let mut rows = Matrix {
            starts: vec![0; count + 1],
            columns: vec![0; entries],
            values: vec![0.0; entries],
        };
        let ends = whole.starts.get(1..).unwrap_or_default();
        team.scatter_uneven(0, ends, &row_counts, &mut rows.starts[1..])?;
        team.scatter_uneven(0, &whole.columns, &entry_counts, &mut rows.columns)?;
        team.scatter_uneven(0, &whole.values, &entry_counts, &mut rows.values)?;
        let entries_before: usize = entry_counts[..team.rank()].iter().sum();
        rows.starts[1..].iter_mut().for_each(|end| *end -= entries_before);

        let first: usize = row_counts[..team.rank()].iter().sum();
        let order = row_counts.iter().sum();
        let shared = Array::new(team, [order], &Distribution::new([Split::Sizes(row_counts)]))?;
        Self::new(rows, first..first + count, shared)
    }

    fn new(mut rows: Matrix, own: Range<usize>, shared: Array<f64, 1>) -> Result<Self> {
        let columns = rows.columns.iter().map(|&column| column as usize);
        let mut remote: Vec<_> = columns.filter(|column| !own.contains(column)).collect();
        remote.sort_unstable();
        remote.dedup();
        for column in &mut rows.columns {
            *column = match remote.binary_search(&(*column as usize)) {
                Ok(nth) => own.len() + nth,
                Err(_) => *column as usize - own.start,
            } as u32;
        }
        let on_diagonal = |row| entries(&rows, row).find(|&(column, _)| column == row);
        Ok(Self {
            diagonal: (0..own.len()).map(|row| on_diagonal(row).map_or(0.0, |it| it.1)).collect(),
            plan: shared.plan(remote.iter().map(|&column| [column]))?,
            operand: vec![0.0; own.len() + remote.len()],
            rows,
            own_rows: own,
            shared,
        })
    }

    pub fn team(&self) -> &Team {
        self.shared.team()
    }

    pub fn order(&self) -> usize {
        self.shared.len()
    }

    pub fn own_entries(&self) -> usize {
        self.rows.values.len()
    }

    /// How many elements this rank fetches for a product.
    pub fn fetched(&self) -> usize {
        self.operand.len() - self.own_rows.len()
    }

    /// Both vectors are this rank's elements. Collective.
    pub fn multiply(&mut self, vector: &[f64], product: &mut [f64]) -> Result<()> {
        let (own, remote) = self.operand.split_at_mut(vector.len());
        own.copy_from_slice(vector);
        self.shared.local_mut()?.as_mut_slice().copy_from_slice(vector);
        self.shared.fence(|shared| shared.gather_planned(&self.plan, remote))?;
        for (row, sum) in product.iter_mut().enumerate() {
            *sum = entries(&self.rows, row).map(|(at, value)| value * self.operand[at]).sum();
        }
        Ok(())
    }
}

fn entries(matrix: &Matrix, row: usize) -> impl Iterator<Item = (usize, f64)> {
    let span = matrix.starts[row]..matrix.starts[row + 1];
    iter::zip(&matrix.columns[span.clone()], &matrix.values[span])
        .map(|(&column, &value)| (column as usize, value))
}

/// How many rows, and how many entries, each rank is to have.
fn shares(matrix: &Matrix, ranks: usize) -> [Vec<usize>; 2] {
    let first_row =
        |rank| matrix.starts.partition_point(|&start| start * ranks < matrix.values.len() * rank);
    let first_entry = |rank| matrix.starts.get(first_row(rank)).copied().unwrap_or(0);
    [
        (0..ranks).map(|rank| first_row(rank + 1) - first_row(rank)).collect(),
        (0..ranks).map(|rank| first_entry(rank + 1) - first_entry(rank)).collect(),
    ]
}
