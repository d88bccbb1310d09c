//! `fi_domain(3)`.

use std::{ffi::c_int, sync::Arc};

use super::{
    NOT_SUPPORTED, argument, atomic, counter, endpoint,
    events::EventQueue,
    object::{self, Class, downcast},
    queue, region, vector,
};
use crate::{
    abi::*,
    domain::Domain,
    error::{Result, require},
};

impl Class for Domain {
    type Header = fid_domain;
    const CLASS: usize = FI_CLASS_DOMAIN;

    fn header(&self, fid: fid) -> fid_domain {
        fid_domain { fid, ops: OPS, mr: region::OPS }
    }

    /// Its other objects may outlive it, as MPI programs leave windows open.
    fn check_idle(self: &Arc<Self>) -> Result {
        require(self.endpoints.read().is_empty(), FI_EBUSY)
    }

    unsafe fn bind(self: &Arc<Self>, other: *mut fid, flags: u64) -> Result {
        // SAFETY: the caller's promise.
        require(unsafe { downcast::<EventQueue>(other) }.is_some(), FI_EINVAL)?;
        require(flags == 0, FI_EBADFLAGS)
    }
}

const OPS: &fi_ops_domain = &fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: vector::open,
    cq_open: queue::open,
    endpoint: endpoint::open,
    scalable_ep: NOT_SUPPORTED,
    cntr_open: counter::open,
    poll_open: NOT_SUPPORTED,
    stx_ctx: NOT_SUPPORTED,
    srx_ctx: NOT_SUPPORTED,
    query_atomic: atomic::query,
};

calls!(
    pub(super) fn open(
        fabric: *mut fid_fabric,
        info: *mut fi_info,
        out: *mut *mut fid_domain,
        context: Unused,
    ) -> c_int {
        let mode = argument(argument(info)?.domain_attr)?.mr_mode;
        let api_version = argument(fabric)?.api_version;
        object::open(out, context, || Ok(Domain::new(mode, api_version)))
    }
);
