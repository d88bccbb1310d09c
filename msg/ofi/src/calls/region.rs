//! `fi_mr(3)`.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::Arc,
};

use super::{
    argument,
    object::{self, Class, downcast, value},
};
use crate::{
    abi::*,
    counter::Counter,
    domain::Domain,
    endpoint::Endpoint,
    error::{Errno, Result, require},
};

struct Registration {
    domain: Arc<Domain>,
    key: u64,
}

impl Class for Registration {
    type Header = fid_mr;
    const CLASS: usize = FI_CLASS_MR;

    fn header(&self, fid: fid) -> fid_mr {
        fid_mr { fid, mem_desc: ptr::null_mut(), key: self.key }
    }

    fn close(self: Arc<Self>) {
        self.domain.deregister(self.key);
    }

    /// A region serves all endpoints of its domain, so binding it to one changes nothing.
    unsafe fn bind(self: &Arc<Self>, other: *mut fid, flags: u64) -> Result {
        // SAFETY: the caller's promise.
        match unsafe { (downcast::<Counter>(other), downcast::<Endpoint>(other)) } {
            (Some(_), _) if flags != FI_REMOTE_WRITE => Err(Errno(FI_EBADFLAGS)),
            (Some(counter), _) => self.domain.regions.bind(self.key, counter.clone()),
            (None, endpoint) => require(endpoint.is_some(), FI_EINVAL),
        }
    }

    /// It is enabled from the start, and pins no pages that could need refreshing.
    unsafe fn control(self: &Arc<Self>, command: c_int, _: *mut c_void) -> Result {
        require(matches!(command, FI_ENABLE | FI_REFRESH), FI_ENOSYS)
    }
}

pub(super) const OPS: &fi_ops_mr = &fi_ops_mr { size: size_of::<fi_ops_mr>(), reg, regv, regattr };

calls!(
    fn reg(
        domain: *mut fid,
        start: *const u8,
        len: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        flags: u64,
        out: *mut *mut fid_mr,
        context: Unused,
    ) -> c_int {
        let mr_iov = &iovec { iov_base: start.cast_mut(), iov_len: len };
        let attributes = fi_mr_attr {
            mr_iov,
            iov_count: 1,
            access,
            offset,
            requested_key,
            context,
            auth_key_size: 0,
        };
        register(value(domain), &attributes, flags, out)
    }

    fn regv(
        domain: *mut fid,
        mr_iov: *const iovec,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        flags: u64,
        out: *mut *mut fid_mr,
        context: Unused,
    ) -> c_int {
        let attributes = fi_mr_attr {
            mr_iov,
            iov_count,
            access,
            offset,
            requested_key,
            context,
            auth_key_size: 0,
        };
        register(value(domain), &attributes, flags, out)
    }

    fn regattr(
        domain: *mut fid,
        attributes: *const fi_mr_attr,
        flags: u64,
        out: *mut *mut fid_mr,
    ) -> c_int {
        register(value(domain), argument(attributes)?, flags, out)
    }
);

/// # Safety
/// The attributes' list must be null or valid, and `out` null or writable.
unsafe fn register(
    domain: &Arc<Domain>,
    attributes: &fi_mr_attr,
    flags: u64,
    out: *mut *mut fid_mr,
) -> Result {
    let fi_mr_attr { mr_iov, iov_count, access, offset, requested_key, .. } = *attributes;
    require(flags & !FI_RMA_EVENT == 0, FI_EBADFLAGS)?;
    require(iov_count == 1 && offset == 0 && attributes.auth_key_size == 0, FI_EINVAL)?;
    // SAFETY: the caller's promise.
    unsafe {
        object::open(out, attributes.context, || {
            let key = domain.regions.insert(*argument(mr_iov)?, access, requested_key)?;
            Ok(Registration { domain: domain.clone(), key })
        })
    }
}
