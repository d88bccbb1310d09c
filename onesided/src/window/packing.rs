//! The origin's side of a layout: between a caller's array and packed elements.

use std::{borrow::Cow, ptr::NonNull};

use bytemuck::Pod;
use farside_dsm::Layout;
use farside_os::cpu::copy;
use farside_runtime::{Error, Result, error::argument};

/// Checks that `own` fits an array of `len` elements and is as long as the target's layout.
#[inline]
pub(super) fn check(own: &Layout, len: usize, at: &Layout) -> Result<()> {
    let (span, ours, theirs) = (own.span(), own.len(), at.len());
    if span.end > len {
        Err(argument(format!("a layout spans {span:?} of a slice of {len} elements; make it fit")))
    } else if ours != theirs {
        Err(argument(format!(
            "{ours} elements here do not match {theirs} at the target; make them equal"
        )))
    } else {
        Ok(())
    }
}

/// The same for an array that is to be filled. This bounds the work by the array's length.
#[inline]
pub(super) fn check_to_fill(own: &Layout, len: usize, at: &Layout) -> Result<()> {
    check(own, len, at)?;
    if own.len() <= own.span().len() {
        return Ok(());
    }
    let (count, span) = (own.len(), own.span());
    let problem = format!("a layout to fill names {count} elements in {span:?}; name each once");
    Err(Error::Argument { problem })
}

/// Room for the packed elements of a layout.
pub(super) fn buffer<T: Pod>(layout: &Layout) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(layout.len()).map_err(|()| Error::Argument {
        problem: format!("no memory to pack {} elements; move them in pieces", layout.len()),
    })
}

/// `own` must have been checked against `data`.
pub(super) fn pack<'a, T: Pod>(data: &'a [T], own: &Layout) -> Result<Cow<'a, [T]>> {
    if own.is_contiguous() {
        return Ok(Cow::Borrowed(&data[own.span()]));
    }
    let (mut packed, mut at) = (buffer(own)?, 0);
    own.for_each_run(|run| at += copy(&mut packed[at..], &data[run]));
    Ok(Cow::Owned(packed))
}

/// Lets `fill` write packed elements, and leaves them in the places of `out` that `own` names.
pub(super) fn fill<T: Pod>(
    out: &mut [T],
    own: &Layout,
    fill: impl FnOnce(&mut [T]) -> Result<()>,
) -> Result<()> {
    if own.is_contiguous() {
        return fill(&mut out[own.span()]);
    }
    let mut packed = buffer(own)?;
    fill(&mut packed)?;
    let mut at = 0;
    own.for_each_run(|run| at += copy(&mut out[run.clone()], &packed[at..][..run.len()]));
    Ok(())
}

/// Copies `from` to the start of `to`, and returns its length.
#[cfg_attr(not(debug_assertions), inline(always))]
fn copy<T: Pod>(to: &mut [T], from: &[T]) -> usize {
    match from {
        [only] => to[0] = *only,
        _ => {
            copy::slice(bytemuck::cast_slice_mut(&mut to[..from.len()]), bytemuck::cast_slice(from))
        }
    }
    from.len()
}

/// Packed elements on their way from a request to a caller's array. It has no `Debug`, which would
/// read them while they arrive.
pub(super) struct Unpacking {
    /// Filled behind this struct's back, so moving the struct must assert nothing about it.
    packed: Vec<u8>,
    own: Layout,
    element_size: usize,
    out: NonNull<[u8]>,
}

// SAFETY: `out` stands for a `&mut [u8]`.
unsafe impl Send for Unpacking {}

impl Unpacking {
    /// # Safety
    /// Nothing else may use or free `out` until this is finished or dropped.
    pub(super) unsafe fn new<T: Pod>(out: &mut [T], own: &Layout) -> Result<Self> {
        let element_size = size_of::<T>();
        let packed = buffer(&Layout::contiguous(0, own.len().saturating_mul(element_size)))?;
        let out = bytemuck::cast_slice_mut::<T, u8>(out).into();
        Ok(Self { packed, own: own.clone(), element_size, out })
    }

    pub(super) fn packed(&mut self) -> &mut [u8] {
        &mut self.packed
    }

    pub(super) fn finish(mut self) {
        // SAFETY: by the promise made to `new`, the array is alive and ours alone.
        let (out, size, mut at) = (unsafe { self.out.as_mut() }, self.element_size, 0);
        self.own.for_each_run(|run| {
            at += copy(&mut out[run.start * size..], &self.packed[at..][..run.len() * size]);
        });
    }
}
