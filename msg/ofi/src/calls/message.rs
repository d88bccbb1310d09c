//! `fi_msg(3)` and `fi_tagged(3)`.

use super::{
    argument,
    transfer::{Call, whole},
};
use crate::{
    abi::*,
    buffer::{Sink, Source, pieces},
    error::{Result, require},
    limits::RECEIVE_FLAGS,
    protocol::{Header, TAGGED, UNTAGGED},
    worker::Wanted,
};

pub(super) const OPS: &fi_ops_msg = &fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv,
    recvv,
    recvmsg,
    send,
    sendv,
    sendmsg,
    inject,
    senddata,
    injectdata,
};

pub(super) const TAGGED_OPS: &fi_ops_tagged = &fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: trecv,
    recvv: trecvv,
    recvmsg: trecvmsg,
    send: tsend,
    sendv: tsendv,
    sendmsg: tsendmsg,
    inject: tinject,
    senddata: tsenddata,
    injectdata: tinjectdata,
};

/// # Safety
/// The buffer must stay readable until the operation has completed, or the call if it injects.
#[inline]
unsafe fn start_send(call: Call<'_>, buffer: &[iovec], to: u64, tag: Option<u64>) -> Result {
    let (context, kind) = if tag.is_some() { (TAGGED, FI_TAGGED) } else { (UNTAGGED, FI_MSG) };
    let header = Header::message(context, tag.unwrap_or_default(), call.data);
    // SAFETY: the caller's promise.
    let source = unsafe { Source::new(buffer, call.is_injected()) }?;
    call.endpoint
        .post(|it| it.send(to, (header, source), (call.operation(kind | FI_SEND), call.flags)))
}

/// # Safety
/// The buffer must be the provider's until the operation has completed.
#[inline]
unsafe fn start_receive(call: Call<'_>, buffer: &[iovec], from: u64) -> Result {
    let wanted = Wanted { context: UNTAGGED, from, tag: 0, ignore: 0 };
    // SAFETY: the caller's promise.
    let (sink, operation) = (unsafe { Sink::new(buffer) }?, call.operation(FI_MSG | FI_RECV));
    call.endpoint.post(|worker| match call.flags & FI_MULTI_RECV {
        0 => worker.receive(wanted, sink, operation),
        _ => worker.receive_many(wanted, sink, operation),
    })
}

/// # Safety
/// As for [`start_receive`].
#[inline]
unsafe fn start_tagged(
    call: Call<'_>,
    buffer: &[iovec],
    from: u64,
    tag: u64,
    ignore: u64,
) -> Result {
    let wanted = Wanted { context: TAGGED, from, tag, ignore };
    // SAFETY: the caller's promise.
    let (sink, operation) = (unsafe { Sink::new(buffer) }?, call.operation(FI_TAGGED | FI_RECV));
    call.endpoint.post(|worker| worker.receive(wanted, sink, operation))
}

