//! The usual ways to combine values in [`Group::reduce`](super::Group::reduce).
//!
//! Each sets every element of `into` from itself and the one of `other` at the same index.
//! Integers wrap, and complex numbers are ordered by their modulus. Among floats, -0 is less than
//! +0, and NaN loses to a number. None is collective.

use super::{Complex, Item};

/// An [`Item`] with arithmetic. They all have it.
pub trait Number: Item {
    /// The sum.
    fn plus(self, other: Self) -> Self;
    /// The product.
    fn times(self, other: Self) -> Self;
    /// Whether it comes before `other`.
    fn is_below(self, other: Self) -> bool;
    /// Whether it has no place in that order.
    fn is_unordered(self) -> bool;
}

/// Adds.
///
/// ```
/// # use farside_pvm::{Complex, fold};
/// let mut values = [1, 5];
/// fold::sum(&mut values, &[2, 2]);
/// fold::min(&mut values, &[9, 4]);
/// fold::max(&mut values, &[0, 6]);
/// assert_eq!(values, [3, 6]);
///
/// let mut square = [Complex([0.0, 1.0])];
/// fold::product(&mut square, &[Complex([0.0, 1.0])]);
/// assert_eq!(square, [Complex([-1.0, 0.0])]);
/// ```
pub fn sum<T: Number>(into: &mut [T], other: &[T]) {
    combine(into, other, T::plus);
}

/// Multiplies.
pub fn product<T: Number>(into: &mut [T], other: &[T]) {
    combine(into, other, T::times);
}

/// Keeps the lesser.
pub fn min<T: Number>(into: &mut [T], other: &[T]) {
    combine(into, other, |a, b| if b.is_below(a) || a.is_unordered() { b } else { a });
}

/// Keeps the greater.
pub fn max<T: Number>(into: &mut [T], other: &[T]) {
    combine(into, other, |a, b| if a.is_below(b) || a.is_unordered() { b } else { a });
}

fn combine<T: Copy>(into: &mut [T], other: &[T], each: impl Fn(T, T) -> T) {
    into.iter_mut().zip(other).for_each(|(into, other)| *into = each(*into, *other));
}

macro_rules! numbers {
    ($($type:ty),*: |$a:ident, $b:ident| $plus:expr, $times:expr, $is_below:expr) => {$(
        impl Number for $type {
            fn plus(self, $b: Self) -> Self {
                let $a = self;
                $plus
            }

            fn times(self, $b: Self) -> Self {
                let $a = self;
                $times
            }

            fn is_below(self, $b: Self) -> bool {
                let $a = self;
                $is_below
            }

            fn is_unordered(self) -> bool {
                !self.eq(&self)
            }
        }
    )*};
}

numbers!(u8, i8, i16, u16, i32, u32, i64, u64: |a, b| a.wrapping_add(b), a.wrapping_mul(b), a < b);
numbers!(f32, f64: |a, b| a + b, a * b, a <= b && a.total_cmp(&b).is_lt());
numbers!(Complex<f32>, Complex<f64>: |a, b|
    Self([a.0[0] + b.0[0], a.0[1] + b.0[1]]),
    Self([a.0[0] * b.0[0] - a.0[1] * b.0[1], a.0[0] * b.0[1] + a.0[1] * b.0[0]]),
    a.0[0].hypot(a.0[1]) < b.0[0].hypot(b.0[1])
);

#[cfg(test)]
mod tests {
    #[test]
    fn zeros_and_nans_give_the_same_in_either_order() {
        let (left, right) = ([0.0, -0.0, f64::NAN, 1.0], [-0.0, 0.0, 1.0, f64::NAN]);
        let (mut least, mut greatest) = (left, left);
        super::min(&mut least, &right);
        super::max(&mut greatest, &right);
        assert_eq!(least.map(f64::to_bits), [-0.0, -0.0, 1.0, 1.0].map(f64::to_bits));
        assert_eq!(greatest.map(f64::to_bits), [0.0, 0.0, 1.0, 1.0].map(f64::to_bits));
    }
}
