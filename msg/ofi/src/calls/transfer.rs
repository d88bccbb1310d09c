//! What the data calls have in common.

use super::object::value;
use crate::{
    abi::*,
    completions::Operation,
    endpoint::Endpoint,
    error::{Result, require},
    limits,
};

/// A data call, but for its buffers and its peer.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) endpoint: &'a Endpoint,
    /// `None` for an inject call.
    context: Option<Unused>,
    pub(super) flags: u64,
    pub(super) data: Option<u64>,
}

impl Call<'_> {
    /// One with the endpoint's flags for transmitting.
    ///
    /// # Safety
    /// `endpoint` must be an endpoint of this provider, and stay open during the call. That holds
    /// for each of these constructors.
    #[inline]
    pub(super) unsafe fn transmit(endpoint: *mut fid_ep, context: Unused) -> Self {
        // SAFETY: the caller's promise.
        let endpoint = unsafe { value::<Endpoint>(endpoint) };
        Self { endpoint, context: Some(context), flags: endpoint.transmit_flags(), data: None }
    }

    #[inline]
    pub(super) unsafe fn receive(endpoint: *mut fid_ep, context: Unused) -> Self {
        // SAFETY: the caller's promise.
        let call = unsafe { Self::transmit(endpoint, context) };
        Self { flags: call.endpoint.receive_flags(), ..call }
    }

    #[inline]
    pub(super) unsafe fn inject(endpoint: *mut fid_ep) -> Self {
        // SAFETY: the caller's promise.
        let endpoint = unsafe { value::<Endpoint>(endpoint) };
        Self { endpoint, context: None, flags: FI_INJECT, data: None }
    }

    /// For a call that gives its own flags, which may be only those that are `allowed`.
    #[inline]
    pub(super) fn with_flags(self, flags: u64, allowed: u64) -> Result<Self> {
        require(flags & !allowed == 0, FI_EBADFLAGS).map(|()| Self { flags, ..self })
    }

    /// Likewise for a transmit call, whose flags say whether its `data` counts.
    #[inline]
    pub(super) fn with_transmit_flags(self, flags: u64, data: u64) -> Result<Self> {
        let call = self.with_flags(flags, limits::TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA)?;
        Ok(Self { data: (flags & FI_REMOTE_CQ_DATA != 0).then_some(data), ..call })
    }

    #[inline]
    pub(super) fn with_data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    #[inline]
    pub(super) fn is_injected(self) -> bool {
        self.flags & FI_INJECT != 0
    }

    /// `kind` has the flags of its entry.
    #[inline]
    pub(super) fn operation(self, kind: u64) -> Operation {
        self.context.map_or(Operation::injected(kind), |it| Operation::new(it, kind, self.flags))
    }
}

/// A buffer of one piece.
#[inline]
pub(super) fn whole(start: *mut u8, len: usize) -> [iovec; 1] {
    [iovec { iov_base: start, iov_len: len }]
}
