//! Combining two arrays element by element.

use bytemuck::Pod;
use farside_dsm::{Op, Scalar};

use super::call::Operator;

/// The most bytes that an element of a reduction may have.
pub(super) const MAX_ELEMENT: usize = 64 << 10;

type Apply<'a> = dyn Fn(&mut [u8], &[u8]) + 'a;

/// An associative operation on arrays of elements, apart from their type.
pub(super) struct Fold<'a> {
    /// Leaves the result in the left operand, which stands for the lower ranks.
    pub(super) apply: Box<Apply<'a>>,
    pub(super) element_size: usize,
    pub(super) commutes: bool,
    pub(super) operator: Operator,
}

impl<'a> Fold<'a> {
    pub(super) fn builtin<T: Scalar>(op: Op) -> Self {
        Self {
            apply: Box::new(move |left, right| scalars::<T>(op, left, right)),
            element_size: size_of::<T>(),
            commutes: commutes(op),
            operator: Operator::builtin::<T>(op),
        }
    }

    pub(super) fn closure<T: Pod>(combine: impl Fn(T, T) -> T + 'a) -> Self {
        Self {
            apply: Box::new(move |left, right| elements(&combine, left, right)),
            element_size: size_of::<T>(),
            commutes: false,
            operator: Operator::Closure,
        }
    }
}

#[inline(always)]
pub(super) fn commutes(op: Op) -> bool {
    matches!(op, Op::Sum | Op::Product | Op::Min | Op::Max | Op::And | Op::Or | Op::Xor)
}

pub(super) fn or(left: &mut [u8], right: &[u8]) {
    left.iter_mut().zip(right).for_each(|(left, right)| *left |= right);
}

/// Never inlined, so that every rank runs the same instructions: the payload of a NaN that `Sum` or
/// `Product` gives is up to the compiler at each place that it expands them.
#[inline(never)]
pub(super) fn scalars<T: Scalar>(op: Op, left: &mut [u8], right: &[u8]) {
    macro_rules! a_loop_for_each {
        ($($op:ident)+) => {
            match op {
                $(Op::$op => each(left, right, |a: T, b| a.combine(Op::$op, b)),)+
                _ => each(left, right, |a: T, b| a.combine(op, b)),
            }
        };
    }
    a_loop_for_each!(Sum Product Min Max And Or Xor);
}

/// Never inlined, for the same reason as [`scalars`].
#[inline(never)]
pub(super) fn elements<T: Pod>(combine: &impl Fn(T, T) -> T, left: &mut [u8], right: &[u8]) {
    const {
        assert!(size_of::<T>() > 0, "a reduction's elements need at least one byte");
        assert!(size_of::<T>() <= MAX_ELEMENT, "a reduction's elements have at most 64 KiB");
    }
    each(left, right, combine);
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn each<T: Pod>(left: &mut [u8], right: &[u8], combine: impl Fn(T, T) -> T) {
    let size = size_of::<T>();
    for (left, right) in left.chunks_exact_mut(size).zip(right.chunks_exact(size)) {
        let (a, b) = (bytemuck::pod_read_unaligned(left), bytemuck::pod_read_unaligned(right));
        left.copy_from_slice(bytemuck::bytes_of(&combine(a, b)));
    }
}
