//! `fi_atomic(3)`.

use std::{ffi::c_int, ptr};

use super::{argument, give, transfer::Call};
use crate::{
    abi::*,
    arithmetic::{Arithmetic, Family},
    buffer::{Sink, Source, pieces},
    error::{Errno, Result, require},
    limits,
    region::Place,
    worker::AtomicCall,
};

pub(super) const OPS: &fi_ops_atomic = &fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write,
    writev,
    writemsg,
    inject,
    readwrite,
    readwritev,
    readwritemsg,
    compwrite,
    compwritev,
    compwritemsg,
    writevalid,
    readwritevalid,
    compwritevalid,
};

/// The arrays of a call, besides its operands.
#[derive(Clone, Copy)]
enum Arrays<'a> {
    Write,
    Fetch { results: &'a [fi_ioc] },
    Compare { results: &'a [fi_ioc], others: &'a [fi_ioc] },
}

/// A peer, a place in its memory, a datatype and an operation.
struct Aim(u64, Place, c_int, c_int);

#[inline]
fn aim(peer: u64, address: u64, key: u64, datatype: c_int, op: c_int) -> Aim {
    Aim(peer, Place { key, address }, datatype, op)
}

#[inline]
fn whole(addr: *mut u8, count: usize) -> [fi_ioc; 1] {
    [fi_ioc { addr, count }]
}

/// Gives `read` the pieces of an array in bytes.
#[inline]
fn in_bytes<R>(array: &[fi_ioc], size: usize, read: impl FnOnce(&[iovec]) -> R) -> R {
    let mut pieces = [iovec { iov_base: ptr::null_mut(), iov_len: 0 }; limits::PIECES];
    for (piece, &fi_ioc { addr, count }) in pieces.iter_mut().zip(array) {
        *piece = iovec { iov_base: addr, iov_len: count.saturating_mul(size) };
    }
    read(&pieces[..array.len()])
}

/// # Safety
/// The results must be the provider's until the operation has completed, and the other arrays be
/// readable during the call.
unsafe fn start(call: Call<'_>, operands: &[fi_ioc], arrays: Arrays<'_>, aim: Aim) -> Result {
    let (family, results, others) = match arrays {
        Arrays::Write => (Family::Write, None, &[][..]),
        Arrays::Fetch { results } => (Family::Fetch, Some(results), &[][..]),
        Arrays::Compare { results, others } => (Family::Compare, Some(results), others),
    };
    let Aim(peer, at, datatype, op) = aim;
    let arithmetic = Arithmetic::new(family, datatype, op)?;
    let count = results.unwrap_or(operands).iter().fold(0, |sum, it| it.count.saturating_add(sum));
    let operands = if op == FI_ATOMIC_READ { &[] } else { operands };
    // SAFETY: the caller's promise. The worker copies the sources before the call returns.
    let (sources, sink) = unsafe {
        let source =
            |array| in_bytes(array, arithmetic.size, |it| Source::new(it, call.is_injected()));
        let sink = results.map(|array| in_bytes(array, arithmetic.size, |it| Sink::new(it)));
        ([source(operands)?, source(others)?], sink.transpose()?)
    };
    let operation = call.operation(FI_ATOMIC | if sink.is_some() { FI_READ } else { FI_WRITE });
    let arrays = sources.each_ref().map(Source::bytes);
    let arguments = AtomicCall { arithmetic, count, arrays, sink, data: call.data };
    call.endpoint.post(|worker| worker.atomic((peer, at), arguments, operation))
}

/// # Safety
/// As for [`start`]. The message and its lists must be null or valid.
unsafe fn start_message(
    ep: *mut fid_ep,
    message: *const fi_msg_atomic,
    arrays: Arrays<'_>,
    flags: u64,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let message = argument(message)?;
        let call = Call::transmit(ep, message.context).with_transmit_flags(flags, message.data)?;
        require(message.rma_iov_count == 1, FI_EINVAL)?;
        let fi_rma_ioc { addr, key, .. } = *argument(message.rma_iov)?;
        let operands = match message.op {
            FI_ATOMIC_READ => &[],
            _ => pieces(message.msg_iov, message.iov_count)?,
        };
        start(call, operands, arrays, aim(message.addr, addr, key, message.datatype, message.op))
    }
}

fn limit(family: Family, datatype: c_int, op: c_int) -> Result<fi_atomic_attr> {
    let size = Arithmetic::new(family, datatype, op)?.size;
    Ok(fi_atomic_attr { count: limits::ATOMIC / size, size })
}

