//! RandomAccess's numbers: the powers of x, modulo x^64 + x^2 + x + 1, over GF(2).

use std::iter;

/// The numbers that follow the first `skipped`.
pub fn numbers(skipped: u64) -> impl Iterator<Item = u64> {
    let mut number = (0..u64::BITS).rev().fold(1, |power, bit| match skipped >> bit & 1 {
        0 => product(power, power),
        _ => times_x(product(power, power)),
    });
    iter::repeat_with(move || {
        number = times_x(number);
        number
    })
}

fn times_x(number: u64) -> u64 {
    (number << 1) ^ ((number >> 63) * 0b111)
}

fn product(left: u64, right: u64) -> u64 {
    (0..u64::BITS).rev().fold(0, |sum, bit| times_x(sum) ^ ((right >> bit & 1) * left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_agrees_with_stepping() {
        let all: Vec<_> = numbers(0).take(5000).collect();
        assert_eq!([all[0], all[62], all[63], all[64]], [2, 1 << 63, 7, 14]);
        for skipped in [1, 63, 64, 1000, 4096] {
            assert!(numbers(skipped as u64).take(100).eq(all[skipped..][..100].iter().copied()));
        }
    }

    #[test]
    fn the_period_is_that_of_the_benchmark() {
        assert_eq!(numbers(1_317_624_576_693_539_401 - 1).next(), Some(1));
    }
}
