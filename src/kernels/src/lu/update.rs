//! Applies a factored panel to columns on its right.

use std::{collections::BTreeMap, mem, ops::Range};

use farside_onesided::{
    Result,
    array::ndarray::{Array2, ArrayViewMut2, Axis, Zip, s},
};

use super::{dense::solve_unit_lower, grid::Grid, panel::Panel, product::Product};

/// Swaps rows, solves for the block row of U, and updates what lies below, in this rank's share of
/// `columns`. Collective in a column of the grid.
pub fn update(
    grid: &Grid,
    panel: &Panel,
    a: ArrayViewMut2<f64>,
    columns: Range<usize>,
    product: &mut Product,
) -> Result<()> {
    let mut a = a.slice_move(s![.., grid.local_columns(columns)]);
    if a.ncols() == 0 {
        return Ok(());
    }
    let top = grid.local_rows(panel.span.clone());
    if grid.column.size() == 1 {
        swap_locally(panel, a.view_mut());
        let (upper, below) = a.slice_move(s![top.start.., ..]).split_at(Axis(0), top.len());
        eliminate(panel, upper, below, product);
    } else {
        let mut upper = swap_among_ranks(grid, panel, a.view_mut())?;
        eliminate(panel, upper.view_mut(), a.slice_mut(s![top.end.., ..]), product);
        a.slice_mut(s![top.clone(), ..]).assign(&upper.slice(s![..top.len(), ..]));
    }
    Ok(())
}

fn eliminate(
    panel: &Panel,
    mut upper: ArrayViewMut2<f64>,
    below: ArrayViewMut2<f64>,
    product: &mut Product,
) {
    let (diagonal, lower) = panel.factors();
    solve_unit_lower(diagonal, upper.view_mut());
    product.subtract(below, lower, upper.view());
}

/// For a rank that has all the rows.
fn swap_locally(panel: &Panel, mut a: ArrayViewMut2<f64>) {
    for (row, pivot) in panel.swaps().filter(|(row, pivot)| row != pivot) {
        let (row, pivot) = a.multi_slice_mut((s![row, ..], s![pivot, ..]));
        Zip::from(row).and(pivot).for_each(mem::swap);
    }
}

/// Makes all the swaps with one exchange of the rows that they touch. Every rank gets the rows of
/// the panel's span, which are returned and not stored.
fn swap_among_ranks(grid: &Grid, panel: &Panel, mut a: ArrayViewMut2<f64>) -> Result<Array2<f64>> {
    // For each row that is touched, the one whose entries it ends up with.
    let mut sources = BTreeMap::new();
    for (row, pivot) in panel.swaps() {
        let [of_row, of_pivot] = [row, pivot].map(|it| sources.get(&it).copied().unwrap_or(it));
        sources.extend([(row, of_pivot), (pivot, of_row)]);
    }
    let by_owner = |&row: &usize| (grid.owner_of_row(row), row);
    let mut touched: Vec<_> = sources.keys().map(by_owner).collect();
    touched.sort_unstable();

    let (mut own, mut counts) = (Vec::new(), vec![0; grid.column.size()]);
    for &(owner, row) in &touched {
        counts[owner] += a.ncols();
        if let Ok(local) = grid.own_rows.binary_search(&row) {
            own.extend_from_slice(a.row(local).to_slice().expect("a row is contiguous"));
        }
    }
    let mut all = Array2::zeros((touched.len(), a.ncols()));
    grid.column.allgather_uneven(&own, all.as_slice_mut().expect("it is new"), &counts)?;

    let mut upper = Array2::zeros((panel.span.len(), a.ncols()));
    for (row, source) in sources {
        let entries = all.row(touched.partition_point(|&it| it < by_owner(&source)));
        if panel.span.contains(&row) {
            upper.row_mut(row - panel.span.start).assign(&entries);
        } else if let Ok(local) = grid.own_rows.binary_search(&row) {
            a.row_mut(local).assign(&entries);
        }
    }
    Ok(upper)
}
