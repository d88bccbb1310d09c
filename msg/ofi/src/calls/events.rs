//! `fi_eq(3)`. Programs open an event queue as a matter of course, but it stays empty: there are no
//! connections, and every control call is synchronous.

use std::{ffi::c_int, thread, time::Duration};

use super::{
    NOT_SUPPORTED, argument, describe,
    object::{self, Class},
};
use crate::{
    abi::*,
    error::{Errno, Result, require},
};

pub(super) struct EventQueue;

impl Class for EventQueue {
    type Header = fid_eq;
    const CLASS: usize = FI_CLASS_EQ;

    fn header(&self, fid: fid) -> fid_eq {
        fid_eq { fid, ops: OPS }
    }
}

const OPS: &fi_ops_eq = &fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read,
    readerr,
    write: NOT_SUPPORTED,
    sread,
    strerror: describe,
};

const EMPTY: Result = Err(Errno(FI_EAGAIN));

calls!(
    pub(super) fn open(
        _fabric: *mut fid_fabric,
        attributes: *mut fi_eq_attr,
        out: *mut *mut fid_eq,
        context: Unused,
    ) -> c_int {
        let fi_eq_attr { flags, wait_obj, .. } = *argument(attributes)?;
        require(flags & FI_WRITE == 0, FI_ENOSYS)?;
        require(matches!(wait_obj, FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD), FI_ENOSYS)?;
        object::open(out, context, || Ok(EventQueue))
    }

    fn read(
        _queue: *mut fid_eq,
        _event: *mut u32,
        _out: Unused,
        _len: usize,
        _flags: u64,
    ) -> isize {
        EMPTY
    }

    fn readerr(_queue: *mut fid_eq, _out: Unused, _flags: u64) -> isize {
        EMPTY
    }

    fn sread(
        _queue: *mut fid_eq,
        _event: *mut u32,
        _out: Unused,
        _len: usize,
        timeout: c_int,
        _flags: u64,
    ) -> isize {
        thread::sleep(timeout.try_into().map_or(Duration::MAX, Duration::from_millis));
        EMPTY
    }
);
