//! Combining operands into shared bytes, with the widest vectors that the processor has.
//!
//! The shared bytes are loaded and stored by assembly. The arithmetic in
//! between is plain Rust on private values, which the compiler vectorises.

use std::ops::Range;

use farside_os::cpu::{
    CACHE_LINE,
    copy::{transfer, transfer_inline},
    lanes::combine_lines,
};
use num_complex::Complex;

use crate::{Op, Scalar, scalar::Kind};

/// Combines each scalar of `operands` into the one at the same place from `target`.
///
/// # Safety
/// `target` must be readable and writable for `operands.len()` bytes.
pub(super) unsafe fn combine(target: *mut u8, operands: &[u8], kind: Kind, op: Op) {
    use Kind::*;
    let work = Work { target, operands };
    // One loop for each operation, so that none has a branch inside. Kinds share the loops that do
    // the same to their bits.
    macro_rules! each {
        ($op:ident: $($kinds:pat => $type:ty),+) => {
            match kind {
                $($kinds => work.run(|old: $type, operand| old.combine(Op::$op, operand)),)+
            }
        };
    }
    macro_rules! arithmetic {
        ($op:ident) => {
            each!($op: U8 | I8 => u8, U16 | I16 => u16, U32 | I32 => u32,
                U64 | I64 | Usize | Isize => u64, F32 => f32, F64 => f64,
                ComplexF32 => Complex<f32>, ComplexF64 => Complex<f64>)
        };
    }
    macro_rules! extreme {
        ($op:ident) => {
            each!($op: U8 => u8, U16 => u16, U32 => u32, U64 | Usize => u64, I8 => i8, I16 => i16,
                I32 => i32, I64 | Isize => i64, F32 => f32, F64 => f64,
                ComplexF32 | ComplexF64 => Complex<f32>)
        };
    }
    macro_rules! bitwise {
        ($op:ident) => {
            each!($op: U8 | I8 => u8, U16 | I16 => u16, U32 | I32 | F32 => u32, _ => u64)
        };
    }
    match op {
        Op::Keep => {}
        // SAFETY: the caller vouches for the target.
        Op::Replace => unsafe { transfer(target, operands.as_ptr(), operands.len()) },
        Op::Sum => arithmetic!(Sum),
        Op::Product => arithmetic!(Product),
        Op::Min => extreme!(Min),
        Op::Max => extreme!(Max),
        Op::And => bitwise!(And),
        Op::Or => bitwise!(Or),
        Op::Xor => bitwise!(Xor),
    }
}

/// Made only by [`combine`], so the target is valid for the length of the operands.
struct Work<'a> {
    target: *mut u8,
    operands: &'a [u8],
}

/// From this many bytes on, it pays to align the vectors with the target's lines.
const WORTH_ALIGNING: usize = 1024;

impl Work<'_> {
    #[inline(never)]
    fn run<T: Scalar>(&self, op: impl Fn(T, T) -> T + Copy) {
        let (len, mut done) = (self.operands.len(), 0);
        if len >= WORTH_ALIGNING {
            done = self.target.align_offset(CACHE_LINE) / size_of::<T>() * size_of::<T>();
            self.one_by_one(0..done, op);
        }
        // SAFETY: the target is valid for the length of the operands.
        done += unsafe {
            combine_lines(
                self.target.add(done),
                &self.operands[done..],
                #[inline(always)]
                |values, operands| lanes(values, operands, op),
            )
        };
        // Only without wide vectors are whole lines left.
        while len - done >= CACHE_LINE {
            done += self.through_buffer(done, &|values, operands| lanes(values, operands, op));
        }
        self.one_by_one(done..len, op);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn one_by_one<T: Scalar>(&self, bytes: Range<usize>, op: impl Fn(T, T) -> T) {
        let operands = self.operands[bytes.clone()].chunks_exact(size_of::<T>());
        for (nth, operand) in operands.enumerate() {
            let mut value = T::zeroed();
            // SAFETY: this scalar of the target is valid, as its operand exists. Any bits are a `T`.
            unsafe {
                let target = self.target.add(bytes.start + nth * size_of::<T>());
                transfer_inline((&raw mut value).cast(), target, size_of::<T>());
                value = op(value, bytemuck::pod_read_unaligned(operand));
                transfer_inline(target, (&raw const value).cast(), size_of::<T>());
            }
        }
    }

    /// Combines some bytes from `start` on, and returns how many.
    #[inline(never)]
    fn through_buffer(&self, start: usize, combine: &dyn Fn(&mut [u64], &[u8])) -> usize {
        let mut buffer = [0_u64; 32];
        let len = size_of_val(&buffer).min(self.operands.len() - start);
        // SAFETY: these bytes of the target are valid, and the buffer has room for them.
        unsafe { transfer(buffer.as_mut_ptr().cast(), self.target.add(start), len) };
        combine(&mut buffer, &self.operands[start..][..len]);
        // SAFETY: as above.
        unsafe { transfer(self.target.add(start), buffer.as_ptr().cast(), len) };
        len
    }
}

#[inline(always)]
fn lanes<T: Scalar>(values: &mut [u64], operands: &[u8], op: impl Fn(T, T) -> T) {
    let operands = operands.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned);
    for (value, operand) in bytemuck::cast_slice_mut(values).iter_mut().zip(operands) {
        *value = op(*value, operand);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare<T: Scalar>() {
        let mut random = fastrand::Rng::with_seed(1);
        // With this bit clear, no float is a NaN, whose payload could differ.
        let mut draw = |_| -> T {
            let bytes = random.u128(..).to_le_bytes().map(|it| it & !0x40);
            bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()])
        };
        for op in [Op::Sum, Op::Product, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor] {
            let [mut values, operands] = [(); 2].map(|()| Vec::from_iter((0..75).map(&mut draw)));
            let pairs = values.iter().zip(&operands);
            let expected: Vec<T> = pairs.map(|(&old, &it)| old.combine(op, it)).collect();
            let bytes = bytemuck::cast_slice::<T, u8>;
            // SAFETY: `values` is as long as the operands.
            unsafe { combine(values.as_mut_ptr().cast(), bytes(&operands), T::KIND, op) };
            assert_eq!(bytes(&values), bytes(&expected), "{op:?} of {:?}", T::KIND);
        }
    }

    #[test]
    fn every_kind_and_operation_agrees_with_its_scalar_form() {
        macro_rules! compare_each {
            ($($type:ty),+) => { $(compare::<$type>();)+ };
        }
        compare_each!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64);
        compare_each!(Complex<f32>, Complex<f64>);
    }

    #[test]
    fn every_length_and_alignment_changes_exactly_its_scalars() {
        let operands: Vec<u16> = (1..=700).collect();
        for (start, len) in (0..33).flat_map(|start| (0..700).map(move |len| (start, len))) {
            let (mut values, mut expected) = ([1000_u16; 740], [1000_u16; 740]);
            expected[start..].iter_mut().zip(&operands[..len]).for_each(|(sum, it)| *sum += it);
            let (target, operands) = (values[start..].as_mut_ptr(), &operands[..len]);
            // SAFETY: `values` has `len` scalars from there on.
            unsafe { combine(target.cast(), bytemuck::cast_slice(operands), Kind::U16, Op::Sum) };
            assert_eq!(values, expected, "{len} from {start}");
        }
    }
}
