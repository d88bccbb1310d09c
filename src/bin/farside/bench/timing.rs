//! How a row is timed.

use std::time::Instant;

use farside::Result;

const ROUNDS: usize = 7;
/// With the warm-up.
pub const REPEATS: usize = ROUNDS + 1;

/// The median over the rounds of the mean time of `operation`, after one round to warm up.
#[inline(always)]
pub fn median_ns(count: usize, mut operation: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut means = [0.0; REPEATS];
    for mean in &mut means {
        let start = Instant::now();
        for _ in 0..count {
            operation()?;
        }
        *mean = start.elapsed().as_nanos() as f64 / count as f64;
    }
    let timed = &mut means[1..];
    timed.sort_by(f64::total_cmp);
    Ok(timed[ROUNDS / 2])
}
