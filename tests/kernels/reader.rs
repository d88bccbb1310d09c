//! Matrix Market files as people save them, and as they break.

use std::io::{self, Read};

use farside_kernels::matrix_market::{Matrix, read};

use crate::files::{gzip, symmetric};

const CLEAN: &str = "%%MatrixMarket matrix coordinate real symmetric
% a comment
3 3 5
1 1 40
2 1 -10
2 2 50
3 2 20
3 3 60
";

fn clean() -> Matrix {
    Matrix {
        starts: vec![0, 2, 5, 7],
        columns: vec![0, 1, 0, 1, 2, 1, 2],
        values: vec![40.0, -10.0, -10.0, 50.0, 20.0, 20.0, 60.0],
    }
}

fn with(old: &str, new: &str) -> String {
    assert!(CLEAN.contains(old), "{old}");
    CLEAN.replace(old, new)
}

fn whole() -> String {
    with("3 3 5", "3 3 7") + "1 2 -10\n2 3 20\n"
}

/// Gives a byte at a time, and is interrupted before each.
struct Trickle<'a>(&'a [u8], bool);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 = !self.1;
        if self.1 { Err(io::ErrorKind::Interrupted.into()) } else { self.0.read(&mut buffer[..1]) }
    }
}

#[track_caller]
fn refused(file: impl AsRef<[u8]>, words: &str) {
    let message = read(file.as_ref()).unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn every_spelling_gives_the_same_matrix() {
    let array = "%%MatrixMarket matrix array real";
    for text in [
        CLEAN.into(),
        with("\n", "\r\n"),
        with("\n", "\r"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.to_uppercase(),
        CLEAN.to_lowercase(),
        with(" ", "\t"),
        with(" ", "  \t "),
        format!("\n \n{}", with("\n", " \n\n\t\n  ")),
        format!("% a title\n{}% the end", with("2 2 50", "% among entries\n2 2 50 % after one")),
        with("%%", "%"),
        CLEAN.trim_end().into(),
        with("0\n", ".0D+01\n"),
        with("0\n", "d1\n"),
        with("40", "+.4Q2"),
        with("40", "0.4+002"),
        with("3 2 20", "3.0000e+00 2.0000e+00 2.0000E+01"),
        with("real", "integer"),
        with("real", "double"),
        with("symmetric", "hermitian"),
        with("2 1 -10", "1 2 -10"),
        whole(),
        whole().replace("symmetric", "general"),
        whole().replace("symmetric", "general").replace("2 3 20", "2 3 20.000000000000004"),
        with("3 3 5", "3 3 7").replace("2 2 50", "2 2 70") + "3 1 0\n2 2 -20\n",
        format!("{array} symmetric\n3 3\n40\n-10\n0\n50\n20\n60\n"),
        format!("{array} general\n3 3\n40\n-10\n0\n-10\n50\n20\n0\n20\n60\n"),
    ] {
        let (head, tail) = text.as_bytes().split_at(60);
        for bytes in [text.clone().into_bytes(), gzip(&text), [gzip(head), gzip(tail)].concat()] {
            assert_eq!(read(&bytes[..]).expect(&text), clean(), "{text}");
            assert_eq!(read(Trickle(&bytes, false)).expect(&text), clean(), "{text}");
        }
    }
}

#[test]
fn a_bad_line_is_named() {
    for (old, new, words) in [
        ("%%MatrixMarket matrix coordinate real symmetric\n", "", "line 2: the header is missing"),
        ("matrix", "vector", "line 1: the header says `vector` where it needs `matrix`"),
        ("coordinate", "sparse", "line 1: the header says `sparse`"),
        (" symmetric", "", "needs `general` or `symmetric`"),
        ("real", "pattern", "line 1: a `pattern` matrix has no values"),
        ("real", "complex", "line 1: `complex` matrices are not supported"),
        ("symmetric", "skew-symmetric", "line 1: the matrix is not symmetric"),
        ("symmetric", "general", "line 5: the matrix is not symmetric: entry (2, 1) is -10.0, but"),
        ("3 3 5", "3 4 5", "line 3: the matrix is not square"),
        ("3 3 5", "0 0 0", "line 3: the matrix is empty"),
        ("3 3 5", "3 3", "line 3: expected the numbers of rows, columns and entries"),
        ("3 3 5", "-3 -3 5", "line 3: `-3` is not a whole number"),
        ("3 3 5", "3 3 4", "line 8: there are more entries than the 4"),
        ("3 3 5", "3 3 4000000000", "too large: it ends after 5 of 4000000000 entries"),
        ("3 3 5", "3 3 99999999999999999999999", "line 3: the size in the header is too large"),
        ("3 3 5", "4294967299 4294967299 5", "line 3: the size in the header is too large"),
        ("3 3 5", "2000000000 2000000000 5", "line 3: the size in the header is too large"),
        ("3 3 5", "4 4 5", "not positive definite: diagonal entry (4, 4) is missing"),
        ("2 2 50", "3 1 1", "not positive definite: diagonal entry (2, 2) is missing"),
        ("3 2 20", "4 2 20", "line 7: row index `4` is out of range: indices run from 1 to 3"),
        ("3 2 20", "3 0 20", "line 7: column index `0` is out of range"),
        ("3 2 20", "-3 2 20", "line 7: row index `-3` is out of range"),
        ("3 2 20", "4294967299 2 20", "line 7: row index `4294967299` is out of range"),
        ("3 2 20", "2.5 2 20", "line 7: `2.5` is not a whole number"),
        ("3 2 20", "3 2", "line 7: expected a row, a column and a value"),
        ("3 2 20", "3 2 20 0", "line 7: expected a row, a column and a value"),
        ("3 2 20", "3,2,20", "separated by spaces or tabs, but found `3,2,20`"),
        ("20", "2,5", "line 7: `2,5` is not a number"),
        ("20", "20%", "line 7: `20%` is not a number"),
        ("20", "\x1b[2J", "line 7: `\\x1b[2J` is not a number"),
        ("20", "NaN", "line 7: `NaN` is not a finite number"),
        ("20", "-inf", "line 7: `-inf` is not a finite number"),
        ("20", "1D999", "line 7: `1D999` is not a finite number"),
        ("50", "-50", "line 6: the matrix is not positive definite: diagonal entry (2, 2) is -50"),
        ("50", "0", "line 6: the matrix is not positive definite: diagonal entry (2, 2) is 0"),
        ("20", "55", "line 7: the matrix is not positive definite: the square of entry (3, 2)"),
        ("40\n2 1 -10", "1e308\n1 1 1e308", "line 4: the entries at (1, 1) have a sum that is not"),
    ] {
        refused(with(old, new), words);
        refused(with(old, new).replace('\n', "\r\n"), words);
    }
    refused(whole().replace("2 3 20", "2 3 21"), "line 10: the matrix is not symmetric");
    refused("%%MatrixMarket matrix array real general\n99999 99999\n1\n", "too large");
}

#[test]
fn mirrored_singles_may_differ_by_their_rounding() {
    let with_mirror = |value: &str| {
        format!(
            "%%MatrixMarket matrix coordinate real general\n2 2 4\n1 1 1\n2 2 1\n1 2 0.3\n2 1 {value}\n"
        )
    };
    for single in ["0.30000004", "3.0000004172e-01", "0.300000041723251", "0.30000004172325134"] {
        assert!(read(with_mirror(single).as_bytes()).is_ok(), "{single}");
    }
    refused(with_mirror("0.3001"), "not symmetric");
    refused(with_mirror("0.300000041234567"), "not symmetric");
}

/// Only a cut within the last value leaves a well-formed file.
#[test]
fn every_cut_is_called_truncated() {
    let (entries, last_value) = (CLEAN.find("1 1 40").unwrap(), CLEAN.find("60").unwrap());
    (entries..=last_value).for_each(|len| refused(&CLEAN[..len], "truncated"));
    refused(&CLEAN[..CLEAN.find("3 3 5").unwrap()], "line 2: the file is truncated");
    (0..entries).for_each(|len| assert!(read(&CLEAN.as_bytes()[..len]).is_err()));
    let packed = gzip(CLEAN);
    (2..packed.len()).for_each(|len| refused(&packed[..len], "truncated"));
}

#[test]
fn other_kinds_of_file_are_named() {
    refused("", "empty");
    let utf16 = format!("\u{feff}{CLEAN}");
    refused(utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "UTF-16");
    refused(gzip(format!("{:\0<257}{:\0<255}{CLEAN}", "a/a.mtx", "ustar")), "tar archive");
    let mut packed = gzip(CLEAN);
    *packed.iter_mut().nth_back(5).unwrap() ^= 1;
    refused(packed, "damaged");
}

#[test]
fn input_without_end_is_refused() {
    let endless = CLEAN.as_bytes().chain(io::repeat(b' '));
    assert!(read(endless).unwrap_err().to_string().starts_with("line 9: the line is too long"));
    let comment = gzip([&[b'%'; 60_000][..], b"\n"].concat());
    refused([gzip(CLEAN), comment.repeat(1000)].concat(), "expands more than 100 times");
}

#[test]
fn entries_in_any_order_make_sorted_rows() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..256 {
        let (order, lower) = (random.usize(1..8), [(); 64].map(|()| random.i32(-1..=1)));
        let entry = |i: usize, j: usize| {
            if i == j { 9.0 + i as f64 } else { f64::from(lower[8 * i.max(j) + i.min(j)]) }
        };
        let text = symmetric(order, entry);
        let mut lines: Vec<_> = text.lines().collect();
        random.shuffle(&mut lines[2..]);

        let mut expected = Matrix { starts: vec![0], ..Matrix::default() };
        for i in 0..order {
            for j in (0..order).filter(|&j| entry(i, j) != 0.0) {
                expected.columns.push(j as u32);
                expected.values.push(entry(i, j));
            }
            expected.starts.push(expected.values.len());
        }
        assert_eq!(read(lines.join("\n").as_bytes()).unwrap(), expected);
    }
}
