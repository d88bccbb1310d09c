//! Atomic operations. They work on a scalar's bits, of which it has 32 or 64.

use std::ffi::c_int;

use farside_dsm::{Op, Scalar};
use farside_onesided::Fetch;

use crate::{
    call::{Call, Result},
    library::Library,
    ordering::Started,
    private,
    teams::Context,
};

/// As `enum operation` in `c/core.h`. Only the generated C gives one.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[allow(dead_code, reason = "C makes them")]
pub(crate) enum Operation {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    Replace,
    Keep,
    CompareSwap,
}

impl Operation {
    #[inline(always)]
    pub(crate) fn op(self) -> Op {
        match self {
            Self::Sum => Op::Sum,
            Self::Product => Op::Product,
            Self::Min => Op::Min,
            Self::Max => Op::Max,
            Self::And => Op::And,
            Self::Or => Op::Or,
            Self::Xor => Op::Xor,
            Self::Replace | Self::CompareSwap => Op::Replace,
            Self::Keep => Op::Keep,
        }
    }
}

/// One atomic operation, as `struct atomic`.
#[repr(C)]
struct Atomic {
    context: Context,
    address: *const u8,
    operand: u64,
    expected: u64,
    operation: Operation,
    pe: c_int,
}

trait Bits: Scalar + Into<u64> {
    fn of(word: u64) -> Self;
}

impl Bits for u32 {
    #[inline(always)]
    fn of(word: u64) -> Self {
        word as Self
    }
}

impl Bits for u64 {
    #[inline(always)]
    fn of(word: u64) -> Self {
        word
    }
}

impl Atomic {
    #[inline(always)]
    fn update<B: Bits>(&self, library: &Library) -> Result<()> {
        let pe = library.pe(self.context, self.pe)?;
        let at = library.locate_scalars(self.address, (1, size_of::<B>()), pe)?;
        library
            .posting(pe, || library.heap.update(at, self.operation.op(), B::of(self.operand)))?;
        library.deliver()
    }

    #[inline(always)]
    fn fetch<B: Bits>(&self, library: &Library) -> Result<B> {
        let (heap, pe) = (&library.heap, library.pe(self.context, self.pe)?);
        let (at, operand) =
            (library.locate_scalars(self.address, (1, size_of::<B>()), pe)?, B::of(self.operand));
        match self.operation {
            Operation::Keep => Ok(heap.fetch_op(at, Op::Keep, operand)?),
            Operation::Sum => library.waking(pe, || heap.fetch_op(at, Op::Sum, operand)),
            Operation::CompareSwap => {
                library.waking(pe, || heap.compare_swap(at, B::of(self.expected), operand))
            }
            other => library.waking(pe, || heap.fetch_op(at, other.op(), operand)),
        }
    }

    fn start<B: Bits>(&self, library: &'static Library, out: &'static mut [u8]) -> Result<()>
    where
        Started: From<Fetch<'static, B>>,
    {
        let (heap, pe) = (&library.heap, library.pe(self.context, self.pe)?);
        if library.is_immediate(pe)? {
            return self
                .fetch::<B>(library)
                .map(|old| out.copy_from_slice(bytemuck::bytes_of(&old)));
        }
        let (at, operand) =
            (library.locate_scalars(self.address, (1, size_of::<B>()), pe)?, B::of(self.operand));
        let started = library.waking(pe, || match self.operation {
            Operation::CompareSwap => heap.start_compare_swap(at, B::of(self.expected), operand),
            other => heap.start_fetch_op(at, other.op(), operand),
        })?;
        library.fetches.add(started, out)
    }
}

macro_rules! of_size {
    ($($bits:ty: $update:ident $fetch:ident $start:ident),+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $update(call: Call, atomic: &Atomic) {
            call.run(|library| atomic.update::<$bits>(library));
        }

        #[unsafe(no_mangle)]
        extern "C" fn $fetch(call: Call, atomic: &Atomic) -> u64 {
            call.run(|library| atomic.fetch::<$bits>(library)).into()
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $start(call: Call, atomic: &Atomic, out: *mut u8) {
            // SAFETY: by the standard's contract, `out` is writable until the next quiet.
            call.run(|it| atomic.start::<$bits>(it, unsafe { private::target(out, size_of::<$bits>()) }?));
        }
    )+};
}

of_size!(u32: fs_update_4 fs_fetch_4 fs_start_fetch_4, u64: fs_update_8 fs_fetch_8 fs_start_fetch_8);
