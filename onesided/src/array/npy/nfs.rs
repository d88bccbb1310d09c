//! What keeps a shared file right on NFS, whose clients do not keep their caches coherent.

use std::{fs::File, io, path::Path};

use farside_os::file;

/// Whether the files of `directory` must be opened with `O_DSYNC` if several hosts write them.
///
/// Otherwise a client widens each write to whole pages, and so overwrites other hosts' bytes with
/// zeros. The flag is not for other file systems, as it makes each write wait for the disk.
pub(super) fn needs_synchronous_writes(directory: &Path) -> bool {
    file::is_on_nfs(directory).unwrap_or(true)
}

/// Makes the next look-up of `path` see what another host has renamed to it.
///
/// A client trusts the names that it has cached for up to a minute, unless their directory is opened.
pub(super) fn revalidate(path: &Path) {
    // A directory that cannot be read may still be searched.
    let _ = path.parent().map(File::open);
}

/// Drops this host's cached pages of a file that all ranks have written and synced.
///
/// A client fills the rest of a page that it writes with zeros, and may go on reading those in
/// place of the bytes that another host wrote there.
pub(super) fn forget_pages(file: &File) -> io::Result<()> {
    file::drop_cached_pages(file)
}
