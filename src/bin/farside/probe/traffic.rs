//! A traffic matrix: a line for each source, with the bytes that it sends to each rank.

use std::path::Path;

use csv::ReaderBuilder;
use farside_runtime::text;

use crate::error::{Error, Result};

/// Far above the size of a file for 256 ranks.
const LIMIT: usize = 16 << 20;

#[derive(Debug, PartialEq)]
pub struct Traffic(pub Vec<Vec<f64>>);

impl Traffic {
    pub fn read(path: &Path, ranks: usize) -> Result<Self> {
        let text = text::read(path, LIMIT).map_err(|cause| cause.to_string());
        text.and_then(|text| Self::parse(&text, ranks))
            .map_err(|problem| Error::Traffic { path: path.into(), problem })
    }

    fn parse(text: &str, ranks: usize) -> Result<Self, String> {
        let mut rows = Vec::new();
        for (line, number) in text::lines(text).zip(1..) {
            let line =
                line.split('#').next().unwrap_or(line).trim_end_matches([',', ';', ' ', '\t']);
            // Excel names its delimiter on a first line such as `sep=;`.
            if !(line.trim().is_empty() || number == 1 && line.starts_with("sep=")) {
                let row = parse_row(line, ranks);
                rows.push(row.map_err(|problem| format!("line {number} {problem}"))?);
            }
        }
        match rows.len() {
            len if len == ranks => Ok(Self(rows)),
            len => Err(format!("it has {len} rows; {}", remedy(ranks))),
        }
    }

    /// What a rank sends to itself costs nothing.
    pub fn bytes(&self, from: usize, to: usize) -> f64 {
        if from == to { 0.0 } else { self.0[from][to] }
    }
}

/// Each line has its own delimiter.
fn parse_row(line: &str, ranks: usize) -> Result<Vec<f64>, String> {
    let delimiter = [b';', b'\t', b','].into_iter().find(|it| line.as_bytes().contains(it));
    let fields = match delimiter {
        Some(delimiter) => {
            let mut reader = ReaderBuilder::new().delimiter(delimiter).from_reader(line.as_bytes());
            reader.headers().map_err(|error| format!("is not CSV: {error}"))?.clone()
        }
        None => line.split_whitespace().collect(),
    };
    let row = fields.iter().map(parse_field).collect::<Result<Vec<_>, _>>()?;
    match row.len() {
        len if len == ranks => Ok(row),
        len => Err(format!("has {len} numbers; {}", remedy(ranks))),
    }
}

fn parse_field(field: &str) -> Result<f64, String> {
    let field = field.trim().trim_matches('"');
    // Some locales write 2048 as 2.048.
    let may_be_thousands =
        field.split_once('.').is_some_and(|(_, it)| it.len() == 3 && it.parse::<u16>().is_ok());
    match field.parse::<f64>() {
        Ok(bytes @ 1.0..1e3) if may_be_thousands && bytes.fract() != 0.0 => {
            Err(format!("has {field:?}; give whole bytes, with no thousands separator"))
        }
        Ok(bytes @ 0.0..=1e30) => Ok(bytes),
        _ => {
            let field: String = field.chars().take(24).collect();
            Err(format!("has {field:?}; give only numbers of bytes, such as 0, 4096 or 1.5e9"))
        }
    }
}

fn remedy(ranks: usize) -> String {
    format!("the probe has {ranks} ranks, and must have as many as the program")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matrix_reads_the_same_however_it_was_saved() {
        for text in [
            "0,1500\n2,0\n",
            "\u{feff}0;1500;\r\n\r\n2;0;\r\n;;\r\n",
            "# bytes\n\"0\", \"1.5E+03\"\n2,0",
            "  0   1500\n2\t0 # last\n",
            "0,1500\r2,0\r",
            "sep=;\n0.000;1500.000\n2.000;0.000",
        ] {
            assert_eq!(
                Traffic::parse(text, 2),
                Ok(Traffic(vec![vec![0.0, 1500.0], vec![2.0, 0.0]]))
            );
        }
    }

    #[test]
    fn a_bad_matrix_is_refused_by_line() {
        for (text, problem) in [
            ("0,1\n-2,0", "line 2 has \"-2\""),
            ("0;1,5\n2;0", "line 1 has \"1,5\""),
            ("0;1\n2.048;0", "line 2 has \"2.048\"; give whole bytes"),
            ("0,nan\n2,0", "line 1 has \"nan\""),
            ("0,1\n\n2,0,3", "line 3 has 3 numbers"),
            ("0,1", "it has 1 rows"),
        ] {
            assert!(Traffic::parse(text, 2).unwrap_err().starts_with(problem), "{text}");
        }
    }
}
