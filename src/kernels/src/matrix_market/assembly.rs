//! From a file's entries, in any order, to checked rows.

use std::cell::OnceCell;

use super::{
    Matrix,
    error::{Error, Problem},
    header::{Header, Symmetry},
};

/// How far rounding may have moved an entry, relative to the diagonal in its row and column.
const ROUNDING: f64 = 1e-12;
/// The same for a matrix that was computed in single precision.
const SINGLE_ROUNDING: f64 = 16.0 * f32::EPSILON as f64;

/// An entry, with its place folded into the lower triangle.
#[derive(Clone, Copy)]
pub struct Entry {
    row: u32,
    column: u32,
    /// The file has it at (column, row).
    is_upper: bool,
    pub value: f64,
    line: u64,
}

impl Entry {
    pub fn new([row, column]: [u32; 2], value: f64, line: u64) -> Self {
        Self { row: row.max(column), column: row.min(column), is_upper: row < column, value, line }
    }

    pub fn is_diagonal(&self) -> bool {
        self.row == self.column
    }

    /// The row and column as the file gives them.
    fn written(&self) -> (u32, u32) {
        let (row, column) = (self.row + 1, self.column + 1);
        if self.is_upper { (column, row) } else { (row, column) }
    }
}

pub fn assemble(mut entries: Vec<Entry>, header: &Header) -> Result<Matrix, Error> {
    entries.sort_unstable_by_key(|it| (it.column, it.row, it.is_upper, it.line));
    sum_repeats(&mut entries)?;
    join_mirrors(&mut entries, header.symmetry)?;
    check_definite(&entries, header)?;
    entries.retain(|entry| entry.value != 0.0);
    compress(&entries, header.order as usize)
}

fn sum_repeats(entries: &mut Vec<Entry>) -> Result<(), Error> {
    entries.dedup_by(|later, first| {
        let is_repeat = later.written() == first.written();
        first.value += if is_repeat { later.value } else { 0.0 };
        is_repeat
    });
    entries.iter().find(|entry| !entry.value.is_finite()).map_or(Ok(()), |entry| {
        let (row, column) = entry.written();
        Err(Problem::Overflow { row, column }.at(entry.line))
    })
}

/// Keeps one entry of each pair across the diagonal, if the two agree.
fn join_mirrors(entries: &mut Vec<Entry>, symmetry: Symmetry) -> Result<(), Error> {
    let is_pair = |a: &Entry, b: &Entry| (a.row, a.column) == (b.row, b.column);
    let root_of_diagonal = |row: u32| {
        let found = entries.binary_search_by_key(&(row, row), |it| (it.column, it.row));
        found.map_or(0.0, |at| entries[at].value.abs().sqrt())
    };
    let rounding = OnceCell::new();
    for pair in entries.chunk_by(is_pair) {
        let (entry, mirror) = match pair {
            [lower, upper] if lower.line > upper.line => (lower, upper.value),
            [lower, upper] => (upper, lower.value),
            [lone] if symmetry == Symmetry::General && !lone.is_diagonal() => (lone, 0.0),
            _ => continue,
        };
        let slack = || {
            let rounding = *rounding.get_or_init(|| rounding_of(entries));
            rounding * root_of_diagonal(entry.row) * root_of_diagonal(entry.column)
        };
        if entry.value != mirror && (entry.value - mirror).abs() > slack() {
            let ((row, column), value) = (entry.written(), entry.value);
            return Err(Problem::NotSymmetric { row, column, value, mirror }.at(entry.line));
        }
    }
    entries.dedup_by(|upper, lower| is_pair(upper, lower));
    Ok(())
}

/// The file does not name its precision. A value may be a single if the nearest one has the same
/// digits, as far as it has any. Small whole numbers were never rounded.
fn rounding_of(entries: &[Entry]) -> f64 {
    let is_single = |value: f64| {
        let single = f64::from(value as f32);
        single == value
            || format!("{value:.8e}").parse() == Ok(value)
            || (9..16).any(|digits| format!("{single:.digits$e}").parse() == Ok(value))
    };
    let is_exact = |value: f64| value.fract() == 0.0 && value.abs() <= f64::from(1 << 24);
    let values = || entries.iter().map(|entry| entry.value);
    if values().all(is_single) && !values().all(is_exact) { SINGLE_ROUNDING } else { ROUNDING }
}

/// Checks the principal minors of orders 1 and 2. A matrix that passes has an entry for each row,
/// so its order may then size an allocation.
fn check_definite(entries: &[Entry], header: &Header) -> Result<(), Error> {
    let (order, diagonal) = (header.order, || entries.iter().filter(|it| it.is_diagonal()));
    if let Some(entry) = diagonal().find(|entry| entry.value <= 0.0) {
        return Err(Problem::Diagonal { row: entry.row + 1, value: entry.value }.at(entry.line));
    }
    if header.entries < order.into() {
        return Err(Problem::TooSparse { order, entries: header.entries }.at(header.size_line));
    }
    let mut roots = Vec::new();
    for (_, entry) in (0..).zip(diagonal()).take_while(|(row, entry)| entry.row == *row) {
        roots.try_reserve(1)?;
        roots.push(entry.value.sqrt());
    }
    if roots.len() < order as usize {
        return Err(Problem::NoDiagonal { row: roots.len() as u32 + 1 }.into());
    }
    let bound = |it: &Entry| roots[it.row as usize] * roots[it.column as usize] * (1.0 + ROUNDING);
    entries.iter().find(|entry| entry.value.abs() > bound(entry)).map_or(Ok(()), |entry| {
        let (row, column) = entry.written();
        Err(Problem::Minor { row, column }.at(entry.line))
    })
}

/// The entries are sorted by column and then row, so each row's columns come out ascending.
fn compress(entries: &[Entry], order: usize) -> Result<Matrix, Error> {
    let both_triangles = entries.iter().flat_map(|it| {
        let places = [(it.row, it.column, it.value), (it.column, it.row, it.value)];
        places.into_iter().take(if it.is_diagonal() { 1 } else { 2 })
    });
    // Each row's end at first. Filling the rows from the back moves it to their start.
    let mut starts = zeros::<usize>(order + 1)?;
    both_triangles.clone().for_each(|(row, ..)| starts[row as usize] += 1);
    (0..order).for_each(|row| starts[row + 1] += starts[row]);
    let (mut columns, mut values) = (zeros(starts[order])?, zeros(starts[order])?);
    for (row, column, value) in both_triangles.rev() {
        let at = &mut starts[row as usize];
        *at -= 1;
        (columns[*at], values[*at]) = (column, value);
    }
    Ok(Matrix { starts, columns, values })
}

fn zeros<T: Clone + Default>(len: usize) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    values.try_reserve_exact(len)?;
    values.resize(len, T::default());
    Ok(values)
}
