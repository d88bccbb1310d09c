//! `fi_rma(3)`.

use super::{
    argument,
    transfer::{Call, whole},
};
use crate::{
    abi::*,
    buffer::{Sink, Source, pieces},
    error::{Result, require},
    region::Place,
};

pub(super) const OPS: &fi_ops_rma = &fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read,
    readv,
    readmsg,
    write,
    writev,
    writemsg,
    inject,
    writedata,
    injectdata,
};

/// # Safety
/// The buffer must be the provider's until the operation has completed.
#[inline]
unsafe fn start_read(call: Call<'_>, buffer: &[iovec], from: u64, at: Place) -> Result {
    // SAFETY: the caller's promise.
    let sink = unsafe { Sink::new(buffer) }?;
    call.endpoint.post(|it| it.read((from, at), sink, call.operation(FI_RMA | FI_READ)))
}

/// # Safety
/// The buffer must stay readable until the operation has completed, or the call if it injects.
#[inline]
unsafe fn start_write(call: Call<'_>, buffer: &[iovec], to: u64, at: Place) -> Result {
    // SAFETY: the caller's promise.
    let source = unsafe { Source::new(buffer, call.is_injected()) }?;
    call.endpoint
        .post(|it| it.write((to, at), (source, call.data), call.operation(FI_RMA | FI_WRITE)))
}

/// The local buffer of a message, and the one remote range, which must be able to hold it.
///
/// # Safety
/// Its lists must be null or valid.
#[inline]
unsafe fn buffers<'a>(message: &fi_msg_rma) -> Result<(&'a [iovec], Place)> {
    require(message.rma_iov_count == 1, FI_EINVAL)?;
    // SAFETY: the caller's promise.
    let (local, remote) =
        unsafe { (pieces(message.msg_iov, message.iov_count)?, argument(message.rma_iov)?) };
    let left = local.iter().try_fold(remote.len, |left, piece| left.checked_sub(piece.iov_len));
    require(left.is_some(), FI_EINVAL)
        .map(|()| (local, Place { key: remote.key, address: remote.addr }))
}

calls!(
    fn read(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        _desc: Unused,
        from: u64,
        address: u64,
        key: u64,
        context: Unused,
    ) -> isize {
        start_read(Call::transmit(ep, context), &whole(start, len), from, Place { key, address })
    }

    fn readv(
        ep: *mut fid_ep,
        first: *const iovec,
        _desc: Unused,
        count: usize,
        from: u64,
        address: u64,
        key: u64,
        context: Unused,
    ) -> isize {
        start_read(Call::transmit(ep, context), pieces(first, count)?, from, Place { key, address })
    }

    fn readmsg(ep: *mut fid_ep, message: *const fi_msg_rma, flags: u64) -> isize {
        let message = argument(message)?;
        let call = Call::transmit(ep, message.context).with_transmit_flags(flags, 0)?;
        let (buffer, at) = buffers(message)?;
        start_read(call, buffer, message.addr, at)
    }

    fn write(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        _desc: Unused,
        to: u64,
        address: u64,
        key: u64,
        context: Unused,
    ) -> isize {
        start_write(Call::transmit(ep, context), &whole(start, len), to, Place { key, address })
    }

    fn writev(
        ep: *mut fid_ep,
        first: *const iovec,
        _desc: Unused,
        count: usize,
        to: u64,
        address: u64,
        key: u64,
        context: Unused,
    ) -> isize {
        start_write(Call::transmit(ep, context), pieces(first, count)?, to, Place { key, address })
    }

    fn writemsg(ep: *mut fid_ep, message: *const fi_msg_rma, flags: u64) -> isize {
        let message = argument(message)?;
        let call = Call::transmit(ep, message.context).with_transmit_flags(flags, message.data)?;
        let (buffer, at) = buffers(message)?;
        start_write(call, buffer, message.addr, at)
    }

    fn inject(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        to: u64,
        address: u64,
        key: u64,
    ) -> isize {
        start_write(Call::inject(ep), &whole(start, len), to, Place { key, address })
    }

    fn writedata(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        _desc: Unused,
        data: u64,
        to: u64,
        address: u64,
        key: u64,
        context: Unused,
    ) -> isize {
        start_write(
            Call::transmit(ep, context).with_data(data),
            &whole(start, len),
            to,
            Place { key, address },
        )
    }

    fn injectdata(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        data: u64,
        to: u64,
        address: u64,
        key: u64,
    ) -> isize {
        start_write(
            Call::inject(ep).with_data(data),
            &whole(start, len),
            to,
            Place { key, address },
        )
    }
);
