//! The parts of libfabric's ABI that are used here, under their C names.
//!
//! Its data calls are inline functions that jump through tables, so there is nothing to link to.
//! Structures only ever grow at the end, so one that the library allocates is declared up to the
//! last field that is needed. A system test holds this file against the real headers.

#![allow(non_camel_case_types, dead_code, reason = "these mirror C declarations")]

use std::ffi::{c_char, c_int, c_void};

/// A field that is only there to put the next one in its place.
type Unused = *const c_void;

/// What the system test compares with the C compiler's view.
#[cfg(test)]
#[derive(Debug)]
pub(super) struct Layout {
    pub(super) name: &'static str,
    /// Set if it is allocated here, and so must be no smaller than the library's.
    pub(super) size: Option<usize>,
    /// The name, offset and size of each.
    pub(super) fields: &'static [(&'static str, usize, usize)],
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub(super) const $name: $type = $value;)*
        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(super) struct $name { $(pub(super) $field: $type,)* }
        )*
        #[cfg(test)]
        pub(super) const LAYOUTS: &[Layout] = &[$(Layout {
            name: stringify!($name),
            size: structures!(@size $extent $name),
            fields: &[$(
                (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())
            ),*],
        }),*];
    };
    (@size whole $name:ident) => { Some(size_of::<$name>()) };
    (@size start $name:ident) => { None };
}

constants! {
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_COMPLETION: u64 = 1 << 24;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_REMOTE_COMM: u64 = 1 << 52;

    FI_CONTEXT2: u64 = 1 << 52;
    FI_RX_CQ_DATA: u64 = 1 << 56;
    FI_CONTEXT: u64 = 1 << 59;

    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;

    FI_SOCKADDR: u32 = 1;
    FI_SOCKADDR_IN: u32 = 2;
    FI_SOCKADDR_IN6: u32 = 3;
    FI_ADDR_STR: u32 = 9;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_ADDR_NOTAVAIL: u64 = u64::MAX;
    FI_KEY_NOTAVAIL: u64 = u64::MAX;
    FI_NAME_MAX: usize = 64;

    FI_EP_RDM: c_int = 3;
    FI_THREAD_SAFE: c_int = 1;
    FI_RM_ENABLED: c_int = 2;
    FI_CQ_FORMAT_MSG: c_int = 2;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_FD: c_int = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;

    FI_EAGAIN: c_int = 11;
    FI_ENOMEM: c_int = 12;
    FI_ENODATA: c_int = 61;
    FI_ESHUTDOWN: c_int = 108;
    FI_EAVAIL: c_int = 259;
    FI_ENOKEY: c_int = 266;
}

structures! {
    start fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: *const u8,
        dest_addr: Unused,
        handle: Unused,
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
    }
    start fi_tx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        inject_size: usize,
        size: usize,
    }
    start fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
    }
    start fi_ep_attr {
        r#type: c_int,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
    }
    start fi_domain_attr {
        domain: Unused,
        name: *mut c_char,
        threading: c_int,
        control_progress: c_int,
        data_progress: c_int,
        resource_mgmt: c_int,
        av_type: c_int,
        mr_mode: c_int,
        mr_key_size: usize,
    }
    start fi_fabric_attr {
        fabric: Unused,
        name: *mut c_char,
        prov_name: *mut c_char,
    }

    whole fid {
        fclass: usize,
        context: Unused,
        ops: *const fi_ops,
    }
    start fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int,
    }

    start fid_fabric {
        fid: fid,
        ops: *const fi_ops_fabric,
    }
    start fi_ops_fabric {
        size: usize,
        domain: Open<fid_fabric, fi_info, fid_domain>,
        passive_ep: Unused,
        eq_open: Unused,
        wait_open: Unused,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }

    start fid_domain {
        fid: fid,
        ops: *const fi_ops_domain,
        mr: *const fi_ops_mr,
    }
    start fi_ops_domain {
        size: usize,
        av_open: Open<fid_domain, fi_av_attr, fid_av>,
        cq_open: Open<fid_domain, fi_cq_attr, fid_cq>,
        endpoint: Open<fid_domain, fi_info, fid_ep>,
    }

    start fid_mr {
        fid: fid,
        mem_desc: *mut c_void,
        key: u64,
    }
    start fi_ops_mr {
        size: usize,
        reg: Register,
    }

    whole fi_av_attr {
        r#type: c_int,
        rx_ctx_bits: c_int,
        count: usize,
        ep_per_node: usize,
        name: Unused,
        map_addr: Unused,
        flags: u64,
    }
    start fid_av {
        fid: fid,
        ops: *const fi_ops_av,
    }
    start fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const u8, usize, *mut u64, u64, Unused) -> c_int,
    }

    whole fi_cq_attr {
        size: usize,
        flags: u64,
        format: c_int,
        wait_obj: c_int,
        signaling_vector: c_int,
        wait_cond: c_int,
        wait_set: Unused,
    }
    start fid_cq {
        fid: fid,
        ops: *const fi_ops_cq,
    }
    start fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_msg_entry, usize) -> isize,
        readfrom: Unused,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
    }
    whole fi_cq_msg_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
    }
    whole fi_cq_err_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
        buf: Unused,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: Unused,
        err_data_size: usize,
    }

    start fid_ep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
        msg: *const fi_ops_msg,
        rma: *const fi_ops_rma,
    }
    start fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(*mut fid, *mut c_void) -> isize,
    }
    start fi_ops_cm {
        size: usize,
        setname: Unused,
        getname: unsafe extern "C" fn(*mut fid, *mut u8, *mut usize) -> c_int,
    }
    start fi_ops_msg {
        size: usize,
        recv: Unused,
        recvv: Unused,
        recvmsg: Post<fi_msg>,
        send: Unused,
        sendv: Unused,
        sendmsg: Post<fi_msg>,
    }
    start fi_ops_rma {
        size: usize,
        read: Unused,
        readv: Unused,
        readmsg: Post<fi_msg_rma>,
        write: Unused,
        writev: Unused,
        writemsg: Post<fi_msg_rma>,
    }
    whole iovec {
        iov_base: *mut u8,
        iov_len: usize,
    }
    whole fi_msg {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: u64,
        context: *mut c_void,
        data: u64,
    }
    whole fi_rma_iov {
        addr: u64,
        len: usize,
        key: u64,
    }
    whole fi_msg_rma {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: u64,
        rma_iov: *const fi_rma_iov,
        rma_iov_count: usize,
        context: *mut c_void,
        data: u64,
    }
    whole fi_context2 {
        internal: [Unused; 8],
    }
}

pub(super) type Open<Parent, Attributes, Child> =
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Child, Unused) -> c_int;

type Post<Message> = unsafe extern "C" fn(*mut fid_ep, *const Message, u64) -> isize;

type Register = unsafe extern "C" fn(
    domain: *mut fid,
    start: *const u8,
    len: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    registration: *mut *mut fid_mr,
    context: Unused,
) -> c_int;
