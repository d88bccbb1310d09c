//! The words and numbers on a line.

use super::error::{Problem, quote};

/// The fields of a line, up to a comment.
pub fn split(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let fields = text.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
    fields.take_while(|field| field[0] != b'%')
}

/// The fields of a line that must hold just `what`.
pub fn exactly<'a, const N: usize>(
    text: &'a [u8],
    what: &'static str,
) -> Result<[&'a [u8]; N], Problem> {
    let (mut fields, mut found) = ([&text[..0]; N], 0);
    for field in split(text) {
        if let Some(place) = fields.get_mut(found) {
            *place = field;
        }
        found += 1;
    }
    match found == N {
        true => Ok(fields),
        false => Err(Problem::Fields { what, wanted: N, found, text: quote(text) }),
    }
}

/// A count, which may be written as a real such as `1.2e+01`. It saturates.
pub fn whole(field: &[u8]) -> Result<u64, Problem> {
    let digit = |sum: u64, &byte: &u8| {
        byte.is_ascii_digit().then(|| sum.saturating_mul(10).saturating_add((byte - b'0').into()))
    };
    let as_real = || real(field).ok().filter(|it| *it >= 0.0 && it.fract() == 0.0);
    (field.iter().try_fold(0, digit))
        .or_else(|| as_real().map(|it| it as u64))
        .ok_or_else(|| Problem::NotWhole(quote(field)))
}

/// An index that counts from 1, as one that counts from 0.
pub fn index(field: &[u8], axis: &'static str, order: u32) -> Result<u32, Problem> {
    match whole(field.strip_prefix(b"-").filter(|it| !it.is_empty()).unwrap_or(field))? {
        index if field[0] != b'-' && (1..=order.into()).contains(&index) => Ok(index as u32 - 1),
        _ => Err(Problem::OutOfRange { axis, index: quote(field), order }),
    }
}

/// A finite value, as C or Fortran writes it.
pub fn real(field: &[u8]) -> Result<f64, Problem> {
    let text = str::from_utf8(field).ok();
    match text.and_then(|text| text.parse().ok().or_else(|| fortran(text))) {
        Some(value) if f64::is_finite(value) => Ok(value),
        Some(_) => Err(Problem::NotFinite(quote(field))),
        None => Err(Problem::NotReal(quote(field))),
    }
}

/// Fortran marks an exponent with D or Q as well, and leaves out the letter before three digits.
fn fortran(text: &str) -> Option<f64> {
    let (mantissa, exponent) = text.split_once(['d', 'D', 'q', 'Q']).or_else(|| {
        let (mantissa, exponent) = text.split_at_checked(text.len().checked_sub(4)?)?;
        (mantissa.contains('.') && exponent.starts_with(['+', '-'])).then_some((mantissa, exponent))
    })?;
    format!("{mantissa}e{exponent}").parse().ok()
}
