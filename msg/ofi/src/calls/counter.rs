//! `fi_cntr(3)`.

use std::{ffi::c_int, sync::Arc};

use super::{
    argument,
    object::{self, Class, check_unbound, value},
};
use crate::{
    abi::*,
    counter::{Count, Counter},
    domain::Domain,
    error::{Result, require},
};

impl Class for Counter {
    type Header = fid_cntr;
    const CLASS: usize = FI_CLASS_CNTR;

    fn header(&self, fid: fid) -> fid_cntr {
        fid_cntr { fid, ops: OPS }
    }

    fn check_idle(self: &Arc<Self>) -> Result {
        check_unbound(self)
    }
}

const OPS: &fi_ops_cntr =
    &fi_ops_cntr { size: size_of::<fi_ops_cntr>(), read, readerr, add, set, wait, adderr, seterr };

calls!(
    pub(super) fn open(
        domain: *mut fid_domain,
        attributes: *mut fi_cntr_attr,
        out: *mut *mut fid_cntr,
        context: Unused,
    ) -> c_int {
        let fi_cntr_attr { events, wait_obj, flags, .. } = *argument(attributes)?;
        require(events == FI_CNTR_EVENTS_COMP && flags == 0, FI_EINVAL)?;
        object::open(out, context, || Counter::new(value::<Domain>(domain).clone(), wait_obj))
    }

    fn read(counter: *mut fid_cntr) -> u64 {
        Ok(value::<Counter>(counter).read(Count::Successes) as usize)
    }

    fn readerr(counter: *mut fid_cntr) -> u64 {
        Ok(value::<Counter>(counter).read(Count::Errors) as usize)
    }

    fn add(counter: *mut fid_cntr, amount: u64) -> c_int {
        value::<Counter>(counter).add(Count::Successes, amount);
        Ok(())
    }

    fn adderr(counter: *mut fid_cntr, amount: u64) -> c_int {
        value::<Counter>(counter).add(Count::Errors, amount);
        Ok(())
    }

    fn set(counter: *mut fid_cntr, count: u64) -> c_int {
        value::<Counter>(counter).set(Count::Successes, count);
        Ok(())
    }

    fn seterr(counter: *mut fid_cntr, count: u64) -> c_int {
        value::<Counter>(counter).set(Count::Errors, count);
        Ok(())
    }

    fn wait(counter: *mut fid_cntr, threshold: u64, timeout: c_int) -> c_int {
        value::<Counter>(counter).wait(threshold, timeout)
    }
);
