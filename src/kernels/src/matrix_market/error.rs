//! The limits on a file, and why one is refused.
//!
//! Rows, columns and lines count from 1 here, as in the file.

use std::{collections::TryReserveError, io};

pub const MAX_ORDER: u64 = i32::MAX as u64;
pub const MAX_ENTRIES: u64 = u32::MAX as u64;
pub const MAX_LINE: usize = 1 << 16;
/// Lists of entries expand 3 to 10 times, and gzip allows a thousand.
pub const MAX_EXPANSION: u64 = 100;

/// A problem, and the line that shows it if there is one.
#[derive(Debug, thiserror::Error)]
#[error("{}{problem}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Error {
    line: Option<u64>,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("cannot read it: {0}")]
    Read(io::Error),
    #[error("the gzip data is truncated; copy or download the file again")]
    GzipTruncated,
    #[error("the gzip data is damaged ({0}); copy or download the file again")]
    GzipDamaged(io::Error),
    #[error(
        "the gzip data expands more than {MAX_EXPANSION} times; if you trust it, unpack it first"
    )]
    Expansion,
    #[error("this is {found}; {remedy}")]
    Foreign { found: &'static str, remedy: &'static str },
    #[error("the line is too long for a Matrix Market file: over {MAX_LINE} bytes")]
    LongLine,
    #[error("the file is empty")]
    Empty,
    #[error(
        "the header is missing: a Matrix Market file begins with a line such as \
         `%%MatrixMarket matrix coordinate real symmetric`"
    )]
    NoBanner,
    #[error("the header says {found} where it needs {wanted}")]
    Keyword { found: String, wanted: &'static str },
    #[error("a `pattern` matrix has no values; give a real or an integer one")]
    Pattern,
    #[error("`complex` matrices are not supported; give a real or an integer one")]
    Complex,
    #[error("the matrix is not symmetric: its header says `skew-symmetric`")]
    Skew,
    #[error("the file is truncated: it ends before the matrix's size")]
    NoSize,
    #[error("the matrix is not square, and so not symmetric: it is {rows} by {columns}")]
    NotSquare { rows: u64, columns: u64 },
    #[error("the matrix is empty: it has no rows")]
    NoRows,
    #[error(
        "the size in the header is too large: it claims {claim}, and the limits are {MAX_ORDER} \
         rows and {MAX_ENTRIES} entries"
    )]
    TooLarge { claim: String },
    #[error(
        "the size in the header is too large, or the matrix is not positive definite: {order} rows \
         need as many diagonal entries, and there are only {entries} entries in all"
    )]
    TooSparse { order: u32, entries: u64 },
    #[error("expected {what}, separated by spaces or tabs, but found {text}")]
    Fields { what: &'static str, wanted: usize, found: usize, text: String },
    #[error("{0} is not a whole number of 0 or more")]
    NotWhole(String),
    #[error("{axis} index {index} is out of range: indices run from 1 to {order}")]
    OutOfRange { axis: &'static str, index: String, order: u32 },
    #[error("{0} is not a number; write values like -1.5e3, with a decimal point")]
    NotReal(String),
    #[error("{0} is not a finite number in double precision")]
    NotFinite(String),
    #[error("the entries at ({row}, {column}) have a sum that is not finite")]
    Overflow { row: u32, column: u32 },
    #[error(
        "the file is truncated, or the size in its header is too large: it ends after {found} of \
         {promised} entries"
    )]
    Truncated { found: u64, promised: u64 },
    #[error("there are more entries than the {promised} that the header promises; correct it")]
    Surplus { promised: u64 },
    #[error(
        "the matrix is not symmetric: entry ({row}, {column}) is {value:?}, but ({column}, {row}) \
         is {mirror:?}"
    )]
    NotSymmetric { row: u32, column: u32, value: f64, mirror: f64 },
    #[error("the matrix is not positive definite: diagonal entry ({row}, {row}) is {value:?}")]
    Diagonal { row: u32, value: f64 },
    #[error("the matrix is not positive definite: diagonal entry ({row}, {row}) is missing")]
    NoDiagonal { row: u32 },
    #[error(
        "the matrix is not positive definite: the square of entry ({row}, {column}) is more than \
         the product of ({row}, {row}) and ({column}, {column})"
    )]
    Minor { row: u32, column: u32 },
    #[error("the matrix is too large for the memory that this process may have")]
    Memory,
}

impl Problem {
    pub(super) fn at(self, line: u64) -> Error {
        Error { line: Some(line), problem: self }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self { line: None, problem }
    }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Problem::Memory.into()
    }
}

/// Some of the file's bytes, made short and safe to print.
pub(super) fn quote(bytes: &[u8]) -> String {
    let (shown, rest) = bytes.split_at(bytes.len().min(60));
    format!("`{}{}`", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
}
