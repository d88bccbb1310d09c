//! Interrupts, by which peers wake the service thread.

use std::{
    ffi::{c_uint, c_void},
    mem,
    sync::Arc,
};

use farside_os::{poll::Event, signal::with_signals_blocked};

use super::{
    adapter::{Adapter, Descriptor, connect},
    library::{CALLBACK_CONTINUE, Code, Raw, checked},
};
use crate::transport::{driver::Miss, interconnect::Interrupt};

#[derive(Debug)]
pub(super) struct LocalInterrupt {
    raw: Raw,
    pub(super) number: u32,
    /// The library's thread has a pointer to it.
    waker: Arc<Event>,
    descriptor: Descriptor,
}

impl LocalInterrupt {
    pub(super) fn create(adapter: &Arc<Adapter>, waker: Arc<Event>) -> Result<Self, Code> {
        let descriptor = Descriptor::open(adapter)?;
        let (api, argument) = (descriptor.api(), Arc::as_ptr(&waker).cast_mut().cast());
        let (own, flags, mut raw, mut number) = (descriptor.raw, api.use_callback, Raw::NULL, 0);
        // SAFETY: the descriptor is live, both results are writable, and the waker outlives the
        // interrupt.
        let create = |code| unsafe {
            (api.create_interrupt)(
                own,
                &mut raw,
                adapter.number,
                &mut number,
                wake,
                argument,
                flags,
                code,
            )
        };
        // The library starts a thread for the callback.
        with_signals_blocked(|| checked(create))?;
        Ok(Self { raw, number, waker, descriptor })
    }
}

impl Drop for LocalInterrupt {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and not used again.
        if checked(|code| unsafe { (self.descriptor.api().remove_interrupt)(self.raw, 0, code) })
            .is_err()
        {
            mem::forget(self.waker.clone());
        }
    }
}

/// # Safety
/// `waker` must point to a live [`Event`].
unsafe extern "C" fn wake(waker: *mut c_void, _: Raw, _: Code) -> c_uint {
    // SAFETY: the caller's promise.
    unsafe { &*waker.cast::<Event>() }.raise();
    CALLBACK_CONTINUE
}

#[derive(Debug)]
pub(super) struct RemoteInterrupt {
    raw: Raw,
    descriptor: Descriptor,
}

impl RemoteInterrupt {
    pub(super) fn connect(adapter: &Arc<Adapter>, node: u32, number: u32) -> Result<Self, Miss> {
        connect(adapter, node, move |descriptor| {
            let (api, own, mut raw) = (descriptor.api(), descriptor.raw, Raw::NULL);
            let (adapter, timeout) = (descriptor.adapter.number, api.infinite_timeout);
            // SAFETY: the descriptor is live, and `raw` is writable.
            checked(|code| unsafe {
                (api.connect_interrupt)(own, &mut raw, node, adapter, number, timeout, 0, code)
            })?;
            Ok(Self { raw, descriptor })
        })
    }
}

impl Interrupt for RemoteInterrupt {
    fn trigger(&mut self) {
        // If it fails the peer is only late, as its sleep is bounded.
        // SAFETY: the handle is live.
        let _ =
            checked(|code| unsafe { (self.descriptor.api().trigger_interrupt)(self.raw, 0, code) });
    }
}

impl Drop for RemoteInterrupt {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and not used again.
        let _ = checked(|code| unsafe {
            (self.descriptor.api().disconnect_interrupt)(self.raw, 0, code)
        });
    }
}
