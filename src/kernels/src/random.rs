//! Random matrices whose elements any rank can generate, in any order.

/// An element of the matrix `seed`, uniform between -0.5 and 0.5. It is a multiple of 2^-40, so
/// short sums of elements are exact.
pub fn element(seed: u64, [row, column]: [usize; 2]) -> f64 {
    let position = seed << 60 ^ (row as u64) << 30 ^ column as u64;
    // Consecutive seeds give correlated first numbers, so the positions are spread out.
    let bits = fastrand::Rng::with_seed(position.wrapping_mul(0x9e37_79b9_7f4a_7c15)).u64(..);
    (bits >> 24) as i64 as f64 / (1_u64 << 40) as f64 - 0.5
}
