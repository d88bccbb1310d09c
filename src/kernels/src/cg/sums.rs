//! Sums over all ranks, in twice the working precision.
//!
//! On a hard matrix, the last bit of a dot product changes the number of iterations by dozens.
//! These sums almost always round the same way, however many ranks share the terms.

use farside_onesided::{Result, Team};

/// A rounded sum and its rounding error.
type DoubleDouble = [f64; 2];

fn add([sum, lost]: DoubleDouble, [term, term_lost]: DoubleDouble) -> DoubleDouble {
    let rounded = sum + term;
    let taken = rounded - sum;
    [rounded, lost + (term_lost + ((sum - (rounded - taken)) + (term - taken)))]
}

/// `N` sums at once, of the terms of all ranks. Collective.
pub fn sums<const N: usize>(
    team: &Team,
    terms: impl Iterator<Item = [f64; N]>,
) -> Result<[f64; N]> {
    let mut sums = [[0.0; 2]; N];
    for terms in terms {
        for nth in 0..N {
            sums[nth] = add(sums[nth], [terms[nth], 0.0]);
        }
    }
    team.allreduce_with(&mut sums, add)?;
    Ok(sums.map(|[sum, lost]| sum + lost))
}
