//! Errors, as libfabric numbers them.

use std::ffi::c_int;

use farside_dsm as dsm;
use farside_msg as msg;

use crate::abi::*;

pub(crate) type Result<T = (), E = Errno> = std::result::Result<T, E>;

/// One of the positive `FI_E` constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) c_int);

/// Fails with `errno` unless `condition` holds.
#[inline]
pub(crate) fn require(condition: bool, errno: c_int) -> Result {
    if condition { Ok(()) } else { Err(Errno(errno)) }
}

impl From<msg::Error> for Errno {
    #[cold]
    fn from(error: msg::Error) -> Self {
        let errno = match error {
            msg::Error::Dsm(error) => return error.into(),
            msg::Error::PeerLost { .. } => return Self(FI_ECONNRESET),
            msg::Error::NoEndpoint { .. } => return Self(FI_ESHUTDOWN),
            msg::Error::Full { .. } | msg::Error::OutOfMemory { .. } => FI_ENOMEM,
            msg::Error::TooMany { .. } => FI_ENOSPC,
            _ => FI_EIO,
        };
        explained(errno, &error)
    }
}

impl From<dsm::Error> for Errno {
    #[cold]
    fn from(error: dsm::Error) -> Self {
        let errno = match error {
            dsm::Error::PeerLost { .. } => return Self(FI_ECONNRESET),
            dsm::Error::Unreachable { .. } => FI_EHOSTUNREACH,
            dsm::Error::OutOfMemory { .. } => FI_ENOMEM,
            dsm::Error::Setting { .. } => FI_EINVAL,
            dsm::Error::Unavailable { .. } | dsm::Error::Aperture { .. } => FI_ENODEV,
            _ => FI_EIO,
        };
        explained(errno, &error)
    }
}

/// An MPI shows only the number, which does not tell its user what to change.
pub(crate) fn explained(errno: c_int, cause: &dyn std::fmt::Display) -> Errno {
    dsm::warn(format_args!("{cause}"));
    Errno(errno)
}
