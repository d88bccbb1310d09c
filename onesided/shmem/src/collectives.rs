//! Collective calls, on a team or on an active set. Their buffers need not be symmetric.

use std::{borrow::Cow, ffi::c_int};

use bytemuck::{Pod, bytes_of, cast_slice_mut};
use farside_dsm::{Op, Scalar};
use farside_onesided::Team;
use farside_os::cpu::copy;
use num_complex::Complex;

use crate::{
    active_set::ActiveSet,
    atomics::Operation,
    call::{Call, Result, argument},
    library::{Library, member},
    private::{self, Strided},
    ranges::RANGES,
    teams::TeamHandle,
};

/// Who takes part, as `struct members` in `c/core.h`.
#[repr(C)]
struct Given {
    team: TeamHandle,
    sync: *const u8,
    triplet: [c_int; 3],
    is_active_set: bool,
}

enum Members {
    Team(Team),
    Set(ActiveSet),
}

/// As `enum class`.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(dead_code, reason = "C makes them")]
enum Class {
    Unsigned,
    Signed,
    Real,
    Complex,
    LongDouble,
}

/// Rust has no such type, so C does its arithmetic.
type LongDouble = [u8; 16];

unsafe extern "C" {
    safe fn fs_combine_long_doubles(
        operation: Operation,
        left: &mut LongDouble,
        right: &LongDouble,
    );
}

impl Given {
    fn members(&self, library: &'static Library) -> Result<Members> {
        if !self.is_active_set {
            return library.teams.get(self.team).map(Members::Team);
        }
        let set = ActiveSet::new(library, self.triplet, self.sync)?;
        // A team makes one call at a time.
        let is_world = set.size == library.size && !library.is_threaded;
        Ok(if is_world { Members::Team(library.world().clone()) } else { Members::Set(set) })
    }
}

impl Members {
    /// This PE's number, and how many there are.
    fn place(&self) -> (usize, usize) {
        match self {
            Self::Team(team) => (team.rank(), team.size()),
            Self::Set(set) => (set.rank, set.size),
        }
    }

    fn broadcast(&self, root: usize, data: &mut [u8]) -> Result<()> {
        match self {
            Self::Team(team) => Ok(team.broadcast(root, data)?),
            Self::Set(set) => set.broadcast(root, data),
        }
    }

    /// With no `lengths`, all blocks are as long as `own`.
    fn allgather(&self, own: &[u8], all: &mut [u8], lengths: Option<&[usize]>) -> Result<()> {
        match (self, lengths) {
            (Self::Team(team), None) => Ok(team.allgather(own, all)?),
            (Self::Team(team), Some(lengths)) => Ok(team.allgather_uneven(own, all, lengths)?),
            (Self::Set(set), None) => set.exchange(|_| own, all, &vec![own.len(); set.size]),
            (Self::Set(set), Some(lengths)) => set.exchange(|_| own, all, lengths),
        }
    }

    fn all_to_all(&self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        match self {
            Self::Team(team) => Ok(team.all_to_all(outgoing, incoming)?),
            Self::Set(set) => {
                let len = outgoing.len() / set.size;
                set.exchange(|to| &outgoing[to * len..][..len], incoming, &vec![len; set.size])
            }
        }
    }

    fn reduce(
        &self,
        values: &mut [u8],
        (class, size): (Class, usize),
        operation: Operation,
    ) -> Result<()> {
        let allreduce = match (class, size) {
            (Class::Unsigned, 1) => Self::allreduce::<u8>,
            (Class::Unsigned, 2) => Self::allreduce::<u16>,
            (Class::Unsigned, 4) => Self::allreduce::<u32>,
            (Class::Unsigned, _) => Self::allreduce::<u64>,
            (Class::Signed, 1) => Self::allreduce::<i8>,
            (Class::Signed, 2) => Self::allreduce::<i16>,
            (Class::Signed, 4) => Self::allreduce::<i32>,
            (Class::Signed, _) => Self::allreduce::<i64>,
            (Class::Real, 4) => Self::allreduce::<f32>,
            (Class::Real, _) | (Class::LongDouble, 8) => Self::allreduce::<f64>,
            (Class::Complex, 8) => Self::allreduce::<Complex<f32>>,
            (Class::Complex, _) => Self::allreduce::<Complex<f64>>,
            (Class::LongDouble, _) => return self.allreduce_long_doubles(values, operation),
        };
        allreduce(self, values, operation.op())
    }

    fn allreduce<T: Scalar>(&self, values: &mut [u8], op: Op) -> Result<()> {
        let values = elements::<T>(values)?;
        match self {
            Self::Team(team) => Ok(team.allreduce(values, op)?),
            Self::Set(set) => set.allreduce(values, |left, right| left.combine(op, right)),
        }
    }

    fn allreduce_long_doubles(&self, values: &mut [u8], operation: Operation) -> Result<()> {
        let combine = |mut left, right| {
            fs_combine_long_doubles(operation, &mut left, &right);
            left
        };
        match self {
            Self::Team(team) => Ok(team.allreduce_with(elements(values)?, combine)?),
            Self::Set(set) => set.allreduce(elements(values)?, combine),
        }
    }
}

fn elements<T: Pod>(bytes: &mut [u8]) -> Result<&mut [T]> {
    if bytes.is_empty() {
        return Ok(&mut []);
    }
    bytemuck::try_cast_slice_mut(bytes).map_err(|_| argument("dest is misaligned for its type"))
}

