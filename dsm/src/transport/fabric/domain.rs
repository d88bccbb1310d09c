//! An adapter, and libfabric's objects.

use std::{
    ffi::{c_int, c_void},
    fmt::{self, Debug},
    mem, ptr,
};

use super::{
    abi::*,
    library::Library,
    offer::{Offer, Terms},
};
use crate::Result;

/// Owns one of libfabric's objects, which all start with a `fid`.
pub(super) struct Object<T>(*mut T);

// SAFETY: the domain was opened with `FI_THREAD_SAFE`.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// If `open` succeeds, it must have stored a new object where it is told to.
    pub(super) unsafe fn open(open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self, c_int> {
        let mut object = ptr::null_mut();
        match open(&mut object) {
            0 if !object.is_null() => Ok(Self(object)),
            code => Err(code.min(-1)),
        }
    }

    pub(super) fn as_ptr(&self) -> *mut T {
        self.0
    }

    pub(super) fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    pub(super) fn bind<U>(&self, other: &Object<U>, flags: u64) -> c_int {
        // SAFETY: both are open.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other.fid(), flags) }
    }

    /// # Safety
    /// `argument` must be what the command takes.
    pub(super) unsafe fn control(&self, command: c_int, argument: *mut c_void) -> c_int {
        // SAFETY: the object is open, and the caller's promise.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), command, argument) }
    }

    pub(super) fn enable(&self) -> c_int {
        // SAFETY: the command takes nothing.
        unsafe { self.control(FI_ENABLE, ptr::null_mut()) }
    }

    /// For the `Drop` of whatever owns the object. Returns whether the provider has let go of it.
    pub(super) fn close(&mut self) -> bool {
        let fid = mem::replace(&mut self.0, ptr::null_mut()).cast::<fid>();
        // SAFETY: the object is open, and is not used again.
        fid.is_null() || unsafe { ((*(*fid).ops).close)(fid) } == 0
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<T> Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Its objects close in the order of its fields.
#[derive(Debug)]
pub(super) struct Domain {
    pub(super) object: Object<fid_domain>,
    pub(super) fabric: Object<fid_fabric>,
    pub(super) library: Library,
    pub(super) terms: Terms,
}

impl Domain {
    pub(super) fn open(library: Library, offer: &Offer) -> Result<Self> {
        let info = offer.info.as_ptr();
        // SAFETY: the offer is live, and each call opens an object.
        unsafe {
            let fabric =
                Object::open(|it| (library.open_fabric)((*info).fabric_attr, it, ptr::null()));
            let fabric = fabric.map_err(|code| library.error("open the fabric", code))?;
            let open = (*(*fabric.as_ptr()).ops).domain;
            let object = Object::open(|it| open(fabric.as_ptr(), info, it, ptr::null()));
            let object = object.map_err(|code| library.error("open the adapter", code))?;
            Ok(Self { object, fabric, library, terms: offer.terms.clone() })
        }
    }
}
