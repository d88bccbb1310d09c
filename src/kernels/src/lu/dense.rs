//! Arithmetic on matrices that one rank holds.

use farside_onesided::array::{
    Float,
    ndarray::{ArrayView2, ArrayViewMut2, Axis, s},
};

/// `c -= a b`
pub fn subtract_product(c: ArrayViewMut2<f64>, a: ArrayView2<f64>, b: ArrayView2<f64>) {
    f64::multiply(-1.0, [a.reborrow(), b.reborrow()], 1.0, c);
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
