//! An adapter, and the memory that is registered with it.

use std::{
    ffi::{c_int, c_void},
    fmt::{self, Debug},
    mem,
    ptr::{self, NonNull},
    sync::{Arc, Weak},
};

use super::{
    abi::*,
    endpoint::Endpoint,
    library::Library,
    offer::{Offer, Terms},
};
use crate::{Result, identity::random_bytes, memory::Keeper};

/// Random keys collide only if the provider's are short.
const KEY_ATTEMPTS: usize = 64;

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

    /// # Safety
    /// The bytes must be backed by pages, and stay mapped for as long as `keeper` lives.
    pub(super) unsafe fn register(
        self: &Arc<Self>,
        endpoint: &Weak<Endpoint>,
        bytes: NonNull<[u8]>,
        access: u64,
        keeper: Keeper,
    ) -> Result<Registration> {
        const ACTION: &str = "register memory";
        let (domain, start) = (&self.object, bytes.cast::<u8>().as_ptr());
        let mut attempts = 0;
        let object = loop {
            let key = self.draw_key()?;
            // SAFETY: the domain is open, and the caller's promise.
            let object = unsafe {
                let register = (*(*domain.as_ptr()).mr).reg;
                Object::open(|it| {
                    register(domain.fid(), start, bytes.len(), access, 0, key, 0, it, ptr::null())
                })
            };
            attempts += 1;
            match object {
                Err(code) if code == -FI_ENOKEY && attempts < KEY_ATTEMPTS => {}
                object => break object.map_err(|code| self.library.error(ACTION, code))?,
            }
        };
        let base = if self.terms.needs(FI_MR_VIRT_ADDR) { start.addr() as u64 } else { 0 };
        let mut registration = Registration {
            object,
            base,
            keeper: Some(keeper),
            endpoint: None,
            _domain: self.clone(),
        };
        if self.terms.needs(FI_MR_ENDPOINT) {
            let closed = || self.library.error(ACTION, -FI_ESHUTDOWN);
            let endpoint = registration.endpoint.insert(endpoint.upgrade().ok_or_else(closed)?);
            self.library.check(ACTION, registration.object.bind(endpoint.object(), 0))?;
            self.library.check(ACTION, registration.object.enable())?;
        }
        // Only peers use a key, and providers need not make one for local access.
        if access & (FI_REMOTE_READ | FI_REMOTE_WRITE) != 0 && registration.key() == FI_KEY_NOTAVAIL
        {
            return Err(self.library.error(ACTION, -FI_ENOKEY));
        }
        Ok(registration)
    }

    /// The key is all that keeps the fabric's other users out, so it is as random as it may be.
    fn draw_key(&self) -> Result<u64> {
        if self.terms.needs(FI_MR_PROV_KEY) {
            return Ok(0);
        }
        let bytes = if (1..8).contains(&self.terms.key_bytes) { self.terms.key_bytes } else { 8 };
        Ok(u64::from_le_bytes(random_bytes()?) >> (64 - 8 * bytes))
    }
}

/// Memory that the provider may use. It stays mapped until the provider has let go of it.
#[derive(Debug)]
pub(super) struct Registration {
    object: Object<fid_mr>,
    /// What peers call its first byte.
    pub(super) base: u64,
    keeper: Option<Keeper>,
    /// One that memory is bound to must outlive it.
    endpoint: Option<Arc<Endpoint>>,
    _domain: Arc<Domain>,
}

impl Registration {
    pub(super) fn key(&self) -> u64 {
        // SAFETY: the object is open, and this field no longer changes.
        unsafe { (*self.object.as_ptr()).key }
    }

    pub(super) fn descriptor(&self) -> *mut c_void {
        // SAFETY: as in `key`.
        unsafe { (*self.object.as_ptr()).mem_desc }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !self.object.close() {
            mem::forget(self.keeper.take());
        }
    }
}
