//! Reading another process's memory in one copy.

use std::io::{self, IoSliceMut};

/// Fills each slice, in order, from the address beside it in the process `id`. All are read from
/// the same process, even if its id is reused meanwhile. Many systems forbid it.
pub fn read_memory<const N: usize>(id: u32, pieces: [(usize, &mut [u8]); N]) -> io::Result<()> {
    let total: usize = pieces.iter().map(|(_, out)| out.len()).sum();
    let there = pieces.each_ref().map(|(address, out)| libc::iovec {
        iov_base: std::ptr::without_provenance_mut(*address),
        iov_len: out.len(),
    });
    let mut here = pieces.map(|(_, out)| IoSliceMut::new(out));
    let (id, count) = (id as libc::pid_t, N as libc::c_ulong);
    // SAFETY: an `IoSliceMut` is an `iovec` of bytes that may be written. The kernel checks the
    // other process's addresses.
    let read = unsafe {
        libc::process_vm_readv(id, here.as_mut_ptr().cast(), count, there.as_ptr(), count, 0)
    };
    match usize::try_from(read) {
        Ok(read) if read == total => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}