calls!(
    fn write(
        ep: *mut fid_ep,
        operands: *mut u8,
        count: usize,
        _desc: Unused,
        to: u64,
        address: u64,
        key: u64,
        datatype: c_int,
        op: c_int,
        context: Unused,
    ) -> isize {
        start(
            Call::transmit(ep, context),
            &whole(operands, count),
            Arrays::Write,
            aim(to, address, key, datatype, op),
        )
    }

    fn writev(
        ep: *mut fid_ep,
        operands: *const fi_ioc,
        _desc: Unused,
        count: usize,
        to: u64,
        address: u64,
        key: u64,
        datatype: c_int,
        op: c_int,
        context: Unused,
    ) -> isize {
        start(
            Call::transmit(ep, context),
            pieces(operands, count)?,
            Arrays::Write,
            aim(to, address, key, datatype, op),
        )
    }

    fn writemsg(ep: *mut fid_ep, message: *const fi_msg_atomic, flags: u64) -> isize {
        start_message(ep, message, Arrays::Write, flags)
    }

    fn inject(
        ep: *mut fid_ep,
        operands: *mut u8,
        count: usize,
        to: u64,
        address: u64,
        key: u64,
        datatype: c_int,
        op: c_int,
    ) -> isize {
        start(
            Call::inject(ep),
            &whole(operands, count),
            Arrays::Write,
            aim(to, address, key, datatype, op),
        )
    }

    fn readwrite(
        ep: *mut fid_ep,
        operands: *mut u8,
        count: usize,
        _desc: Unused,
        results: *mut u8,
        _results_desc: Unused,
        to: u64,
        address: u64,
        key: u64,
        datatype: c_int,
        op: c_int,
        context: Unused,
    ) -> isize {
        let arrays = Arrays::Fetch { results: &whole(results, count) };
        start(
            Call::transmit(ep, context),
            &whole(operands, count),
            arrays,
            aim(to, address, key, datatype, op),
        )
    }

    fn readwritev(
        ep: *mut fid_ep,
        operands: *const fi_ioc,
        _desc: Unused,
        count: usize,
        results: *const fi_ioc,
        _results_desc: Unused,
        results_count: usize,
        to: u64,
        address: u64,
        key: u64,
        datatype: c_int,
        op: c_int,
        context: Unused,
    ) -> isize {
        let arrays = Arrays::Fetch { results: pieces(results, results_count)? };
        let operands = if op == FI_ATOMIC_READ { &[] } else { pieces(operands, count)? };
        start(Call::transmit(ep, context), operands, arrays, aim(to, address, key, datatype, op))
    }

    fn readwritemsg(
        ep: *mut fid_ep,
        message: *const fi_msg_atomic,
        results: *const fi_ioc,
        _results_desc: Unused,
        results_count: usize,
        flags: u64,
    ) -> isize {
        start_message(
            ep,
            message,
            Arrays::Fetch { results: pieces(results, results_count)? },
            flags,
        )
    }

    fn compwrite(
        ep: *mut fid_ep,
        operands: *mut u8,
        count: usize,
        _desc: Unused,
        others: *mut u8,
        _others_desc: Unused,
        results: *mut u8,
        _results_desc: Unused,
        to: u64,
        address: u64,
        key: u64,
        datatype: c_int,
        op: c_int,
        context: Unused,
    ) -> isize {
        let arrays =
            Arrays::Compare { results: &whole(results, count), others: &whole(others, count) };
        start(
            Call::transmit(ep, context),
            &whole(operands, count),
            arrays,
            aim(to, address, key, datatype, op),
        )
    }

    fn compwritev(
        ep: *mut fid_ep,
        operands: *const fi_ioc,
        _desc: Unused,
        count: usize,
        others: *const fi_ioc,
        _others_desc: Unused,
        others_count: usize,
        results: *const fi_ioc,
        _results_desc: Unused,
        results_count: usize,
        to: u64,
        address: u64,
        key: u64,
        datatype: c_int,
        op: c_int,
        context: Unused,
    ) -> isize {
        let arrays = Arrays::Compare {
            results: pieces(results, results_count)?,
            others: pieces(others, others_count)?,
        };
        start(
            Call::transmit(ep, context),
            pieces(operands, count)?,
            arrays,
            aim(to, address, key, datatype, op),
        )
    }

    fn compwritemsg(
        ep: *mut fid_ep,
        message: *const fi_msg_atomic,
        others: *const fi_ioc,
        _others_desc: Unused,
        others_count: usize,
        results: *const fi_ioc,
        _results_desc: Unused,
        results_count: usize,
        flags: u64,
    ) -> isize {
        let arrays = Arrays::Compare {
            results: pieces(results, results_count)?,
            others: pieces(others, others_count)?,
        };
        start_message(ep, message, arrays, flags)
    }

    fn writevalid(_ep: *mut fid_ep, datatype: c_int, op: c_int, count: *mut usize) -> c_int {
        give(count, limit(Family::Write, datatype, op)?.count)
    }

    fn readwritevalid(_ep: *mut fid_ep, datatype: c_int, op: c_int, count: *mut usize) -> c_int {
        give(count, limit(Family::Fetch, datatype, op)?.count)
    }

    fn compwritevalid(_ep: *mut fid_ep, datatype: c_int, op: c_int, count: *mut usize) -> c_int {
        give(count, limit(Family::Compare, datatype, op)?.count)
    }

    pub(super) fn query(
        _domain: *mut fid_domain,
        datatype: c_int,
        op: c_int,
        out: *mut fi_atomic_attr,
        flags: u64,
    ) -> c_int {
        let family = match flags {
            0 => Family::Write,
            FI_FETCH_ATOMIC => Family::Fetch,
            FI_COMPARE_ATOMIC => Family::Compare,
            _ if flags & FI_TAGGED != 0 => return Err(Errno(FI_EOPNOTSUPP)),
            _ => return Err(Errno(FI_EBADFLAGS)),
        };
        give(out, limit(family, datatype, op)?)
    }
);
