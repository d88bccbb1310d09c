//! What ranks compare of an element's type. They may be different builds, so not its name or id.

use std::{any::TypeId, fmt};

use num_complex::Complex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Other,
    Unsigned,
    Signed,
    Float,
    Complex,
}

impl Kind {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn of<T: 'static>() -> Self {
        macro_rules! is_any {
            ($($it:ty),+) => { $(TypeId::of::<T>() == TypeId::of::<$it>())||+ };
        }
        if is_any!(u8, u16, u32, u64, u128, usize) {
            Self::Unsigned
        } else if is_any!(i8, i16, i32, i64, i128, isize) {
            Self::Signed
        } else if is_any!(f32, f64) {
            Self::Float
        } else if is_any!(Complex<f32>, Complex<f64>) {
            Self::Complex
        } else {
            Self::Other
        }
    }

    /// The start of the type's short name, such as `u8` or `c128`, which goes on with its bits.
    pub(crate) fn letter(self) -> Option<char> {
        match self {
            Self::Other => None,
            Self::Unsigned => Some('u'),
            Self::Signed => Some('i'),
            Self::Float => Some('f'),
            Self::Complex => Some('c'),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Element {
    kind: Kind,
    pub(crate) size: usize,
    alignment: usize,
}

impl Element {
    pub(crate) fn of<T: 'static>() -> Self {
        Self { kind: Kind::of::<T>(), size: size_of::<T>(), alignment: align_of::<T>() }
    }

    /// Bytes of no type.
    pub(crate) fn untyped(size: usize, alignment: usize) -> Self {
        Self { kind: Kind::Other, size, alignment }
    }

    /// From the low bits: the kind (3), the logarithm of the alignment (6), and the size.
    pub(crate) fn code(self) -> usize {
        self.size << 9 | (self.alignment.ilog2() as usize) << 3 | self.kind as usize
    }

    pub(crate) fn from_code(code: usize) -> Self {
        let kinds = [Kind::Other, Kind::Unsigned, Kind::Signed, Kind::Float, Kind::Complex];
        let kind = kinds.get(code % 8).copied().unwrap_or(Kind::Other);
        Self { kind, size: code >> 9, alignment: 1 << (code >> 3 & 63) }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind.letter() {
            Some(letter) => write!(f, "{letter}{}", 8 * self.size),
            None => write!(f, "{} bytes aligned to {}", self.size, self.alignment),
        }
    }
}
