//! The numbers that atomics work on, and what can be done to them.

use bytemuck::Pod;
use num_complex::Complex;

use crate::{Error, Result};

/// How an operand is combined with the value in memory. Integer arithmetic wraps. Complex numbers
/// have no order, so calls refuse `Min` and `Max` on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// Adds the operand.
    Sum,
    /// Multiplies by the operand.
    Product,
    /// Keeps the lesser. Among floats, -0 is less than +0, and NaN loses to a number.
    Min,
    /// Keeps the greater. Among floats, +0 is greater than -0, and NaN loses to a number.
    Max,
    /// Bitwise and. On floats it works on the bits.
    And,
    /// Bitwise or. On floats it works on the bits.
    Or,
    /// Bitwise exclusive or. On floats it works on the bits.
    Xor,
    /// Stores the operand.
    Replace,
    /// Changes nothing: an atomic read.
    Keep,
}

impl Op {
    /// The inverse of `op as u8`.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        use Op::*;
        [Sum, Product, Min, Max, And, Or, Xor, Replace, Keep].get(usize::from(code)).copied()
    }

    /// Fails if this operation has no meaning for `T`.
    #[inline(always)]
    pub fn check<T: Scalar>(self) -> Result<()> {
        T::KIND.check(self)
    }
}

/// A primitive integer or float of up to 64 bits, a `Complex<f32>` or a `Complex<f64>`.
pub trait Scalar: Pod + Send + Sync + sealed::Sealed {
    /// The result of applying `op` with `operand` to this value. An operation that fails
    /// [`Op::check`] changes nothing.
    #[must_use]
    fn combine(self, op: Op, operand: Self) -> Self;
}

pub(crate) mod sealed {
    pub trait Sealed {
        const KIND: super::Kind;
        const ONE: Self;
        /// The complex conjugate.
        fn conjugate(self) -> Self;
        /// The value's bits, zero-extended. Of a [wide](super::Kind::is_wide) one, the first word.
        fn to_word(self) -> u64;
        fn from_word(word: u64) -> Self;
    }
}

macro_rules! scalars {
    ($($kind:ident $type:ident $bits:ident $sum:path, $product:path, $extreme:ident;)+) => {
        /// A [`Scalar`] type, as a value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($kind,)+ ComplexF32, ComplexF64 }

        impl Kind {
            pub(crate) fn from_code(code: u8) -> Option<Self> {
                [$(Self::$kind,)+ Self::ComplexF32, Self::ComplexF64].get(usize::from(code)).copied()
            }

            #[inline]
            pub(crate) fn size(self) -> usize {
                match self {
                    $(Self::$kind => size_of::<$type>(),)+
                    Self::ComplexF32 => size_of::<Complex<f32>>(),
                    Self::ComplexF64 => size_of::<Complex<f64>>(),
                }
            }

            #[inline]
            pub(crate) fn combine(self, old: u64, op: Op, operand: u64) -> u64 {
                match self {
                    $(Self::$kind => combine_words::<$type>(old, op, operand),)+
                    Self::ComplexF32 => combine_words::<Complex<f32>>(old, op, operand),
                    // It is wide, so no word holds one.
                    Self::ComplexF64 => old,
                }
            }
        }

        $(impl sealed::Sealed for $type {
            const KIND: Kind = Kind::$kind;
            const ONE: Self = 1 as $type;

            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self) as u64
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                bytemuck::cast(word as $bits)
            }
        }

        impl Scalar for $type {
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn combine(self, op: Op, operand: Self) -> Self {
                use sealed::Sealed;
                match op {
                    Op::Sum => $sum(self, operand),
                    Op::Product => $product(self, operand),
                    Op::Min => $extreme::<Self, false>(self, operand),
                    Op::Max => $extreme::<Self, true>(self, operand),
                    Op::And => Self::from_word(self.to_word() & operand.to_word()),
                    Op::Or => Self::from_word(self.to_word() | operand.to_word()),
                    Op::Xor => Self::from_word(self.to_word() ^ operand.to_word()),
                    Op::Replace => operand,
                    Op::Keep => self,
                }
            }
        })+
    };
}

scalars! {
    U8 u8 u8 u8::wrapping_add, u8::wrapping_mul, integer_extreme;
    U16 u16 u16 u16::wrapping_add, u16::wrapping_mul, integer_extreme;
    U32 u32 u32 u32::wrapping_add, u32::wrapping_mul, integer_extreme;
    U64 u64 u64 u64::wrapping_add, u64::wrapping_mul, integer_extreme;
    Usize usize usize usize::wrapping_add, usize::wrapping_mul, integer_extreme;
    I8 i8 u8 i8::wrapping_add, i8::wrapping_mul, integer_extreme;
    I16 i16 u16 i16::wrapping_add, i16::wrapping_mul, integer_extreme;
    I32 i32 u32 i32::wrapping_add, i32::wrapping_mul, integer_extreme;
    I64 i64 u64 i64::wrapping_add, i64::wrapping_mul, integer_extreme;
    Isize isize usize isize::wrapping_add, isize::wrapping_mul, integer_extreme;
    F32 f32 u32 std::ops::Add::add, std::ops::Mul::mul, float_extreme;
    F64 f64 u64 std::ops::Add::add, std::ops::Mul::mul, float_extreme;
}

