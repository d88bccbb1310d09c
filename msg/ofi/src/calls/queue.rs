//! `fi_cq(3)`.

use std::{
    ffi::{c_int, c_void},
    os::fd::{AsFd, AsRawFd},
    ptr,
    sync::Arc,
};

use super::{
    argument, describe, give,
    object::{self, Class, check_unbound, value},
};
use crate::{
    abi::*,
    domain::Domain,
    error::{Errno, Result, require},
    queue::{CompletionQueue, Entry},
};

impl Class for CompletionQueue {
    type Header = fid_cq;
    const CLASS: usize = FI_CLASS_CQ;

    fn header(&self, fid: fid) -> fid_cq {
        fid_cq { fid, ops: OPS }
    }

    fn check_idle(self: &Arc<Self>) -> Result {
        check_unbound(self)
    }

    unsafe fn control(self: &Arc<Self>, command: c_int, out: *mut c_void) -> Result {
        let answer = match command {
            FI_GETWAIT => self.event.as_ref().ok_or(Errno(FI_ENODATA))?.as_fd().as_raw_fd(),
            FI_GETWAITOBJ => self.wait_object,
            _ => return Err(Errno(FI_ENOSYS)),
        };
        // SAFETY: both commands take an `int`.
        unsafe { give(out.cast(), answer) }
    }
}

/// Version 1.20, since which `src_addr` follows the other fields of an error entry.
const ERRORS_HAVE_SOURCES: u32 = 1 << 16 | 20;

const OPS: &fi_ops_cq = &fi_ops_cq {
    size: size_of::<fi_ops_cq>(),
    read,
    readfrom,
    readerr,
    sread,
    sreadfrom,
    signal,
    strerror: describe,
};

/// What stores entries in the program's arrays.
///
/// # Safety
/// `out` must have room for each entry that the result is given, and so must `sources` unless it is
/// null.
#[inline]
unsafe fn writer(
    queue: &CompletionQueue,
    out: *mut u8,
    sources: *mut u64,
) -> impl FnMut(usize, &Entry) {
    let words = queue.entry_size / size_of::<u64>();
    move |nth, &Entry { context, flags, len, buffer, data, tag, source, .. }| {
        // The order of `fi_cq_tagged_entry`.
        let fields = [context as u64, flags, len as u64, buffer as u64, data, tag];
        // SAFETY: the caller's promise.
        unsafe {
            let entry = out.cast::<u64>().add(nth * words);
            fields.into_iter().take(words).enumerate().for_each(|(at, it)| entry.add(at).write(it));
            if !sources.is_null() {
                sources.add(nth).write(source);
            }
        }
    }
}

calls!(
    pub(super) fn open(
        domain: *mut fid_domain,
        attributes: *mut fi_cq_attr,
        out: *mut *mut fid_cq,
        context: Unused,
    ) -> c_int {
        let fi_cq_attr { format, wait_obj, .. } = *argument(attributes)?;
        object::open(out, context, || {
            CompletionQueue::new(value::<Domain>(domain).clone(), format, wait_obj)
        })
    }

    fn read(queue: *mut fid_cq, out: *mut u8, most: usize) -> isize {
        take(value(queue), (out, ptr::null_mut()), most, None)
    }

    fn readfrom(queue: *mut fid_cq, out: *mut u8, most: usize, sources: *mut u64) -> isize {
        take(value(queue), (out, sources), most, None)
    }

    fn sread(
        queue: *mut fid_cq,
        out: *mut u8,
        most: usize,
        _condition: Unused,
        timeout: c_int,
    ) -> isize {
        take(value(queue), (out, ptr::null_mut()), most, Some(timeout))
    }

    fn sreadfrom(
        queue: *mut fid_cq,
        out: *mut u8,
        most: usize,
        sources: *mut u64,
        _condition: Unused,
        timeout: c_int,
    ) -> isize {
        take(value(queue), (out, sources), most, Some(timeout))
    }

    fn readerr(queue: *mut fid_cq, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
        let &fi_cq_err_entry { err_data, err_data_size, .. } = argument(out)?;
        let queue = value::<CompletionQueue>(queue);
        let entry = queue.read_error()?;
        if queue.domain.api_version >= ERRORS_HAVE_SOURCES {
            out.add(1).cast::<u64>().write(entry.source);
        }
        let err = entry.error.map_or(0, |Errno(errno)| errno);
        let entry = fi_cq_err_entry {
            op_context: ptr::with_exposed_provenance_mut(entry.context),
            flags: entry.flags,
            len: entry.len,
            buf: ptr::with_exposed_provenance(entry.buffer),
            data: entry.data,
            tag: entry.tag,
            olen: entry.overflow,
            err,
            prov_errno: err,
            err_data: if err_data_size == 0 { ptr::null() } else { err_data },
            err_data_size: 0,
        };
        give(out, entry).map(|()| 1_usize)
    }

    fn signal(queue: *mut fid_cq) -> c_int {
        value::<CompletionQueue>(queue).signal()
    }
);

/// # Safety
/// The arrays must be null or have room for `most`.
#[inline]
unsafe fn take(
    queue: &Arc<CompletionQueue>,
    (out, sources): (*mut u8, *mut u64),
    most: usize,
    timeout: Option<c_int>,
) -> Result<usize> {
    require(most == 0 || !out.is_null(), FI_EINVAL)?;
    // SAFETY: the caller's promise.
    let write = unsafe { writer(queue, out, sources) };
    match timeout {
        None => queue.read(most, write),
        Some(timeout) => queue.read_waiting((most, timeout), write),
    }
}
