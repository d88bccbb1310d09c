//! `fi_getinfo`: whether the provider can do what the hints ask, and on what terms.

use std::{
    ffi::{CStr, c_char, c_int},
    mem,
};

use farside_os::{
    foreign::{allocate_string, allocate_zeroed},
    library::free,
};

use super::give;
use crate::{
    abi::*,
    error::{Result, require},
    limits::*,
};

/// That of the fabric, and of its one domain.
const NAME: &CStr = c"farside";
/// The library copies and frees each structure at its own size, which grows with its version.
const ALLOCATION: usize = 1024;
/// Every bit of a tag is a field of its own.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// An `fi_info` with all its attributes. In hints, zero leaves the choice to the provider.
#[derive(Clone, Copy)]
struct Info {
    top: fi_info,
    transmit: fi_tx_attr,
    receive: fi_rx_attr,
    endpoint: fi_ep_attr,
    domain: fi_domain_attr,
    fabric: fi_fabric_attr,
}

calls!(
    pub(super) fn get(
        _version: u32,
        node: *const c_char,
        _service: *const c_char,
        flags: u64,
        hints: *const fi_info,
        found: *mut *mut fi_info,
    ) -> c_int {
        // A peer's name cannot be derived from its host's.
        require(node.is_null() || flags & FI_SOURCE != 0, FI_ENODATA)?;
        let asked = Info::read(hints);
        let is_ours = |name: *mut c_char| name.is_null() || CStr::from_ptr(name) == NAME;
        require(is_ours(asked.fabric.name) && is_ours(asked.domain.name), FI_ENODATA)?;
        require(asked.can_be_met(), FI_ENODATA)?;
        give(found, asked.answer(hints.is_null()).allocate()?)
    }
);

/// The capabilities that asking for `caps` brings.
pub(super) fn granted(caps: u64) -> u64 {
    let unless_named = |kinds, all| if caps & kinds != 0 && caps & all == 0 { all } else { 0 };
    let directions = unless_named(FI_MSG | FI_TAGGED, FI_SEND | FI_RECV)
        | unless_named(FI_RMA | FI_ATOMIC, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
    match caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC) {
        0 => CAPS,
        _ => caps | directions | DOMAIN_CAPS | if caps & FI_MSG != 0 { FI_MULTI_RECV } else { 0 },
    }
}

impl Info {
    /// # Safety
    /// `info` and each of its attributes must be null or valid.
    unsafe fn read(info: *const fi_info) -> Self {
        /// # Safety
        /// `part` must be null or valid, and zero must be valid for a `T`.
        unsafe fn or_zero<T: Copy>(part: *const T) -> T {
            // SAFETY: the caller's promise.
            unsafe { part.as_ref().copied().unwrap_or(mem::zeroed()) }
        }
        // SAFETY: the caller's promise. All fields are numbers or pointers to data.
        unsafe {
            let top = or_zero(info);
            let (transmit, receive) = (or_zero(top.tx_attr), or_zero(top.rx_attr));
            let (endpoint, domain) = (or_zero(top.ep_attr), or_zero(top.domain_attr));
            Self { top, transmit, receive, endpoint, domain, fabric: or_zero(top.fabric_attr) }
        }
    }

