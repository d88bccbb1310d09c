//! Arithmetic on matrices that one rank holds.

use farside_onesided::array::ndarray::{ArrayView2, ArrayViewMut2, Axis, s};

/// `c -= a b`
pub fn subtract_product(mut c: ArrayViewMut2<f64>, a: ArrayView2<f64>, b: ArrayView2<f64>) {
    let ((rows, depth), columns) = (a.dim(), b.ncols());
    assert!(c.dim() == (rows, columns) && b.nrows() == depth, "the shapes make no product");
    let [[c_down, c_across], [a_down, a_across], [b_down, b_across]] =
        [c.strides(), a.strides(), b.strides()].map(|strides| [strides[0], strides[1]]);
    // SAFETY: each pointer comes with its view's own shape and strides. `c` is borrowed mutably, so
    // it overlaps neither the others nor itself.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            rows, columns, depth,
            c.as_mut_ptr(), c_across, c_down, true,
            a.as_ptr(), a_across, a_down,
            b.as_ptr(), b_across, b_down,
            1.0, -1.0, false, false, false, gemm::Parallelism::None,
        );
    };
}

/// `b = L⁻¹ b`, where L is `lower` below its diagonal and has ones on it. Recursive, so that all
/// the work is in matrix products.
pub fn solve_unit_lower(lower: ArrayView2<f64>, b: ArrayViewMut2<f64>) {
    if b.nrows() > 1 {
        let half = b.nrows() / 2;
        let (mut top, mut bottom) = b.split_at(Axis(0), half);
        solve_unit_lower(lower.slice(s![..half, ..half]), top.view_mut());
        subtract_product(bottom.view_mut(), lower.slice(s![half.., ..half]), top.view());
        solve_unit_lower(lower.slice(s![half.., half..]), bottom);
    }
}
