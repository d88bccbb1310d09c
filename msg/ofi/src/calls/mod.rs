//! The functions that libfabric and its programs call, one module for each table of them.

/// Defines C functions. Each body gives a `Result`, whose error becomes a negative number.
///
/// A body may rely on what libfabric's manual asks of the caller: that objects are open and are of
/// this provider, and that pointers are valid for what they are said to hold.
macro_rules! calls {
    ($(
        $(#[$doc:meta])*
        $vis:vis fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $status:ty $body:block
    )+) => {$(
        $(#[$doc])*
        #[allow(unused_unsafe, reason = "some only pass their arguments on")]
        $vis unsafe extern "C" fn $name($($argument: $type),*) -> $status {
            // SAFETY: the caller keeps to libfabric's manual.
            $crate::calls::status(|| unsafe { $body }) as $status
        }
    )+};
}

mod atomic;
mod counter;
mod domain;
mod endpoint;
mod events;
mod fabric;
mod info;
mod message;
mod object;
mod queue;
mod region;
mod rma;
mod transfer;
mod vector;

use std::{
    ffi::c_int,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
};

use crate::{
    abi::*,
    error::{Errno, Result, require},
};

/// libfabric passes over a provider that is older than the version that a program asks for, and
/// MPICH asks for the library's own. Within a major version structures only grow at their ends.
const NEWEST_API: u32 = 2 << 16 | 0xffff;

/// libfabric writes to its `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(env!("CARGO_PKG_VERSION_MAJOR")) << 16
        | version(env!("CARGO_PKG_VERSION_MINOR")),
    fi_version: NEWEST_API,
    context: [ptr::null(); 4],
    name: c"farside".as_ptr(),
    getinfo: info::get,
    fabric: fabric::open,
    cleanup,
};

/// What libfabric calls when it has loaded this library.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    &raw mut PROVIDER
}

/// The node leaves when the process exits.
extern "C" fn cleanup() {}

const fn version(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => 0,
    }
}

/// What a call returns when it succeeds.
trait Success {
    fn number(self) -> isize;
}

impl Success for () {
    #[inline]
    fn number(self) -> isize {
        0
    }
}

impl Success for usize {
    #[inline]
    fn number(self) -> isize {
        self as isize
    }
}

/// No panic crosses into C.
#[inline(always)]
fn status<T: Success>(body: impl FnOnce() -> Result<T>) -> isize {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Errno(FI_EOTHER)));
    result.map_or_else(|Errno(errno)| -errno as isize, T::number)
}

/// Stands in a table for any call that the provider does not have. In C's conventions a callee may
/// ignore arguments, and an `int` is the low half of the result.
const NOT_SUPPORTED: Unused = not_supported as Unused;

/// It is never inlined, so that it has one address.
#[inline(never)]
extern "C" fn not_supported() -> isize {
    -FI_ENOSYS as isize
}

/// What a pointer that must not be null points to.
///
/// # Safety
/// It must be null or valid.
#[inline]
unsafe fn argument<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or(Errno(FI_EINVAL))
}

/// Stores a result where the program has asked for it.
///
/// # Safety
/// `place` must be null or writable.
#[inline]
unsafe fn give<T>(place: *mut T, value: T) -> Result {
    // SAFETY: the caller's promise.
    require(!place.is_null(), FI_EINVAL).map(|()| unsafe { place.write(value) })
}

/// Copies as much of `bytes` as the `*room` bytes at `out` hold, and sets `*room` to their length.
/// Returns whether that was all.
///
/// # Safety
/// `room` must be null or writable, and `out` null or writable for so many bytes.
unsafe fn give_bytes(bytes: &[u8], out: *mut u8, room: *mut usize) -> Result<bool> {
    // SAFETY: the caller's promise.
    unsafe {
        let len = bytes.len().min(*argument(room)?);
        let len = if out.is_null() { 0 } else { len };
        out.copy_from(bytes.as_ptr(), len);
        give(room, bytes.len()).map(|()| len == bytes.len())
    }
}

/// The `strerror` of a queue. The provider's number for an error is libfabric's.
unsafe extern "C" fn describe<Queue>(
    _: *mut Queue,
    errno: c_int,
    _: Unused,
    out: *mut u8,
    mut room: usize,
) -> *const u8 {
    let text = match errno {
        FI_ECONNRESET => c"the peer's process is gone",
        FI_ESHUTDOWN => c"the peer's endpoint is closed",
        FI_EACCES => c"no region with that key allows that access to those bytes",
        FI_ETRUNC => c"the message was longer than its buffer",
        FI_ECANCELED => c"the operation was cancelled",
        FI_ENOMSG => c"no message matches",
        _ => c"see fi_strerror, and farside's warnings on standard error",
    };
    // SAFETY: the caller keeps to libfabric's manual.
    unsafe { give_text(text.to_bytes_with_nul(), out, &mut room) };
    text.as_ptr().cast()
}

/// Like [`give_bytes`] for a C string, which ends in NUL even if it is cut short.
///
/// # Safety
/// As for that.
unsafe fn give_text(text: &[u8], out: *mut u8, room: *mut usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let last = argument(room).ok().and_then(|room| room.checked_sub(1));
        if let (Ok(false), Some(last), false) = (give_bytes(text, out, room), last, out.is_null()) {
            out.add(last).write(0);
        }
    }
}
