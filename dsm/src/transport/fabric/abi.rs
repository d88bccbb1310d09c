//! The parts of libfabric's ABI that the `fabric` transport and the provider use, under their C
//! names.
//!
//! Its data calls are inline functions that jump through tables, so there is nothing to link to.
//! Structures only ever grow at the end, so one that the library allocates is declared up to the
//! last field that is needed. A system test holds this file against the real headers.

#![allow(non_camel_case_types, dead_code, reason = "these mirror C declarations")]
#![allow(missing_docs, missing_debug_implementations, reason = "libfabric documents them")]

use std::ffi::{c_char, c_int, c_void};

/// A field that is only there to put the next one in its place.
pub type Unused = *const c_void;

/// The name of farside's own provider.
pub const OWN_PROVIDER: &str = "farside";

/// What the system test compares with the C compiler's view.
#[cfg(test)]
#[derive(Debug)]
pub struct Layout {
    pub name: &'static str,
    /// Set if it is allocated here, and so must be no smaller than the library's.
    pub size: Option<usize>,
    /// The name, offset and size of each.
    pub fields: &'static [(&'static str, usize, usize)],
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*
        #[cfg(test)]
        pub const LAYOUTS: &[Layout] = &[$(Layout {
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

/// A data call, by what follows its endpoint.
macro_rules! transfer {
    ($($type:ty),*) => { unsafe extern "C" fn(*mut fid_ep, $($type),*) -> isize };
}

constants! {
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_TAGGED: u64 = 1 << 3;
    FI_ATOMIC: u64 = 1 << 4;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_MULTI_RECV: u64 = 1 << 16;
    FI_REMOTE_CQ_DATA: u64 = 1 << 17;
    FI_MORE: u64 = 1 << 18;
    FI_PEEK: u64 = 1 << 19;
    FI_COMPLETION: u64 = 1 << 24;
    FI_INJECT: u64 = 1 << 25;
    FI_INJECT_COMPLETE: u64 = 1 << 26;
    FI_TRANSMIT_COMPLETE: u64 = 1 << 27;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_LOCAL_COMM: u64 = 1 << 51;
    FI_REMOTE_COMM: u64 = 1 << 52;
    FI_RMA_EVENT: u64 = 1 << 56;
    FI_SOURCE: u64 = 1 << 57;
    FI_DIRECTED_RECV: u64 = 1 << 59;

    FI_DISCARD: u64 = 1 << 58;
    FI_CLAIM: u64 = 1 << 59;
    FI_SELECTIVE_COMPLETION: u64 = 1 << 59;
    FI_SYNC_ERR: u64 = 1 << 58;
    FI_SYMMETRIC: u64 = 1 << 59;
    FI_FETCH_ATOMIC: u64 = 1 << 58;
    FI_COMPARE_ATOMIC: u64 = 1 << 59;

    FI_ORDER_RAW: u64 = 1 << 1;
    FI_ORDER_WAW: u64 = 1 << 4;
    FI_ORDER_SAS: u64 = 1 << 8;
    FI_ORDER_RMA_RAR: u64 = 1 << 32;
    FI_ORDER_RMA_RAW: u64 = 1 << 33;
    FI_ORDER_RMA_WAW: u64 = 1 << 35;
    FI_ORDER_ATOMIC_RAR: u64 = 1 << 36;
    FI_ORDER_ATOMIC_RAW: u64 = 1 << 37;
    FI_ORDER_ATOMIC_WAR: u64 = 1 << 38;
    FI_ORDER_ATOMIC_WAW: u64 = 1 << 39;

    FI_CONTEXT2: u64 = 1 << 52;
    FI_RX_CQ_DATA: u64 = 1 << 56;
    FI_CONTEXT: u64 = 1 << 59;

    FI_MR_BASIC: c_int = 1;
    FI_MR_SCALABLE: c_int = 2;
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
    FI_PROGRESS_AUTO: c_int = 1;
    FI_PROGRESS_MANUAL: c_int = 2;
    FI_RM_ENABLED: c_int = 2;
    FI_AV_TABLE: c_int = 2;
    FI_CQ_FORMAT_UNSPEC: c_int = 0;
    FI_CQ_FORMAT_CONTEXT: c_int = 1;
    FI_CQ_FORMAT_MSG: c_int = 2;
    FI_CQ_FORMAT_DATA: c_int = 3;
    FI_CQ_FORMAT_TAGGED: c_int = 4;
    FI_CNTR_EVENTS_COMP: c_int = 0;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_UNSPEC: c_int = 1;
    FI_WAIT_FD: c_int = 3;
    FI_WAIT_YIELD: c_int = 5;
    FI_GETOPSFLAG: c_int = 2;
    FI_SETOPSFLAG: c_int = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_REFRESH: c_int = 14;
    FI_GETWAITOBJ: c_int = 16;
    FI_OPT_ENDPOINT: c_int = 0;
    FI_OPT_MIN_MULTI_RECV: c_int = 0;

    FI_CLASS_FABRIC: usize = 1;
    FI_CLASS_DOMAIN: usize = 2;
    FI_CLASS_EP: usize = 3;
    FI_CLASS_AV: usize = 11;
    FI_CLASS_MR: usize = 12;
    FI_CLASS_EQ: usize = 13;
    FI_CLASS_CQ: usize = 14;
    FI_CLASS_CNTR: usize = 15;

    FI_INT8: c_int = 0;
    FI_UINT8: c_int = 1;
    FI_INT16: c_int = 2;
    FI_UINT16: c_int = 3;
    FI_INT32: c_int = 4;
    FI_UINT32: c_int = 5;
    FI_INT64: c_int = 6;
    FI_UINT64: c_int = 7;
    FI_FLOAT: c_int = 8;
    FI_DOUBLE: c_int = 9;
    FI_FLOAT_COMPLEX: c_int = 10;
    FI_DOUBLE_COMPLEX: c_int = 11;

    FI_MIN: c_int = 0;
    FI_MAX: c_int = 1;
    FI_SUM: c_int = 2;
    FI_PROD: c_int = 3;
    FI_LOR: c_int = 4;
    FI_LAND: c_int = 5;
    FI_BOR: c_int = 6;
    FI_BAND: c_int = 7;
    FI_LXOR: c_int = 8;
    FI_BXOR: c_int = 9;
    FI_ATOMIC_READ: c_int = 10;
    FI_ATOMIC_WRITE: c_int = 11;
    FI_CSWAP: c_int = 12;
    FI_CSWAP_NE: c_int = 13;
    FI_CSWAP_LE: c_int = 14;
    FI_CSWAP_LT: c_int = 15;
    FI_CSWAP_GE: c_int = 16;
    FI_CSWAP_GT: c_int = 17;
    FI_MSWAP: c_int = 18;

    FI_ENOENT: c_int = 2;
    FI_EIO: c_int = 5;
    FI_EAGAIN: c_int = 11;
    FI_ENOMEM: c_int = 12;
    FI_EACCES: c_int = 13;
    FI_EBUSY: c_int = 16;
    FI_ENODEV: c_int = 19;
    FI_EINVAL: c_int = 22;
    FI_ENOSPC: c_int = 28;
    FI_ENOSYS: c_int = 38;
    FI_ENOMSG: c_int = 42;
    FI_ENODATA: c_int = 61;
    FI_EMSGSIZE: c_int = 90;
    FI_ENOPROTOOPT: c_int = 92;
    FI_EOPNOTSUPP: c_int = 95;
    FI_ECONNRESET: c_int = 104;
    FI_ESHUTDOWN: c_int = 108;
    FI_ETIMEDOUT: c_int = 110;
    FI_EHOSTUNREACH: c_int = 113;
    FI_ECANCELED: c_int = 125;
    FI_EOTHER: c_int = 256;
    FI_ETOOSMALL: c_int = 257;
    FI_EOPBADSTATE: c_int = 258;
    FI_EAVAIL: c_int = 259;
    FI_EBADFLAGS: c_int = 260;
    FI_EDOMAIN: c_int = 262;
    FI_ENOCQ: c_int = 263;
    FI_ETRUNC: c_int = 265;
    FI_ENOKEY: c_int = 266;
    FI_ENOAV: c_int = 267;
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
        iov_limit: usize,
        rma_iov_limit: usize,
    }
    start fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
        iov_limit: usize,
    }
    start fi_ep_attr {
        r#type: c_int,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
        msg_prefix_size: usize,
        max_order_raw_size: usize,
        max_order_war_size: usize,
        max_order_waw_size: usize,
        mem_tag_format: u64,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        auth_key_size: usize,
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
        cq_data_size: usize,
        cq_cnt: usize,
        ep_cnt: usize,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        max_ep_tx_ctx: usize,
        max_ep_rx_ctx: usize,
        max_ep_stx_ctx: usize,
        max_ep_srx_ctx: usize,
        cntr_cnt: usize,
        mr_iov_limit: usize,
        caps: u64,
        mode: u64,
        auth_key: Unused,
        auth_key_size: usize,
        max_err_data: usize,
        mr_cnt: usize,
    }
    start fi_fabric_attr {
        fabric: Unused,
        name: *mut c_char,
        prov_name: *mut c_char,
    }
    whole fi_provider {
        version: u32,
        fi_version: u32,
        context: [Unused; 4],
        name: *const c_char,
        getinfo: GetInfo,
        fabric: OpenFabric,
        cleanup: extern "C" fn(),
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
        ops_open: Unused,
    }

    start fid_fabric {
        fid: fid,
        ops: *const fi_ops_fabric,
        api_version: u32,
    }
    start fi_ops_fabric {
        size: usize,
        domain: Open<fid_fabric, fi_info, fid_domain>,
        passive_ep: Unused,
        eq_open: Open<fid_fabric, fi_eq_attr, fid_eq>,
        wait_open: Unused,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }

    start fi_eq_attr {
        size: usize,
        flags: u64,
        wait_obj: c_int,
    }
    whole fid_eq {
        fid: fid,
        ops: *const fi_ops_eq,
    }
    whole fi_ops_eq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_eq, *mut u32, Unused, usize, u64) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_eq, Unused, u64) -> isize,
        write: Unused,
        sread: unsafe extern "C" fn(*mut fid_eq, *mut u32, Unused, usize, c_int, u64) -> isize,
        strerror: Describe<fid_eq>,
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
        scalable_ep: Unused,
        cntr_open: Open<fid_domain, fi_cntr_attr, fid_cntr>,
        poll_open: Unused,
        stx_ctx: Unused,
        srx_ctx: Unused,
        query_atomic: unsafe extern "C" fn(*mut fid_domain, c_int, c_int, *mut fi_atomic_attr, u64) -> c_int,
    }

    start fid_mr {
        fid: fid,
        mem_desc: *mut c_void,
        key: u64,
    }
    whole fi_ops_mr {
        size: usize,
        reg: Register<u8>,
        regv: Register<iovec>,
        regattr: unsafe extern "C" fn(*mut fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int,
    }
    start fi_mr_attr {
        mr_iov: *const iovec,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        context: Unused,
        auth_key_size: usize,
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
        insertsvc: Unused,
        insertsym: Unused,
        remove: unsafe extern "C" fn(*mut fid_av, *mut u64, usize, u64) -> c_int,
        lookup: unsafe extern "C" fn(*mut fid_av, u64, *mut u8, *mut usize) -> c_int,
        straddr: unsafe extern "C" fn(*mut fid_av, *const u8, *mut u8, *mut usize) -> *const u8,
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
    whole fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize) -> isize,
        readfrom: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize, *mut u64) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
        sread: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize, Unused, c_int) -> isize,
        sreadfrom: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize, *mut u64, Unused, c_int) -> isize,
        signal: unsafe extern "C" fn(*mut fid_cq) -> c_int,
        strerror: Describe<fid_cq>,
    }
    whole fi_cq_entry {
        op_context: *mut c_void,
    }
    whole fi_cq_msg_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
    }
    whole fi_cq_data_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
        buf: Unused,
        data: u64,
    }
    whole fi_cq_tagged_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
        buf: Unused,
        data: u64,
        tag: u64,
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

    whole fi_cntr_attr {
        events: c_int,
        wait_obj: c_int,
        wait_set: Unused,
        flags: u64,
    }
    whole fid_cntr {
        fid: fid,
        ops: *const fi_ops_cntr,
    }
    whole fi_ops_cntr {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        readerr: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        add: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        set: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        wait: unsafe extern "C" fn(*mut fid_cntr, u64, c_int) -> c_int,
        adderr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        seterr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
    }

    start fid_ep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
        msg: *const fi_ops_msg,
        rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged,
        atomic: *const fi_ops_atomic,
        collective: Unused,
    }
    start fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(*mut fid, *mut c_void) -> isize,
        getopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *mut usize, *mut usize) -> c_int,
        setopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *const usize, usize) -> c_int,
        tx_ctx: Unused,
        rx_ctx: Unused,
        rx_size_left: Unused,
        tx_size_left: Unused,
    }
    start fi_ops_cm {
        size: usize,
        setname: Unused,
        getname: unsafe extern "C" fn(*mut fid, *mut u8, *mut usize) -> c_int,
        getpeer: Unused,
        connect: Unused,
        listen: Unused,
        accept: Unused,
        reject: Unused,
        shutdown: Unused,
        join: Unused,
    }
    whole fi_ops_msg {
        size: usize,
        recv: transfer!(*mut u8, usize, Unused, u64, Unused),
        recvv: transfer!(*const iovec, Unused, usize, u64, Unused),
        recvmsg: Post<fi_msg>,
        send: transfer!(*mut u8, usize, Unused, u64, Unused),
        sendv: transfer!(*const iovec, Unused, usize, u64, Unused),
        sendmsg: Post<fi_msg>,
        inject: transfer!(*mut u8, usize, u64),
        senddata: transfer!(*mut u8, usize, Unused, u64, u64, Unused),
        injectdata: transfer!(*mut u8, usize, u64, u64),
    }
    whole fi_ops_tagged {
        size: usize,
        recv: transfer!(*mut u8, usize, Unused, u64, u64, u64, Unused),
        recvv: transfer!(*const iovec, Unused, usize, u64, u64, u64, Unused),
        recvmsg: Post<fi_msg_tagged>,
        send: transfer!(*mut u8, usize, Unused, u64, u64, Unused),
        sendv: transfer!(*const iovec, Unused, usize, u64, u64, Unused),
        sendmsg: Post<fi_msg_tagged>,
        inject: transfer!(*mut u8, usize, u64, u64),
        senddata: transfer!(*mut u8, usize, Unused, u64, u64, u64, Unused),
        injectdata: transfer!(*mut u8, usize, u64, u64, u64),
    }
    whole fi_ops_rma {
        size: usize,
        read: transfer!(*mut u8, usize, Unused, u64, u64, u64, Unused),
        readv: transfer!(*const iovec, Unused, usize, u64, u64, u64, Unused),
        readmsg: Post<fi_msg_rma>,
        write: transfer!(*mut u8, usize, Unused, u64, u64, u64, Unused),
        writev: transfer!(*const iovec, Unused, usize, u64, u64, u64, Unused),
        writemsg: Post<fi_msg_rma>,
        inject: transfer!(*mut u8, usize, u64, u64, u64),
        writedata: transfer!(*mut u8, usize, Unused, u64, u64, u64, u64, Unused),
        injectdata: transfer!(*mut u8, usize, u64, u64, u64, u64),
    }
    whole fi_ops_atomic {
        size: usize,
        write: transfer!(*mut u8, usize, Unused, u64, u64, u64, c_int, c_int, Unused),
        writev: transfer!(*const fi_ioc, Unused, usize, u64, u64, u64, c_int, c_int, Unused),
        writemsg: Post<fi_msg_atomic>,
        inject: transfer!(*mut u8, usize, u64, u64, u64, c_int, c_int),
        readwrite: transfer!(*mut u8, usize, Unused, *mut u8, Unused, u64, u64, u64, c_int, c_int, Unused),
        readwritev: transfer!(*const fi_ioc, Unused, usize, *const fi_ioc, Unused, usize, u64, u64, u64, c_int, c_int, Unused),
        readwritemsg: transfer!(*const fi_msg_atomic, *const fi_ioc, Unused, usize, u64),
        compwrite: transfer!(*mut u8, usize, Unused, *mut u8, Unused, *mut u8, Unused, u64, u64, u64, c_int, c_int, Unused),
        compwritev: transfer!(*const fi_ioc, Unused, usize, *const fi_ioc, Unused, usize, *const fi_ioc, Unused, usize, u64, u64, u64, c_int, c_int, Unused),
        compwritemsg: transfer!(*const fi_msg_atomic, *const fi_ioc, Unused, usize, *const fi_ioc, Unused, usize, u64),
        writevalid: unsafe extern "C" fn(*mut fid_ep, c_int, c_int, *mut usize) -> c_int,
        readwritevalid: unsafe extern "C" fn(*mut fid_ep, c_int, c_int, *mut usize) -> c_int,
        compwritevalid: unsafe extern "C" fn(*mut fid_ep, c_int, c_int, *mut usize) -> c_int,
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
    whole fi_msg_tagged {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: u64,
        tag: u64,
        ignore: u64,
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
    whole fi_ioc {
        addr: *mut u8,
        count: usize,
    }
    whole fi_rma_ioc {
        addr: u64,
        count: usize,
        key: u64,
    }
    whole fi_msg_atomic {
        msg_iov: *const fi_ioc,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: u64,
        rma_iov: *const fi_rma_ioc,
        rma_iov_count: usize,
        datatype: c_int,
        op: c_int,
        context: *mut c_void,
        data: u64,
    }
    whole fi_atomic_attr {
        count: usize,
        size: usize,
    }
    whole fi_context2 {
        internal: [Unused; 8],
    }
}

pub type Open<Parent, Attributes, Child> =
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Child, Unused) -> c_int;

pub type Post<Message> = transfer!(*const Message, u64);

pub type Describe<Queue> =
    unsafe extern "C" fn(*mut Queue, c_int, Unused, *mut u8, usize) -> *const u8;

pub type GetInfo = unsafe extern "C" fn(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    found: *mut *mut fi_info,
) -> c_int;

pub type OpenFabric =
    unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Unused) -> c_int;

pub type Register<Start> = unsafe extern "C" fn(
    domain: *mut fid,
    start: *const Start,
    len: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    registration: *mut *mut fid_mr,
    context: Unused,
) -> c_int;
