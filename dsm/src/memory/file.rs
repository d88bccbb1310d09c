//! The anonymous file behind a segment. It has no name, so it cannot be left behind, and its pages
//! are reserved and its size sealed, so touching it cannot raise SIGBUS.

use std::os::fd::OwnedFd;

use memmap2::{MmapOptions, MmapRaw};
use rustix::{
    fs::{self, FallocateFlags, MemfdFlags, SealFlags},
    io::Errno,
    process::{Resource, getrlimit},
};

use super::budget;
use crate::{Error, Result};

/// Reserved at a time, so that processes which together want too much notice it in time.
const STEP: usize = 32 << 20;

pub(crate) fn create(len: usize) -> Result<OwnedFd> {
    // Growing a file past this limit would raise SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| len as u64 > limit) {
        return Err(Error::os("size a segment", Errno::FBIG));
    }
    let file = fs::memfd_create("farside", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
        .map_err(|cause| Error::os("create a segment", cause))?;
    let mut reserved = 0;
    while reserved < len {
        // The kernel would not refuse: it would kill some process to make room.
        if !budget::admits(len as u64, (len - reserved) as u64) {
            drop(file);
            return Err(budget::refusal(len));
        }
        let step = STEP.min(len - reserved);
        match fs::fallocate(&file, FallocateFlags::empty(), reserved as u64, step as u64) {
            Ok(()) => reserved += step,
            Err(Errno::INTR) => {}
            Err(Errno::NOMEM | Errno::NOSPC | Errno::INVAL) => return Err(budget::refusal(len)),
            Err(cause) => return Err(Error::os("reserve a segment's memory", cause)),
        }
    }
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
        .map_err(|cause| Error::os("seal a segment", cause))?;
    Ok(file)
}

/// Maps `len` bytes, after making sure that the file has them and always will.
pub(crate) fn map(file: &OwnedFd, offset: u64, len: usize) -> Result<MmapRaw> {
    let sealed = fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    let end = offset.saturating_add(len as u64);
    if !sealed || !fs::fstat(file).is_ok_and(|stat| stat.st_size as u64 >= end) {
        return Err(Error::os("map a segment", Errno::BADF));
    }
    MmapOptions::new()
        .offset(offset)
        .len(len)
        .map_raw(file)
        .map_err(|cause| Error::os("map a segment", cause))
}
