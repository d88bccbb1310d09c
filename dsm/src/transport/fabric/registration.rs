//! Memory that is registered with an adapter.

use std::{
    ffi::c_void,
    mem,
    ptr::{self, NonNull},
    sync::{Arc, Weak},
};

use super::{
    abi::*,
    domain::{Domain, Object},
    endpoint::Endpoint,
};
use crate::{Result, identity::random_bytes, memory::Keeper};

/// Random keys collide only if the provider's are short.
const KEY_ATTEMPTS: usize = 64;

impl Domain {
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
            self.library.check(ACTION, registration.object.bind(&endpoint.object, 0))?;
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
