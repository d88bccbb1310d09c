//! Combining operands into shared bytes, with the widest vectors that the processor has.
//!
//! As in [`copy`], the shared bytes are loaded and stored by assembly. The arithmetic in
//! between is plain Rust on private values, which the compiler vectorises.

use farside_os::cpu::copy::{self, transfer};

use crate::{
    Op, Scalar,
    scalar::{Kind, WithScalar},
};

/// Combines each scalar of `operands` into the one at the same place from `target`.
///
/// # Safety
/// `target` must be readable and writable for `operands.len()` bytes.
pub(super) unsafe fn combine(target: *mut u8, operands: &[u8], kind: Kind, op: Op) {
    match op {
        Op::Keep => {}
        // SAFETY: the caller vouches for the target.
        Op::Replace => unsafe { transfer(target, operands.as_ptr(), operands.len()) },
        _ => kind.with(Work { target, operands, op }),
    }
}

/// Made only by [`combine`], so the target is valid for the length of the operands.
struct Work<'a> {
    target: *mut u8,
    operands: &'a [u8],
    op: Op,
}

impl WithScalar for Work<'_> {
    fn call<T: Scalar>(self) {
        // One loop for each operation, so that none has a branch inside.
        macro_rules! one_of {
            ($($op:ident)+) => {
                match self.op {
                    $(Op::$op => self.run(|old: T, operand| old.combine(Op::$op, operand)),)+
                    Op::Keep | Op::Replace => {}
                }
            };
        }
        one_of!(Sum Product Min Max And Or Xor);
    }
}

impl Work<'_> {
    fn run<T: Scalar>(&self, op: impl Fn(T, T) -> T + Copy) {
        // SAFETY: the target is valid for the length of the operands.
        let mut done = unsafe {
            copy::combine_lines(
                self.target,
                self.operands,
                #[inline(always)]
                |values, operands| lanes(values, operands, op),
            )
        };
        let mut buffer = [0_u64; 32];
        for operands in self.operands[done..].chunks(size_of_val(&buffer)) {
            // SAFETY: these bytes of the target are valid, and the buffer has room for them.
            unsafe { transfer(buffer.as_mut_ptr().cast(), self.target.add(done), operands.len()) };
            lanes(&mut buffer, operands, op);
            // SAFETY: as above.
            unsafe { transfer(self.target.add(done), buffer.as_ptr().cast(), operands.len()) };
            done += operands.len();
        }
    }
}

#[inline(always)]
fn lanes<T: Scalar>(values: &mut [u64], operands: &[u8], op: impl Fn(T, T) -> T) {
    let operands = operands.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned);
    for (value, operand) in bytemuck::cast_slice_mut(values).iter_mut().zip(operands) {
        *value = op(*value, operand);
    }
}