macro_rules! complex_scalars {
    ($($kind:ident $part:ident),+) => {$(
        impl sealed::Sealed for Complex<$part> {
            const KIND: Kind = Kind::$kind;
            const ONE: Self = Self::new(1.0, 0.0);

            #[inline(always)]
            fn conjugate(self) -> Self {
                self.conj()
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&self)[..8])
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&[word, 0])[..size_of::<Self>()])
            }
        }

        impl Scalar for Complex<$part> {
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn combine(self, op: Op, operand: Self) -> Self {
                match op {
                    Op::Product => self * operand,
                    Op::Min | Op::Max => self,
                    _ => Self::new(self.re.combine(op, operand.re), self.im.combine(op, operand.im)),
                }
            }
        }
    )+};
}

complex_scalars!(ComplexF32 f32, ComplexF64 f64);

impl Kind {
    #[inline(always)]
    pub(crate) fn is_complex(self) -> bool {
        matches!(self, Self::ComplexF32 | Self::ComplexF64)
    }

    /// Whether it is longer than the processor's atomics. Only accumulates, which lock, change it.
    #[inline(always)]
    pub(crate) fn is_wide(self) -> bool {
        self == Self::ComplexF64
    }

    #[inline(always)]
    fn check(self, op: Op) -> Result<()> {
        if self.is_complex() && matches!(op, Op::Min | Op::Max) {
            return Err(Error::Unordered { op });
        }
        Ok(())
    }
}

#[inline(always)]
fn combine_words<T: Scalar>(old: u64, op: Op, operand: u64) -> u64 {
    T::from_word(old).combine(op, T::from_word(operand)).to_word()
}

#[inline(always)]
fn integer_extreme<T: Ord, const MAX: bool>(a: T, b: T) -> T {
    if MAX { a.max(b) } else { a.min(b) }
}

/// IEEE 754's `minimumNumber` or `maximumNumber`. Unlike `f64::min`, it is commutative and
/// associative bit for bit, so a result does not depend on the order in which ranks contribute.
#[cfg_attr(not(debug_assertions), inline(always))]
fn float_extreme<T: Scalar + PartialOrd, const MAX: bool>(a: T, b: T) -> T {
    let is_nan = |it: T| it.partial_cmp(&it).is_none();
    let pick = |a: T, b: T| if is_nan(b) || if MAX { a > b } else { a < b } { a } else { b };
    // The two orders differ only for two zeros or two NaNs.
    let (one, other) = (pick(a, b), pick(b, a));
    // An and of two NaNs could be infinity.
    let [and, or] = [one.to_word() & other.to_word(), one.to_word() | other.to_word()];
    T::from_word(if MAX && !is_nan(one) { and } else { or })
}

/// One atomic operation on one scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Update {
    pub(crate) kind: Kind,
    pub(crate) op: Op,
    pub(crate) operand: u64,
    /// If set, the update happens only if the scalar has exactly these bits.
    pub(crate) expected: Option<u64>,
}

impl Update {
    #[inline(always)]
    pub(crate) fn new<T: Scalar>(op: Op, operand: T) -> Self {
        Self { kind: T::KIND, op, operand: operand.to_word(), expected: None }
    }

    /// Fails unless an atomic instruction can do this.
    #[inline(always)]
    pub(crate) fn check(self) -> Result<()> {
        if self.kind.is_wide() { Err(Error::TooWide) } else { self.kind.check(self.op) }
    }
}

#[cfg(test)]
mod tests {
    use super::{Op, Scalar};

    #[test]
    fn extremes_of_floats_do_not_depend_on_order() {
        let numbers = [f64::NEG_INFINITY, -1.0, -0.0, 0.0, 2.0, f64::INFINITY];
        let signalling = [1, 2].map(|payload| f64::from_bits(f64::INFINITY.to_bits() | payload));
        let nans = [f64::NAN, -f64::NAN, signalling[0], signalling[1]];
        let all = [&numbers[..], &nans].concat();
        for op in [Op::Min, Op::Max] {
            for (a, b) in all.iter().flat_map(|&a| all.iter().map(move |&b| (a, b))) {
                let result = a.combine(op, b);
                let present = [a, b].into_iter().filter(|it| !it.is_nan());
                let expected = match op {
                    Op::Min => present.min_by(f64::total_cmp),
                    _ => present.max_by(f64::total_cmp),
                };
                assert_eq!(
                    (!result.is_nan()).then(|| result.to_bits()),
                    expected.map(f64::to_bits)
                );
                assert_eq!(result.to_bits(), b.combine(op, a).to_bits());
                for &c in &all {
                    let from_right = a.combine(op, b.combine(op, c));
                    assert_eq!(result.combine(op, c).to_bits(), from_right.to_bits());
                }
            }
        }
    }
}
