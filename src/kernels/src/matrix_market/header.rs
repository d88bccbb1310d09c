//! The banner and the line of sizes.

use std::io::Read;

use super::{
    error::{Error, MAX_ENTRIES, MAX_ORDER, Problem, quote},
    fields,
    lines::Lines,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Coordinate,
    Array,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Symmetry {
    General,
    Symmetric,
}

pub struct Header {
    pub format: Format,
    pub symmetry: Symmetry,
    /// The number of rows, and of columns.
    pub order: u32,
    /// How many lines of data follow.
    pub entries: u64,
    pub size_line: u64,
}

impl Header {
    pub fn read(lines: &mut Lines<impl Read>) -> Result<Self, Error> {
        let (format, symmetry) = find_banner(lines)?;
        let Some(line) = lines.next_data()? else { return Err(Problem::NoSize.at(lines.number())) };
        let (order, entries) =
            sizes(line.text, format, symmetry).map_err(|problem| problem.at(line.number))?;
        Ok(Self { format, symmetry, order, entries, size_line: line.number })
    }

    /// The row and column of each value of an `array`, which lists column after column.
    pub fn array_places(&self) -> impl Iterator<Item = [u32; 2]> {
        (0..self.order).flat_map(|column| {
            let first = if self.symmetry == Symmetry::Symmetric { column } else { 0 };
            (first..self.order).map(move |row| [row, column])
        })
    }
}

fn find_banner(lines: &mut Lines<impl Read>) -> Result<(Format, Symmetry), Error> {
    while let Some(line) = lines.next_text()? {
        let text = line.text.to_ascii_lowercase();
        let marks = text.iter().take_while(|&&byte| byte == b'%').count();
        if marks == 0 {
            return Err(foreign(line.text).map_or(Problem::NoBanner.at(line.number), Error::from));
        }
        let words: Vec<_> = fields::split(&text[marks..]).collect();
        if let [b"matrixmarket", words @ ..] = &words[..] {
            return banner(words).map_err(|problem| problem.at(line.number));
        }
    }
    Err(if lines.number() == 0 { Problem::Empty } else { Problem::NoBanner }.into())
}

/// Recognises archives and other formats by their first line.
fn foreign(text: &[u8]) -> Option<Problem> {
    let (found, remedy) = match text {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => ("UTF-16 text", "save it as UTF-8 or ASCII"),
        [b'P', b'K', 3, 4, ..] => ("a zip archive", "extract the .mtx file from it"),
        [b'B', b'Z', b'h', ..] | [0xfd, b'7', b'z', ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            ("compressed, but not with gzip", "unpack it first")
        }
        _ if text.get(257..262) == Some(b"ustar") => {
            ("a tar archive", "extract the .mtx file from it")
        }
        _ => return None,
    };
    Some(Problem::Foreign { found, remedy })
}

fn banner(words: &[&[u8]]) -> Result<(Format, Symmetry), Problem> {
    let word = |nth: usize| words.get(nth).copied().unwrap_or(b"nothing");
    let unknown = |nth, wanted| Err(Problem::Keyword { found: quote(word(nth)), wanted });
    if word(0) != b"matrix" {
        return unknown(0, "`matrix`");
    }
    let format = match word(1) {
        b"coordinate" => Format::Coordinate,
        b"array" => Format::Array,
        _ => return unknown(1, "`coordinate` or `array`"),
    };
    match word(2) {
        b"real" | b"double" | b"integer" | b"unsigned-integer" => {}
        b"pattern" => return Err(Problem::Pattern),
        b"complex" => return Err(Problem::Complex),
        _ => return unknown(2, "`real` or `integer`"),
    }
    match word(3) {
        b"general" => Ok((format, Symmetry::General)),
        b"symmetric" | b"hermitian" => Ok((format, Symmetry::Symmetric)),
        b"skew-symmetric" => Err(Problem::Skew),
        _ => unknown(3, "`general` or `symmetric`"),
    }
}

/// The order and the number of entries.
fn sizes(text: &[u8], format: Format, symmetry: Symmetry) -> Result<(u32, u64), Problem> {
    let (rows, columns, entries) = match format {
        Format::Coordinate => {
            let [rows, columns, entries] =
                fields::exactly(text, "the numbers of rows, columns and entries")?;
            (fields::whole(rows)?, fields::whole(columns)?, fields::whole(entries)?)
        }
        Format::Array => {
            let [rows, columns] = fields::exactly(text, "the numbers of rows and columns")?;
            let (rows, columns) = (fields::whole(rows)?, fields::whole(columns)?);
            let entries = match symmetry {
                Symmetry::General => rows.saturating_mul(rows),
                Symmetry::Symmetric => rows.saturating_mul(rows.saturating_add(1)) / 2,
            };
            (rows, columns, entries)
        }
    };
    if rows.max(columns) > MAX_ORDER || entries > MAX_ENTRIES {
        Err(Problem::TooLarge { claim: quote(text) })
    } else if rows != columns {
        Err(Problem::NotSquare { rows, columns })
    } else if rows == 0 {
        Err(Problem::NoRows)
    } else {
        Ok((rows as u32, entries))
    }
}
