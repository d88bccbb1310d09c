//! `fi_fabric(3)`.

use std::{ffi::c_int, slice};

use super::{
    NOT_SUPPORTED, domain, events,
    object::{self, Class, downcast},
};
use crate::{
    abi::*,
    error::{Errno, require},
    queue::CompletionQueue,
};

struct Fabric;

impl Class for Fabric {
    type Header = fid_fabric;
    const CLASS: usize = FI_CLASS_FABRIC;

    fn header(&self, fid: fid) -> fid_fabric {
        // The library fills the version in.
        fid_fabric { fid, ops: OPS, api_version: 0 }
    }
}

const OPS: &fi_ops_fabric = &fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: domain::open,
    passive_ep: NOT_SUPPORTED,
    eq_open: events::open,
    wait_open: NOT_SUPPORTED,
    trywait,
};

calls!(
    pub(super) fn open(
        _attributes: *mut fi_fabric_attr,
        out: *mut *mut fid_fabric,
        context: Unused,
    ) -> c_int {
        object::open(out, context, || Ok(Fabric))
    }

    fn trywait(_fabric: *mut fid_fabric, objects: *mut *mut fid, count: c_int) -> c_int {
        require(count > 0 && !objects.is_null(), FI_EINVAL)?;
        slice::from_raw_parts(objects, count as usize).iter().try_for_each(|&object| {
            downcast::<CompletionQueue>(object).ok_or(Errno(FI_EINVAL))?.try_wait()
        })
    }
);