/// Copies `source` to `dest`, which may be the same, and returns that.
///
/// # Safety
/// The standard's contract.
unsafe fn in_dest<'a>(dest: *mut u8, source: *const u8, len: usize) -> Result<&'a mut [u8]> {
    // SAFETY: the caller's promise. The slice of the source is gone before that of `dest` is made.
    unsafe {
        let source = private::source(source, len)?.as_ptr();
        let out = private::target(dest, len)?;
        if source != out.as_ptr() {
            copy::transfer(out.as_mut_ptr(), source, len);
        }
        Ok(out)
    }
}

/// `source`, copied if it overlaps the `len` bytes at `dest`.
fn apart_from(source: &[u8], dest: *const u8, len: usize) -> Cow<'_, [u8]> {
    let (own, dest) = (source.as_ptr().addr(), dest.addr());
    let overlaps = own < dest.saturating_add(len) && dest < own + source.len();
    if overlaps { source.to_vec().into() } else { source.into() }
}

/// The checker learns of a source as the call begins, and of a `dest` as it ends. So it reports no
/// race with an access that the call itself orders.
impl Library {
    #[inline]
    fn note_source(&self, first: *const u8, len: usize) {
        self.note_buffer(Strided::contiguous(first, len), false);
    }

    #[inline]
    fn note_dest(&self, first: *const u8, len: usize) {
        self.note_buffer(Strided::contiguous(first, len), true);
    }

    #[inline]
    fn note_buffer(&self, buffer: Strided, writes: bool) {
        if !self.is_checked || buffer.bytes() == 0 {
            return;
        }
        let (runs, len) =
            if buffer.stride == 1 { (1, buffer.bytes()) } else { (buffer.count, buffer.size) };
        for at in (0..runs).map_while(|nth| RANGES.find(buffer.nth(nth).addr(), len)) {
            self.heap.note_local(at, len, writes);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn fs_sync(call: Call, given: &Given, completes: bool) {
    call.run_collective(|library| {
        if completes {
            library.quiet()?;
        }
        match given.members(library)? {
            Members::Team(team) => Ok(team.barrier()?),
            Members::Set(set) => set.barrier(),
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fs_broadcast(
    call: Call,
    given: &Given,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    root: c_int,
) {
    call.run_collective(|library| {
        let members = given.members(library)?;
        let (rank, size) = members.place();
        let (root, mut copy) = (member(root, size)?, Vec::new());
        if rank == root {
            library.note_source(source, len);
        }
        // SAFETY: the standard's contract.
        let data = unsafe {
            if rank != root {
                private::target(dest, len)?
            } else if given.is_active_set {
                // There the root's `dest` stays as it is.
                copy.extend_from_slice(private::source(source, len)?);
                &mut copy
            } else {
                in_dest(dest, source, len)?
            }
        };
        members.broadcast(root, data)?;
        if rank != root || !given.is_active_set && dest.cast_const() != source {
            library.note_dest(dest, len);
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fs_collect(
    call: Call,
    given: &Given,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    is_even: bool,
) {
    call.run_collective(|library| {
        let members = given.members(library)?;
        // SAFETY: the standard's contract.
        let ((_, size), own) = (members.place(), unsafe { private::source(source, len) }?);
        library.note_source(source, len);
        let mut lengths = (!is_even).then(|| vec![0_usize; size]);
        let mut total = len.saturating_mul(size);
        if let Some(lengths) = &mut lengths {
            members.allgather(bytes_of(&len), cast_slice_mut(lengths), None)?;
            total = lengths.iter().fold(0, |sum, &len| len.saturating_add(sum));
        }
        let own = apart_from(own, dest, total);
        // SAFETY: the standard's contract.
        members.allgather(&own, unsafe { private::target(dest, total) }?, lengths.as_deref())?;
        library.note_dest(dest, total);
        Ok(())
    });
}

/// Each PE has `count` elements of `size` bytes for each.
#[unsafe(no_mangle)]
unsafe extern "C" fn fs_all_to_all(
    call: Call,
    given: &Given,
    dest: *mut u8,
    source: *mut u8,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
    size: usize,
) {
    call.run_collective(|library| {
        let members = given.members(library)?;
        if dest_stride < 1 || source_stride < 1 {
            return Err(argument("the strides must be at least 1"));
        }
        let count = count.saturating_mul(members.place().1);
        let dest = Strided { first: dest, stride: dest_stride, count, size };
        let source = Strided { first: source, stride: source_stride, ..dest };
        library.note_buffer(source, false);
        // SAFETY: the standard's contract.
        unsafe {
            source.read(|outgoing| {
                let outgoing = apart_from(outgoing, dest.first, dest.bytes());
                dest.fill(|incoming| members.all_to_all(&outgoing, incoming))
            })
        }?;
        library.note_buffer(dest, true);
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fs_reduce(
    call: Call,
    given: &Given,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    size: usize,
    class: Class,
    operation: Operation,
) {
    call.run_collective(|library| {
        let members = given.members(library)?;
        // SAFETY: the standard's contract.
        let values = unsafe { in_dest(dest, source, count.saturating_mul(size)) }?;
        library.note_source(source, values.len());
        members.reduce(values, (class, size), operation)?;
        library.note_dest(dest, values.len());
        Ok(())
    });
}