calls!(
    fn recv(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        _desc: Unused,
        from: u64,
        context: Unused,
    ) -> isize {
        start_receive(Call::receive(ep, context), &whole(start, len), from)
    }

    fn recvv(
        ep: *mut fid_ep,
        first: *const iovec,
        _desc: Unused,
        count: usize,
        from: u64,
        context: Unused,
    ) -> isize {
        start_receive(Call::receive(ep, context), pieces(first, count)?, from)
    }

    fn recvmsg(ep: *mut fid_ep, message: *const fi_msg, flags: u64) -> isize {
        let fi_msg { msg_iov, iov_count, addr, context, .. } = *argument(message)?;
        let call = Call::receive(ep, context).with_flags(flags, RECEIVE_FLAGS)?;
        start_receive(call, pieces(msg_iov, iov_count)?, addr)
    }

    fn send(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        _desc: Unused,
        to: u64,
        context: Unused,
    ) -> isize {
        start_send(Call::transmit(ep, context), &whole(start, len), to, None)
    }

    fn sendv(
        ep: *mut fid_ep,
        first: *const iovec,
        _desc: Unused,
        count: usize,
        to: u64,
        context: Unused,
    ) -> isize {
        start_send(Call::transmit(ep, context), pieces(first, count)?, to, None)
    }

    fn sendmsg(ep: *mut fid_ep, message: *const fi_msg, flags: u64) -> isize {
        let fi_msg { msg_iov, iov_count, addr, context, data, .. } = *argument(message)?;
        let call = Call::transmit(ep, context).with_transmit_flags(flags, data)?;
        start_send(call, pieces(msg_iov, iov_count)?, addr, None)
    }

    fn inject(ep: *mut fid_ep, start: *mut u8, len: usize, to: u64) -> isize {
        start_send(Call::inject(ep), &whole(start, len), to, None)
    }

    fn senddata(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        _desc: Unused,
        data: u64,
        to: u64,
        context: Unused,
    ) -> isize {
        start_send(Call::transmit(ep, context).with_data(data), &whole(start, len), to, None)
    }

    fn injectdata(ep: *mut fid_ep, start: *mut u8, len: usize, data: u64, to: u64) -> isize {
        start_send(Call::inject(ep).with_data(data), &whole(start, len), to, None)
    }

    fn trecv(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        _desc: Unused,
        from: u64,
        tag: u64,
        ignore: u64,
        context: Unused,
    ) -> isize {
        start_tagged(Call::receive(ep, context), &whole(start, len), from, tag, ignore)
    }

    fn trecvv(
        ep: *mut fid_ep,
        first: *const iovec,
        _desc: Unused,
        count: usize,
        from: u64,
        tag: u64,
        ignore: u64,
        context: Unused,
    ) -> isize {
        start_tagged(Call::receive(ep, context), pieces(first, count)?, from, tag, ignore)
    }

    fn trecvmsg(ep: *mut fid_ep, message: *const fi_msg_tagged, flags: u64) -> isize {
        let fi_msg_tagged { msg_iov, iov_count, addr, tag, ignore, context, .. } =
            *argument(message)?;
        // MPIs pass `FI_REMOTE_CQ_DATA` to say that they expect some.
        let allowed =
            RECEIVE_FLAGS & !FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD | FI_REMOTE_CQ_DATA;
        let call = Call::receive(ep, context).with_flags(flags, allowed)?;
        let operation = call.operation(FI_TAGGED | FI_RECV);
        if flags & FI_PEEK != 0 {
            let wanted = Wanted { context: TAGGED, from: addr, tag, ignore };
            call.endpoint.post(|worker| worker.peek(wanted, operation, flags))
        } else if flags & FI_CLAIM != 0 {
            let sink = (flags & FI_DISCARD == 0)
                .then(|| Sink::new(pieces(msg_iov, iov_count)?))
                .transpose()?;
            call.endpoint.post(|worker| worker.receive_claimed(sink, operation))
        } else {
            require(flags & FI_DISCARD == 0, FI_EBADFLAGS)?;
            start_tagged(call, pieces(msg_iov, iov_count)?, addr, tag, ignore)
        }
    }

    fn tsend(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        _desc: Unused,
        to: u64,
        tag: u64,
        context: Unused,
    ) -> isize {
        start_send(Call::transmit(ep, context), &whole(start, len), to, Some(tag))
    }

    fn tsendv(
        ep: *mut fid_ep,
        first: *const iovec,
        _desc: Unused,
        count: usize,
        to: u64,
        tag: u64,
        context: Unused,
    ) -> isize {
        start_send(Call::transmit(ep, context), pieces(first, count)?, to, Some(tag))
    }

    fn tsendmsg(ep: *mut fid_ep, message: *const fi_msg_tagged, flags: u64) -> isize {
        let fi_msg_tagged { msg_iov, iov_count, addr, tag, context, data, .. } =
            *argument(message)?;
        let call = Call::transmit(ep, context).with_transmit_flags(flags, data)?;
        start_send(call, pieces(msg_iov, iov_count)?, addr, Some(tag))
    }

    fn tinject(ep: *mut fid_ep, start: *mut u8, len: usize, to: u64, tag: u64) -> isize {
        start_send(Call::inject(ep), &whole(start, len), to, Some(tag))
    }

    fn tsenddata(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        _desc: Unused,
        data: u64,
        to: u64,
        tag: u64,
        context: Unused,
    ) -> isize {
        start_send(Call::transmit(ep, context).with_data(data), &whole(start, len), to, Some(tag))
    }

    fn tinjectdata(
        ep: *mut fid_ep,
        start: *mut u8,
        len: usize,
        data: u64,
        to: u64,
        tag: u64,
    ) -> isize {
        start_send(Call::inject(ep).with_data(data), &whole(start, len), to, Some(tag))
    }
);
