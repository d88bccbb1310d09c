//! The values that can be swapped atomically.

use bytemuck::Pod;
use farside_dsm::Scalar;

/// Plain data that is loaded, swapped and compared as one [`Scalar`] of the same size: a scalar
/// itself, a [`GlobalPtr`](crate::GlobalPtr), or a small struct of your own.
pub trait Atomic: Pod + Send + Sync {
    /// The scalar that has its bits.
    type Bits: Scalar;
}

impl<S: Scalar> Atomic for S {
    type Bits = S;
}

pub(crate) const fn check_size<A: Atomic>() {
    assert!(size_of::<A>() == size_of::<A::Bits>(), "`Bits` must have the type's size");
}

#[inline(always)]
pub(crate) fn to_bits<A: Atomic>(value: A) -> A::Bits {
    const { check_size::<A>() };
    bytemuck::cast(value)
}
