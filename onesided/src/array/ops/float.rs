//! The elements that have matrix products and norms.

use bytemuck::Zeroable;
use farside_dsm::Scalar;
use ndarray::{Array2, ArrayView2, ArrayViewMut2};
use num_complex::Complex;

/// `f32`, `f64`, or a `Complex` of one.
pub trait Float: Scalar + PartialEq + sealed::Sealed {
    /// The type of its norm: `f32` or `f64`.
    type Real: Float;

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
        /// The number, or its real and imaginary parts.
        fn parts(self) -> impl Iterator<Item = f64>;
        fn from_real(real: f64) -> Self;
        fn halved(self) -> Self;
    }
}

/// A matrix as `gemm` takes it.
#[derive(Clone, Copy)]
struct Matrix<R> {
    first: *mut R,
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<R> Matrix<R> {
    fn new(first: *const R, (rows, columns): (usize, usize), strides: &[isize]) -> Self {
        assert!(strides.iter().all(|&stride| stride >= 0), "an axis is reversed");
        Self { first: first.cast_mut(), shape: [rows, columns], strides: [strides[0], strides[1]] }
    }

    fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }
}

impl<R> Matrix<Complex<R>> {
    /// The real matrix that has two columns for each of this one's, which must be adjacent.
    fn interleaved(self) -> Matrix<R> {
        let Self { first, shape: [rows, columns], strides } = self;
        let strides = [strides[0].wrapping_mul(2), 1];
        Matrix { first: first.cast(), shape: [rows, 2 * columns], strides }
    }
}

macro_rules! floats {
    ($($float:ident by $gemm:ident),+) => {$(
        impl Matrix<$float> {
            /// `self = alpha a b + beta self`.
            ///
            /// # Safety
            /// `a` and `b` must be readable, and `self` borrowed exclusively.
            unsafe fn multiply(self, alpha: $float, [a, b]: [Self; 2], beta: $float) {
                assert_eq!((a.shape[1], self.shape), (b.shape[0], [a.shape[0], b.shape[1]]));
                // `gemm` is fastest if the result is column-major, as its transpose then is.
                let [a, b, c] = match self.strides[1] < self.strides[0] {
                    true => [b, a, self].map(Self::transposed),
                    false => [a, b, self],
                };
                // SAFETY: the caller's promise, and the shapes agree. `gemm` takes the stride
                // between columns first.
                unsafe {
                    $gemm::gemm::$float::get_gemm_fn()(
                        c.shape[0], c.shape[1], a.shape[1],
                        c.first, c.strides[1], c.strides[0], beta != 0.0,
                        a.first, a.strides[1], a.strides[0],
                        b.first, b.strides[1], b.strides[0],
                        beta, alpha, false, false, false, gemm_common::Parallelism::None,
                    );
                }
            }
        }

        impl Float for $float {
            type Real = Self;

            fn multiply(
                alpha: Self,
                a_b: [ArrayView2<'_, Self>; 2],
                beta: Self,
                mut c: ArrayViewMut2<'_, Self>,
            ) {
                let a_b = a_b.map(|it| Matrix::new(it.as_ptr(), it.dim(), it.strides()));
                let c = Matrix::<Self>::new(c.as_mut_ptr(), c.dim(), c.strides());
                // SAFETY: each matrix is a view that is borrowed for this call, `c` exclusively.
                unsafe { c.multiply(alpha, a_b, beta) }
            }
        }

        impl sealed::Sealed for $float {
            #[inline(always)]
            fn parts(self) -> impl Iterator<Item = f64> {
                std::iter::once(self.into())
            }

            #[inline(always)]
            fn from_real(real: f64) -> Self {
                real as Self
            }

            #[inline(always)]
            fn halved(self) -> Self {
                self * 0.5
            }
        }

        impl Float for Complex<$float> {
            type Real = $float;

            #[inline]
            fn multiply(
                alpha: Self,
                a_b: [ArrayView2<'_, Self>; 2],
                beta: Self,
                c: ArrayViewMut2<'_, Self>,
            ) {
                multiply_complex(alpha, a_b, beta, c, |c, a_b, beta| {
                    // SAFETY: `multiply_complex` makes that promise.
                    unsafe { c.multiply(1.0, a_b, beta) }
                });
            }
        }

        impl sealed::Sealed for Complex<$float> {
            #[inline(always)]
            fn parts(self) -> impl Iterator<Item = f64> {
                [self.re.into(), self.im.into()].into_iter()
            }

            #[inline(always)]
            fn from_real(real: f64) -> Self {
                Self::new(real as $float, 0.0)
            }

            #[inline(always)]
            fn halved(self) -> Self {
                self * 0.5
            }
        }
    )+};
}

floats!(f32 by gemm_f32, f64 by gemm_f64);

/// One real product does the work. With the parts of `a` and `c` as columns of their own, a row of
/// `b` becomes two: itself for the real part of `a`, and `i` times itself for the imaginary one.
///
/// `multiply_real` gets a result that is borrowed exclusively, and readable operands.
fn multiply_complex<R: Float + std::ops::Neg<Output = R>>(
    alpha: Complex<R>,
    [a, b]: [ArrayView2<'_, Complex<R>>; 2],
    beta: Complex<R>,
    mut c: ArrayViewMut2<'_, Complex<R>>,
    multiply_real: fn(Matrix<R>, [Matrix<R>; 2], R),
) where
    Complex<R>: Float,
{
    if c.nrows() > 0 && c.ncols() > 1 && c.strides()[1] != 1 {
        let mut by_rows = c.as_standard_layout().into_owned();
        multiply_complex(alpha, [a, b], beta, by_rows.view_mut(), multiply_real);
        return c.assign(&by_rows);
    }
    let times = |x: Complex<R>, y| x.combine(farside_dsm::Op::Product, y);
    let beta = if beta.im == Zeroable::zeroed() {
        beta.re
    } else {
        c.mapv_inplace(|it| times(it, beta));
        R::ONE
    };
    let doubled = Array2::from_shape_fn((2 * b.nrows(), b.ncols()), |(row, column)| {
        let element = b[[row / 2, column]];
        let scaled = if alpha == Complex::new(R::ONE, R::zeroed()) {
            element
        } else {
            times(alpha, element)
        };
        if row % 2 == 0 { scaled } else { Complex::new(-scaled.im, scaled.re) }
    });
    let a = a.as_standard_layout();
    let a_b = [a.view(), doubled.view()]
        .map(|it| Matrix::new(it.as_ptr(), it.dim(), it.strides()).interleaved());
    multiply_real(Matrix::new(c.as_mut_ptr(), c.dim(), c.strides()).interleaved(), a_b, beta);
}
