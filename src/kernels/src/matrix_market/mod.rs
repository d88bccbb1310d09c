//! Reads a real symmetric matrix from a Matrix Market file, plain or gzipped.
//!
//! The file is not trusted. Memory grows with the entries that are there, never with a size that
//! the file claims.

mod assembly;
mod error;
mod fields;
mod header;
mod lines;

use std::io::Read;

pub use self::error::Error;
use self::{
    assembly::Entry,
    error::Problem,
    header::{Format, Header},
    lines::{Line, Lines},
};

/// A symmetric matrix with a positive diagonal, as compressed rows. Both triangles are stored,
/// without zeros, and each row's columns ascend.
#[derive(Debug, Default, PartialEq)]
pub struct Matrix {
    /// Where each row begins in `columns` and `values`, and then their length.
    pub starts: Vec<usize>,
    /// The column of each entry, from 0.
    pub columns: Vec<u32>,
    /// The value of each entry.
    pub values: Vec<f64>,
}

/// Reads a matrix, and refuses one whose entries show that it is not symmetric positive definite.
///
/// Entries that name the same place are summed. A file that calls itself symmetric may hold either
/// triangle, or both if they agree.
pub fn read(source: impl Read) -> Result<Matrix, Error> {
    let mut lines = Lines::new(source)?;
    let header = Header::read(&mut lines)?;
    let (mut entries, mut found) = (Vec::new(), 0);
    let mut array_places = header.array_places();
    while let Some(line) = lines.next_data()? {
        if found == header.entries {
            return Err(Problem::Surplus { promised: header.entries }.at(line.number));
        }
        let truncated = Problem::Truncated { found, promised: header.entries };
        let entry = match header.format {
            Format::Coordinate => coordinate_entry(&line, header.order),
            Format::Array => array_entry(&line, array_places.next().unwrap_or_default()),
        };
        let entry = entry.map_err(|problem| match problem {
            Problem::Fields { found, wanted, .. } if line.is_unfinished && found < wanted => {
                truncated
            }
            _ if line.is_unfinished && found + 1 < header.entries => truncated,
            problem => problem,
        });
        let entry = entry.map_err(|problem| problem.at(line.number))?;
        found += 1;
        if header.format == Format::Coordinate || entry.value != 0.0 || entry.is_diagonal() {
            entries.try_reserve(1)?;
            entries.push(entry);
        }
    }
    if found < header.entries {
        return Err(Problem::Truncated { found, promised: header.entries }.at(lines.number()));
    }
    assembly::assemble(entries, &header)
}

fn coordinate_entry(line: &Line, order: u32) -> Result<Entry, Problem> {
    let [row, column, value] = fields::exactly(line.text, "a row, a column and a value")?;
    let place = [fields::index(row, "row", order)?, fields::index(column, "column", order)?];
    Ok(Entry::new(place, fields::real(value)?, line.number))
}

fn array_entry(line: &Line, place: [u32; 2]) -> Result<Entry, Problem> {
    let [value] = fields::exactly(line.text, "one value, as the header says `array`")?;
    Ok(Entry::new(place, fields::real(value)?, line.number))
}