    fn can_be_met(&self) -> bool {
        let Self { top, transmit, receive, endpoint, domain, .. } = self;
        let sets = [
            (top.caps | transmit.caps | receive.caps | domain.caps, CAPS),
            (transmit.op_flags, TRANSMIT_FLAGS),
            (receive.op_flags, RECEIVE_FLAGS),
            (transmit.msg_order | receive.msg_order, ORDERS),
            (transmit.comp_order | receive.comp_order, 0),
            ((top.addr_format | endpoint.protocol).into(), 0),
        ];
        let sizes = [
            (transmit.inject_size, INJECT),
            (transmit.size.max(receive.size).max(domain.mr_cnt), PLENTY),
            (transmit.iov_limit.max(receive.iov_limit), PIECES),
            (transmit.rma_iov_limit.max(domain.mr_iov_limit), 1),
            (endpoint.max_msg_size, TRANSFER),
            (endpoint.tx_ctx_cnt.max(endpoint.rx_ctx_cnt), 1),
            (domain.max_ep_tx_ctx.max(domain.max_ep_rx_ctx), 1),
            (domain.max_ep_stx_ctx.max(domain.max_ep_srx_ctx), 0),
            (domain.cq_data_size, size_of::<u64>()),
            (domain.ep_cnt, ENDPOINTS),
            (endpoint.auth_key_size.max(domain.auth_key_size), 0),
        ];
        matches!(endpoint.r#type, 0 | FI_EP_RDM)
            && sets.iter().all(|(asked, offered)| asked & !offered == 0)
            && sizes.iter().all(|(asked, offered)| asked <= offered)
    }

    fn answer(&self, has_no_hints: bool) -> Self {
        // SAFETY: null is allowed.
        let mut answer = unsafe { Self::read(std::ptr::null()) };
        let Self { top, transmit, receive, endpoint, domain, .. } = &mut answer;
        let or = |asked, default| if asked == 0 { default } else { asked };

        top.caps = granted(self.top.caps);
        (transmit.caps, receive.caps) = (top.caps & TRANSMIT_CAPS, top.caps & RECEIVE_CAPS);
        (transmit.op_flags, receive.op_flags) = (self.transmit.op_flags, self.receive.op_flags);
        (transmit.msg_order, receive.msg_order) = (ORDERS, ORDERS);
        (transmit.size, receive.size) = (self.transmit.size.max(BACKLOG), PLENTY);
        (transmit.iov_limit, receive.iov_limit, transmit.rma_iov_limit) = (PIECES, PIECES, 1);
        transmit.inject_size = INJECT;

        (endpoint.r#type, endpoint.tx_ctx_cnt, endpoint.rx_ctx_cnt) = (FI_EP_RDM, 1, 1);
        (endpoint.max_msg_size, endpoint.max_order_raw_size) = (TRANSFER, TRANSFER);
        (endpoint.max_order_war_size, endpoint.max_order_waw_size) = (TRANSFER, TRANSFER);
        let tag_format = self.endpoint.mem_tag_format;
        endpoint.mem_tag_format = if tag_format == 0 { ANY_TAG_FORMAT } else { tag_format };

        domain.threading = or(self.domain.threading, FI_THREAD_SAFE);
        domain.control_progress = or(self.domain.control_progress, FI_PROGRESS_AUTO);
        domain.data_progress = or(self.domain.data_progress, FI_PROGRESS_AUTO);
        (domain.resource_mgmt, domain.av_type) =
            (FI_RM_ENABLED, or(self.domain.av_type, FI_AV_TABLE));
        domain.mr_mode = match self.domain.mr_mode {
            _ if has_no_hints => FI_MR_PROV_KEY,
            old @ (FI_MR_BASIC | FI_MR_SCALABLE) => old,
            allowed => allowed & FI_MR_PROV_KEY,
        };
        (domain.mr_key_size, domain.cq_data_size) = (size_of::<u64>(), size_of::<u64>());
        (domain.cq_cnt, domain.cntr_cnt, domain.mr_cnt) = (PLENTY, PLENTY, PLENTY);
        (domain.ep_cnt, domain.tx_ctx_cnt, domain.rx_ctx_cnt) = (ENDPOINTS, ENDPOINTS, ENDPOINTS);
        (domain.max_ep_tx_ctx, domain.max_ep_rx_ctx, domain.mr_iov_limit) = (1, 1, 1);
        domain.caps = DOMAIN_CAPS;
        answer
    }

    /// A copy for `fi_freeinfo` to free.
    fn allocate(mut self) -> Result<*mut fi_info> {
        let blocks = [(); 6].map(|()| allocate_zeroed(ALLOCATION));
        let names = [(); 2].map(|()| allocate_string(NAME));
        let all = || blocks.into_iter().chain(names.map(|name| name.cast()));
        // SAFETY: the blocks are new, and larger than any of the structures.
        unsafe {
            require(all().all(|it| !it.is_null()), FI_ENOMEM)
                .inspect_err(|_| all().for_each(|it| free(it)))?;
            [self.fabric.name, self.domain.name] = names;
            let [top, transmit, receive, endpoint, domain, fabric] = blocks;
            (self.top.tx_attr, self.top.rx_attr) = (transmit.cast(), receive.cast());
            (self.top.ep_attr, self.top.domain_attr) = (endpoint.cast(), domain.cast());
            self.top.fabric_attr = fabric.cast();
            self.top.tx_attr.write(self.transmit);
            self.top.rx_attr.write(self.receive);
            self.top.ep_attr.write(self.endpoint);
            self.top.domain_attr.write(self.domain);
            self.top.fabric_attr.write(self.fabric);
            give(top.cast(), self.top).map(|()| top.cast())
        }
    }
}
