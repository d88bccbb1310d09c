//! Matrix Market files, plain or gzipped, and `.npy` headers. A matrix that is read must be sound.

#![no_main]

use farside_kernels::matrix_market::{self, Matrix};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match matrix_market::read(input) {
        Ok(matrix) => check(&matrix),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    let _ = farside::array::npy::decode(input);
});

fn check(Matrix { starts, columns, values }: &Matrix) {
    let row = |row: usize| &columns[starts[row]..starts[row + 1]];
    let entry = |at: usize, column: usize| {
        row(at).binary_search(&(column as u32)).ok().map(|nth| values[starts[at] + nth])
    };
    assert!(values.iter().all(|value| value.is_finite()));
    for at in 0..starts.len() - 1 {
        assert!(row(at).is_sorted_by(|a, b| a < b) && entry(at, at) > Some(0.0));
        for column in row(at).iter().map(|&column| column as usize) {
            assert_eq!(entry(at, column), entry(column, at));
        }
    }
}
