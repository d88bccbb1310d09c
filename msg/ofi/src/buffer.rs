//! The program's buffers. One that comes in several pieces goes through a copy.

use std::{borrow::Cow, ptr::NonNull, slice};

use crate::{
    abi::{FI_EINVAL, FI_EMSGSIZE, FI_ENOMEM, iovec},
    error::{Errno, Result, require},
    limits,
};

/// The bytes of a transmit operation.
pub(crate) enum Source<'a> {
    /// They stay until the operation has completed.
    Kept(Cow<'static, [u8]>),
    /// They stay only until the call returns.
    Fleeting(&'a [u8]),
}

impl Source<'_> {
    /// # Safety
    /// The pieces must stay readable until the call returns if it `is_injected`, and otherwise
    /// until the operation has completed.
    #[inline]
    pub(crate) unsafe fn new(pieces: &[iovec], is_injected: bool) -> Result<Self> {
        let len = total_len(pieces)?;
        require(!is_injected || len <= limits::INJECT, FI_EMSGSIZE)?;
        // SAFETY: the caller's promise.
        let bytes = |piece| unsafe { locate(piece).as_ref() };
        Ok(match pieces {
            [piece] if is_injected => Self::Fleeting(bytes(piece)),
            [piece] => Self::Kept(bytes(piece).into()),
            _ => {
                let mut copy = Vec::new();
                copy.try_reserve_exact(len).map_err(|_| Errno(FI_ENOMEM))?;
                pieces.iter().for_each(|piece| copy.extend_from_slice(bytes(piece)));
                Self::Kept(copy.into())
            }
        })
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Kept(bytes) => bytes,
            Self::Fleeting(bytes) => bytes,
        }
    }

    #[inline]
    pub(crate) fn keep(self) -> Cow<'static, [u8]> {
        match self {
            Self::Kept(bytes) => bytes,
            Self::Fleeting(bytes) => bytes.to_vec().into(),
        }
    }
}

/// Where the bytes of a receive, a read or a fetch go.
pub(crate) struct Sink {
    /// The program's, or else the staged ones.
    bytes: NonNull<[u8]>,
    staged: Option<Box<(Vec<u8>, Vec<iovec>)>>,
}

// SAFETY: the program has given its buffers up to the provider, on any thread.
unsafe impl Send for Sink {}

impl Sink {
    /// # Safety
    /// The pieces must be writable, and left alone, until the operation has completed.
    #[inline]
    pub(crate) unsafe fn new(pieces: &[iovec]) -> Result<Self> {
        let len = total_len(pieces)?;
        if let [piece] = pieces {
            return Ok(Self { bytes: locate(piece), staged: None });
        }
        let mut copy = bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Errno(FI_ENOMEM))?;
        let bytes = locate(&iovec { iov_base: copy.as_mut_ptr(), iov_len: len });
        Ok(Self { bytes, staged: Some(Box::new((copy, pieces.to_vec()))) })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Where the program's buffer starts, if it has one piece.
    #[inline]
    pub(crate) fn address(&self) -> Option<usize> {
        self.staged.is_none().then(|| self.bytes.expose_provenance().get())
    }

    /// # Safety
    /// There must be only one such borrow, and it must end before the sink is finished or dropped.
    #[inline]
    pub(crate) unsafe fn room<'a>(&self) -> &'a mut [u8] {
        // SAFETY: the bytes are valid while the sink lives, wherever it moves.
        unsafe { &mut *self.bytes.as_ptr() }
    }

    /// Says that the first `len` bytes of its room have been written.
    #[inline]
    pub(crate) fn finish(self, len: usize) {
        let Some((copy, pieces)) = self.staged.as_deref() else { return };
        let mut rest = &copy[..len];
        for piece in pieces {
            let bytes;
            (bytes, rest) = rest.split_at(rest.len().min(piece.iov_len));
            // SAFETY: the promise of `new`, as the operation has not completed yet.
            unsafe { locate(piece).as_mut()[..bytes.len()].copy_from_slice(bytes) };
        }
    }
}

#[inline]
fn total_len(pieces: &[iovec]) -> Result<usize> {
    require(pieces.iter().all(|it| it.iov_len == 0 || !it.iov_base.is_null()), FI_EINVAL)?;
    let len = pieces.iter().fold(0, |len, piece| piece.iov_len.saturating_add(len));
    require(len <= limits::TRANSFER, FI_EMSGSIZE).map(|()| len)
}

/// An empty piece may be null.
#[inline]
fn locate(piece: &iovec) -> NonNull<[u8]> {
    let start = NonNull::new(piece.iov_base).unwrap_or(NonNull::dangling());
    NonNull::slice_from_raw_parts(start, piece.iov_len)
}

/// A list of a buffer's pieces.
///
/// # Safety
/// Unless `count` is 0, `first` must be null or point to that many.
#[inline]
pub(crate) unsafe fn pieces<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    require(count == 0 || count <= limits::PIECES && !first.is_null(), FI_EINVAL)?;
    // SAFETY: the caller's promise.
    Ok(if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } })
}
