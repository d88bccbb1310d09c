//! The objects that the program holds: libfabric's header, and then the provider's value.

use std::{
    ffi::{c_int, c_void},
    sync::Arc,
};

use super::{NOT_SUPPORTED, argument};
use crate::{
    abi::*,
    error::{Errno, Result, require},
};

/// The provider's value in one class of objects.
pub(super) trait Class: Sized {
    /// It starts with a `fid`.
    type Header;
    const CLASS: usize;

    fn header(&self, fid: fid) -> Self::Header;

    /// The object is freed unless this fails.
    fn check_idle(self: &Arc<Self>) -> Result {
        Ok(())
    }

    fn close(self: Arc<Self>) {}

    /// # Safety
    /// `other` must be an open object of any provider.
    unsafe fn bind(self: &Arc<Self>, _other: *mut fid, _flags: u64) -> Result {
        Err(Errno(FI_ENOSYS))
    }

    /// # Safety
    /// `argument` must be what the command takes.
    unsafe fn control(self: &Arc<Self>, _command: c_int, _argument: *mut c_void) -> Result {
        Err(Errno(FI_ENOSYS))
    }
}

#[repr(C)]
struct Object<T: Class> {
    header: T::Header,
    value: Arc<T>,
}

impl<T: Class> Object<T> {
    const OPS: *const fi_ops = &fi_ops {
        size: size_of::<fi_ops>(),
        close: Self::close,
        bind: Self::bind,
        control: Self::control,
        ops_open: NOT_SUPPORTED,
    };

    calls! {
        fn close(object: *mut fid) -> c_int {
            value::<T>(object).check_idle()?;
            Box::from_raw(object.cast::<Self>()).value.close();
            Ok(())
        }

        fn bind(object: *mut fid, other: *mut fid, flags: u64) -> c_int {
            value::<T>(object).bind(other, flags)
        }

        fn control(object: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
            value::<T>(object).control(command, argument)
        }
    }
}

/// Makes an object, and gives it to the program at `out`.
///
/// # Safety
/// `out` must be null or writable.
pub(super) unsafe fn open<T: Class>(
    out: *mut *mut T::Header,
    context: Unused,
    make: impl FnOnce() -> Result<T>,
) -> Result {
    require(!out.is_null(), FI_EINVAL)?;
    let value = Arc::new(make()?);
    let header = value.header(fid { fclass: T::CLASS, context, ops: Object::<T>::OPS });
    // SAFETY: the caller's promise.
    unsafe { out.write(Box::into_raw(Box::new(Object { header, value })).cast()) };
    Ok(())
}

/// The value of the object that a call came through.
///
/// # Safety
/// `object` must be one that [`open`] made for a `T`, and stay open while the result is used.
#[inline]
pub(super) unsafe fn value<'a, T: Class>(object: *mut impl Sized) -> &'a Arc<T> {
    // SAFETY: the caller's promise.
    unsafe { &(*object.cast::<Object<T>>()).value }
}

/// The value of an object that is an argument, if it is a `T` of this provider.
///
/// # Safety
/// `object` must be null or an open object of any provider, and stay so while the result is used.
pub(super) unsafe fn downcast<'a, T: Class>(object: *mut fid) -> Option<&'a Arc<T>> {
    // SAFETY: the caller's promise. Only this provider's tables have its stand-in.
    unsafe {
        let fid { fclass, ops, .. } = *argument(object).ok()?;
        (fclass == T::CLASS && (*ops).ops_open == NOT_SUPPORTED).then(|| value(object))
    }
}

/// For an object that others keep alive while they are bound to it.
pub(super) fn check_unbound<T>(value: &Arc<T>) -> Result {
    require(Arc::strong_count(value) == 1, FI_EBUSY)
}
