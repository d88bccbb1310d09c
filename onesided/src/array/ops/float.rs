//! The elements that have matrix products and norms.

use farside_dsm::Scalar;
use ndarray::{ArrayView2, ArrayViewMut2};

/// `f32` or `f64`.
pub trait Float: Scalar + PartialEq + sealed::Sealed {
    /// `c = alpha a b + beta c`, for matrices that this rank holds.
    ///
    /// # Panics
    ///
    /// If the shapes make no product, or an axis is reversed.
    fn multiply(
        alpha: Self,
        a_b: [ArrayView2<'_, Self>; 2],
        beta: Self,
        c: ArrayViewMut2<'_, Self>,
    );
}

pub(super) mod sealed {
    pub trait Sealed: Sized {
        fn widen(self) -> f64;
        fn narrow(wide: f64) -> Self;
    }
}

macro_rules! floats {
    ($($float:ident by $gemm:ident),+) => {$(
        impl Float for $float {
            fn multiply(
                alpha: Self,
                [mut a, mut b]: [ArrayView2<'_, Self>; 2],
                beta: Self,
                mut c: ArrayViewMut2<'_, Self>,
            ) {
                assert_eq!((a.ncols(), c.dim()), (b.nrows(), (a.nrows(), b.ncols())));
                // `gemm` is fastest if the result is column-major, as its transpose then is.
                if c.strides()[1] < c.strides()[0] {
                    (a, b, c) = (b.reversed_axes(), a.reversed_axes(), c.reversed_axes());
                }
                let [at_a, at_b, at_c] =
                    [a.strides(), b.strides(), c.strides()].map(|it| [it[0], it[1]]);
                assert!([at_a, at_b, at_c].as_flattened().iter().all(|&it| it >= 0), "an axis is reversed");
                // SAFETY: each pointer comes with its view's strides, the shapes agree, and `c` is
                // borrowed exclusively. `gemm` takes the stride between columns first.
                unsafe {
                    $gemm::gemm::$float::get_gemm_fn()(
                        c.nrows(), c.ncols(), a.ncols(),
                        c.as_mut_ptr(), at_c[1], at_c[0], beta != 0.0,
                        a.as_ptr(), at_a[1], at_a[0],
                        b.as_ptr(), at_b[1], at_b[0],
                        beta, alpha, false, false, false, gemm_common::Parallelism::None,
                    );
                }
            }
        }

        impl sealed::Sealed for $float {
            #[inline(always)]
            fn widen(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn narrow(wide: f64) -> Self {
                wide as Self
            }
        }
    )+};
}

floats!(f32 by gemm_f32, f64 by gemm_f64);
