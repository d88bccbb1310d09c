//! Where the bytes of a send come from.

use farside_dsm::{Layout, Placement};
use farside_os::cpu::copy;

use crate::Result;

/// The bytes of a message to be sent.
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a> {
    bytes: &'a [u8],
    rest: Rest<'a>,
    len: usize,
}

#[derive(Clone, Copy, Debug)]
enum Rest<'a> {
    /// They follow `bytes`.
    Parts(&'a [&'a [u8]]),
    /// The message is the part of `bytes` that the layout names, from `position` on.
    Along { layout: &'a Layout, unit: usize, position: usize },
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, rest: Rest::Parts(&[]), len: bytes.len() }
    }
}

impl<'a> Payload<'a> {
    /// The bytes of all `parts`, one after the other.
    #[inline(always)]
    pub fn parts(parts: &'a [&'a [u8]]) -> Self {
        let len = parts.iter().fold(0, |len, part| part.len().saturating_add(len));
        let (bytes, later) = parts.split_first().map_or((&[][..], parts), |(it, rest)| (it, rest));
        Self { bytes, rest: Rest::Parts(later), len }
    }

    /// The elements of `unit` bytes that `layout` names. `None` if they are not all in `array`.
    pub fn along(array: &'a [u8], layout: &'a Layout, unit: usize) -> Option<Self> {
        let span = array.get(layout.span().start.checked_mul(unit)?..)?;
        let span = span.get(..layout.span().len().checked_mul(unit)?)?;
        let len = layout.len().checked_mul(unit)?;
        Some(match layout.is_contiguous() || len == 0 {
            true => span.into(),
            false => Self { bytes: array, rest: Rest::Along { layout, unit, position: 0 }, len },
        })
    }

    /// How many bytes it has.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its bytes, if they are adjacent.
    #[inline(always)]
    pub(crate) fn as_slice(&self) -> Option<&'a [u8]> {
        (matches!(self.rest, Rest::Parts(_)) && self.bytes.len() == self.len).then_some(self.bytes)
    }

    /// Takes off the first `len` bytes, and hands them to `write`, each piece with its offset.
    pub(crate) fn take(
        &mut self,
        len: usize,
        mut write: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut at = 0;
        match &mut self.rest {
            Rest::Parts(later) => {
                while at < len {
                    if self.bytes.is_empty() {
                        let Some(part) = later.split_off_first() else { break };
                        self.bytes = part;
                    }
                    let piece;
                    (piece, self.bytes) = self.bytes.split_at(self.bytes.len().min(len - at));
                    write(at, piece)?;
                    at += piece.len();
                }
            }
            Rest::Along { layout, unit, position } => {
                let (place, mut packed) = (Placement { layout, base: 0, unit: *unit }, [0; 4096]);
                while at < len {
                    let piece = &mut packed[..(len - at).min(4096)];
                    place.pack(self.bytes, *position + at, piece).expect("the layout was checked");
                    write(at, piece)?;
                    at += piece.len();
                }
                *position += len;
            }
        }
        self.len -= len;
        Ok(())
    }

    /// Takes off as many bytes as `out` has.
    pub(crate) fn take_into(&mut self, out: &mut [u8]) {
        let _ = self.take(out.len(), |at, piece| {
            copy::slice(&mut out[at..][..piece.len()], piece);
            Ok(())
        });
    }
}
