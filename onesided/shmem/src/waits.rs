//! Waits and tests on this PE's symmetric variables.

use std::{
    cell::Cell,
    ffi::c_int,
    sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::Acquire},
};

use crate::{
    call::{Call, Result, argument},
    library::Library,
    private,
};

/// How many of the variables must satisfy the comparison.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(dead_code, reason = "C makes them")]
enum Quantity {
    All,
    Any,
    Some,
}

/// As `struct condition` in `c/core.h`.
#[repr(C)]
struct Condition {
    variables: *const u8,
    count: usize,
    size: usize,
    /// Null, or not 0 for each variable that is left out.
    status: *const c_int,
    /// One, or one for each variable.
    values: *const u8,
    /// For [`Quantity::Some`].
    indices: *mut usize,
    comparison: c_int,
    quantity: Quantity,
    is_signed: bool,
    is_vector: bool,
    blocks: bool,
}

/// A [`Condition`] whose arguments are checked. The variables are aligned and symmetric.
struct Watch<'a> {
    condition: &'a Condition,
    status: &'a [c_int],
    values: &'a [u8],
    /// Whether it holds if a variable is less than its value, equal to it, or greater.
    accepted: [bool; 3],
}

/// In the order of the constants `SHMEM_CMP_EQ`, `NE`, `GT`, `GE`, `LT` and `LE`.
fn accepted_by(comparison: c_int) -> Result<[bool; 3]> {
    Ok(match comparison {
        0 => [false, true, false],
        1 => [true, false, true],
        2 => [false, false, true],
        3 => [false, true, true],
        4 => [true, false, false],
        5 => [true, true, false],
        _ => return Err(argument(format!("{comparison} is none of the constants SHMEM_CMP_*"))),
    })
}

/// `Acquire`, so that the reader of a flag sees what was written before it.
///
/// # Safety
/// `address` must be symmetric, and aligned to `size`, which is 2, 4 or 8.
#[inline(always)]
pub(crate) unsafe fn load(address: *const u8, size: usize) -> u64 {
    let address = address.cast_mut();
    // SAFETY: the caller's promise. Symmetric memory stays mapped until the program frees it.
    unsafe {
        match size {
            2 => AtomicU16::from_ptr(address.cast()).load(Acquire).into(),
            4 => AtomicU32::from_ptr(address.cast()).load(Acquire).into(),
            _ => AtomicU64::from_ptr(address.cast()).load(Acquire),
        }
    }
}

fn random_below(count: usize) -> usize {
    thread_local!(static DRAWN: Cell<u64> = const { Cell::new(0) });
    fastrand::Rng::with_seed(DRAWN.replace(DRAWN.get() + 1)).usize(..count)
}

impl Watch<'_> {
    fn is_included(&self, nth: usize) -> bool {
        self.status.get(nth).is_none_or(|&status| status == 0)
    }

    /// The value of a variable, if it is included and satisfies the comparison.
    #[inline]
    fn satisfying(&self, nth: usize) -> Option<u64> {
        let Condition { variables, size, is_signed, is_vector, .. } = *self.condition;
        let value = &self.values[if is_vector { nth * size } else { 0 }..];
        let value = match size {
            2 => bytemuck::pod_read_unaligned::<u16>(&value[..2]).into(),
            4 => bytemuck::pod_read_unaligned::<u32>(&value[..4]).into(),
            _ => bytemuck::pod_read_unaligned::<u64>(&value[..8]),
        };
        // SAFETY: `nth` is below the count, and all the variables were checked.
        let variable =
            self.is_included(nth).then(|| unsafe { load(variables.add(nth * size), size) })?;
        // With the sign bit flipped, signed numbers compare as unsigned ones.
        let sign = u64::from(is_signed) << (8 * size - 1);
        let order = (variable ^ sign).cmp(&(value ^ sign));
        self.accepted[(order as isize + 1) as usize].then_some(variable)
    }
}

impl Condition {
    /// Gives the result of the standard's function, and the last value that satisfied the comparison.
    ///
    /// # Safety
    /// The standard's contract.
    unsafe fn evaluate(&self, library: &Library) -> Result<(usize, u64)> {
        let Self { count, size, .. } = *self;
        let (if_empty, if_unmet) = match self.quantity {
            Quantity::All => (1, 0),
            Quantity::Any => (usize::MAX, usize::MAX),
            Quantity::Some => (0, 0),
        };
        let accepted = accepted_by(self.comparison)?;
        if count == 0 {
            return Ok((if_empty, 0));
        }
        let first = library.locate_scalars(self.variables, (count, size), library.me)?;
        let indices = if let Quantity::Some = self.quantity { count } else { 0 };
        // SAFETY: the caller's promise.
        let (status, values, indices) = unsafe {
            (
                private::source(self.status, if self.status.is_null() { 0 } else { count })?,
                private::source(self.values, if self.is_vector { count * size } else { size })?,
                private::target(self.indices, indices)?,
            )
        };
        let watch = Watch { condition: self, status, values, accepted };
        if !(0..count).any(|nth| watch.is_included(nth)) {
            return Ok((if_empty, 0));
        }
        let mut last = 0;
        let mut holds = |nth: usize| {
            let value = watch.satisfying(nth);
            value.inspect(|&value| last = value).is_some()
        };
        // For `Any` it is random, so that a series of calls finds every variable that satisfies.
        let mut next = if let Quantity::Any = self.quantity { random_below(count) } else { 0 };
        let mut look = || match self.quantity {
            Quantity::All => {
                next =
                    (next..count).find(|&it| watch.is_included(it) && !holds(it)).unwrap_or(count);
                (next == count).then_some(1)
            }
            Quantity::Any => (next..count).chain(0..next).find(|&nth| holds(nth)),
            Quantity::Some => {
                let found = (0..count).filter(|&nth| holds(nth)).zip(&mut *indices);
                Some(found.map(|(nth, index)| *index = nth).count()).filter(|&found| found > 0)
            }
        };
        let answer = if self.blocks { Some(library.wait(look)?) } else { look() };
        let Some(answer) = answer else { return library.pause().map(|()| (if_unmet, 0)) };
        library.stall.note_progress();
        let seen = |nth: usize| library.note_seen(first.byte_add(nth * size), size);
        match self.quantity {
            _ if !library.is_checked => {}
            Quantity::All => (0..count).filter(|&nth| watch.is_included(nth)).for_each(seen),
            Quantity::Any => seen(answer),
            Quantity::Some => indices[..answer].iter().copied().for_each(seen),
        }
        Ok((answer, last))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fs_evaluate(call: Call, condition: &Condition) -> usize {
    // SAFETY: the standard's contract.
    call.run_waiting(|library| unsafe { condition.evaluate(library) }).0
}

/// Gives the value that ended the wait.
#[unsafe(no_mangle)]
unsafe extern "C" fn fs_await_signal(call: Call, condition: &Condition) -> u64 {
    // SAFETY: the standard's contract.
    call.run_waiting(|library| unsafe { condition.evaluate(library) }).1
}

#[unsafe(no_mangle)]
extern "C" fn fs_read_signal(call: Call, signal: *const u8) -> u64 {
    call.run_waiting(|library| {
        let size = size_of::<u64>();
        let at = library.locate_scalars(signal, (1, size), library.me)?;
        library.pause()?;
        // SAFETY: the address was checked.
        let value = unsafe { load(signal, size) };
        library.stall.note_signal(value);
        library.note_seen(at, size);
        Ok(value)
    })
}
