//! `fi_endpoint(3)`, and `fi_getname`.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::Arc,
};

use super::{
    NOT_SUPPORTED, argument, atomic,
    events::EventQueue,
    give, give_bytes, info, message,
    object::{self, Class, downcast, value},
    rma,
};
use crate::{
    abi::*,
    counter::Counter,
    domain::Domain,
    endpoint::{Attributes, Endpoint},
    error::{Errno, Result, require},
    limits,
    queue::CompletionQueue,
    vector::AddressVector,
};

impl Class for Endpoint {
    type Header = fid_ep;
    const CLASS: usize = FI_CLASS_EP;

    fn header(&self, fid: fid) -> fid_ep {
        fid_ep {
            fid,
            ops: OPS,
            cm: CONNECTION_OPS,
            msg: message::OPS,
            rma: rma::OPS,
            tagged: message::TAGGED_OPS,
            atomic: atomic::OPS,
            collective: ptr::null(),
        }
    }

    fn close(self: Arc<Self>) {
        Endpoint::close(self);
    }

    unsafe fn bind(self: &Arc<Self>, other: *mut fid, flags: u64) -> Result {
        let check_domain = |domain| require(Arc::ptr_eq(domain, &self.domain), FI_EDOMAIN);
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(queue) = downcast::<CompletionQueue>(other) {
                check_domain(&queue.domain)?;
                self.worker().completions()?.bind_queue(queue, flags)
            } else if let Some(counter) = downcast::<Counter>(other) {
                check_domain(&counter.domain)?;
                self.worker().completions()?.bind_counter(counter, flags)
            } else if let Some(vector) = downcast::<AddressVector>(other) {
                self.worker().bind_vector(vector.clone())
            } else {
                require(downcast::<EventQueue>(other).is_some(), FI_EINVAL)
            }
        }
    }

    unsafe fn control(self: &Arc<Self>, command: c_int, flags: *mut c_void) -> Result {
        let flags = flags.cast::<u64>();
        // SAFETY: the commands that take an argument take flags.
        unsafe {
            match command {
                FI_ENABLE => self.enable(),
                FI_SETOPSFLAG => self.set_flags(*argument(flags)?),
                FI_GETOPSFLAG => match argument(flags)? & (FI_SEND | FI_RECV) {
                    FI_SEND => give(flags, self.transmit_flags()),
                    FI_RECV => give(flags, self.receive_flags()),
                    _ => Err(Errno(FI_EINVAL)),
                },
                _ => Err(Errno(FI_ENOSYS)),
            }
        }
    }
}

const OPS: &fi_ops_ep = &fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel,
    getopt,
    setopt,
    tx_ctx: NOT_SUPPORTED,
    rx_ctx: NOT_SUPPORTED,
    rx_size_left: NOT_SUPPORTED,
    tx_size_left: NOT_SUPPORTED,
};

const CONNECTION_OPS: &fi_ops_cm = &fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: NOT_SUPPORTED,
    getname,
    getpeer: NOT_SUPPORTED,
    connect: NOT_SUPPORTED,
    listen: NOT_SUPPORTED,
    accept: NOT_SUPPORTED,
    reject: NOT_SUPPORTED,
    shutdown: NOT_SUPPORTED,
    join: NOT_SUPPORTED,
};

calls!(
    pub(super) fn open(
        domain: *mut fid_domain,
        info: *mut fi_info,
        out: *mut *mut fid_ep,
        context: Unused,
    ) -> c_int {
        let info = argument(info)?;
        let (transmit, receive) = (info.tx_attr.as_ref(), info.rx_attr.as_ref());
        require(info.caps & !limits::CAPS == 0, FI_EINVAL)?;
        require(
            info.ep_attr.as_ref().is_none_or(|it| matches!(it.r#type, 0 | FI_EP_RDM)),
            FI_EINVAL,
        )?;
        let attributes = Attributes {
            caps: info::granted(info.caps),
            transmit_flags: transmit.map_or(0, |it| it.op_flags),
            receive_flags: receive.map_or(0, |it| it.op_flags),
            backlog: transmit.map_or(0, |it| it.size).max(limits::BACKLOG),
            is_manual: info
                .domain_attr
                .as_ref()
                .is_some_and(|it| it.data_progress == FI_PROGRESS_MANUAL),
        };
        object::open(out, context, || Endpoint::open(value::<Domain>(domain).clone(), attributes))
    }

    fn cancel(endpoint: *mut fid, context: *mut c_void) -> isize {
        value::<Endpoint>(endpoint).worker().cancel(context.addr());
        Ok(())
    }

    fn getopt(
        endpoint: *mut fid,
        level: c_int,
        option: c_int,
        out: *mut usize,
        room: *mut usize,
    ) -> c_int {
        require((level, option) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)?;
        let least = value::<Endpoint>(endpoint).worker().least_room;
        require(give_bytes(&least.to_ne_bytes(), out.cast(), room)?, FI_ETOOSMALL)
    }

    fn setopt(
        endpoint: *mut fid,
        level: c_int,
        option: c_int,
        least: *const usize,
        len: usize,
    ) -> c_int {
        require((level, option) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)?;
        require(len == size_of::<usize>(), FI_EINVAL)?;
        value::<Endpoint>(endpoint).worker().least_room = *argument(least)?;
        Ok(())
    }

    fn getname(endpoint: *mut fid, out: *mut u8, room: *mut usize) -> c_int {
        require(give_bytes(&value::<Endpoint>(endpoint).name.to_bytes(), out, room)?, FI_ETOOSMALL)
    }
);
