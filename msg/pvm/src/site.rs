//! Where a daemon is found: one place for each user, `PVM_TMP` and `PVM_VMID`.
//!
//! It listens in the abstract namespace, so binding is the only lock, and the kernel frees the
//! name when a daemon is killed. Such a socket has no permissions: each end checks the other's user.
//! If another user holds the name, the daemon adds random digits to it, and is found in the kernel's
//! list of sockets.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io,
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::{
            fs::MetadataExt,
            net::{SocketAddr, UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

use rustix::{
    io::Errno,
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
    process::geteuid,
};

use super::{Error, Result};

/// What a socket's name has room for.
const MAX_VMID: usize = 48;
pub(super) const VMID_RULE: &str = "give at most 48 bytes, and no `/`";

pub(super) fn is_vmid(id: &str) -> bool {
    id.len() <= MAX_VMID && !id.contains(['/', '\0'])
}

#[derive(Debug)]
pub(super) struct Site {
    directory: PathBuf,
    /// The name holds the directory's inode number, which is not reused while this is open.
    _pin: File,
    vmid: Option<String>,
    suffix: String,
    name: String,
}

impl Site {
    pub(super) fn from_env() -> Result<Self> {
        Self::with_vmid(None)
    }

    /// An id that is given counts instead of `PVM_VMID`.
    pub(super) fn with_vmid(vmid: Option<String>) -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let unusable = |cause| Error::os("open the directory that PVM_TMP names", cause);
        let directory = variable("PVM_TMP").unwrap_or_else(|| "/tmp".into());
        let directory = fs::canonicalize(directory).map_err(unusable)?;
        let pin = File::open(&directory).map_err(unusable)?;
        let identity = pin.metadata().map_err(unusable)?;

        let check = |id: OsString| {
            let id = id.into_string().ok().filter(|id| is_vmid(id));
            id.ok_or_else(|| Error::os("use PVM_VMID", io::Error::other(VMID_RULE)))
        };
        let vmid = vmid.map(OsString::from).or(variable("PVM_VMID")).map(check).transpose()?;
        let user = geteuid().as_raw();
        let suffix = vmid.as_ref().map_or(user.to_string(), |id| format!("{user}.{id}"));
        let name = format!("farside-pvmd.{:x}.{:x}.{suffix}", identity.dev(), identity.ino());
        Ok(Self { directory, _pin: pin, vmid, suffix, name })
    }

    pub(super) fn vmid(&self) -> Option<&str> {
        self.vmid.as_deref()
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    /// One of this site's files, such as `pvml.1000`.
    pub(super) fn file(&self, stem: &str) -> PathBuf {
        self.directory.join(format!("{stem}.{}", self.suffix))
    }

    /// Takes the place, or gives `None` if a daemon has it.
    pub(super) fn listen(&self) -> Result<Option<UnixListener>> {
        let bind = |name: &str| UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?);
        let (mut name, mut bound) = (self.name.clone(), bind(&self.name));
        if bound.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::AddrInUse) {
            if self.connect()?.is_some() {
                return Ok(None);
            }
            name = format!("{name}/{:08x}", RandomState::new().hash_one(()) as u32);
            bound = bind(&name);
        }
        let listener = bound.map_err(|cause| Error::os("listen for tasks", cause))?;
        // Each listens before it looks, so of two with different names at least one gives way.
        Ok(self.connect_except(&name)?.is_none().then_some(listener))
    }

    /// Reaches the daemon, or gives `None` if there is none.
    pub(super) fn connect(&self) -> Result<Option<UnixStream>> {
        self.connect_except("")
    }

    fn connect_except(&self, own: &str) -> Result<Option<UnixStream>> {
        let spares = std::iter::once_with(|| self.spare_names()).flatten();
        let names = [self.name.clone()].into_iter().chain(spares).filter(|name| name != own);
        let found = names.map(|name| connect_if_own(&name)).find_map(Result::transpose);
        found.transpose().map_err(|cause| Error::os("reach the daemon", cause))
    }

    fn spare_names(&self) -> Vec<String> {
        let (sockets, start) =
            (fs::read("/proc/net/unix").unwrap_or_default(), format!(" @{}/", self.name));
        let sockets = String::from_utf8_lossy(&sockets);
        let endings = sockets.lines().filter_map(|line| line.split_once(&start));
        endings.map(|(_, ending)| format!("{}/{ending}", self.name)).collect()
    }
}

/// It does not wait, as another user's socket may never answer.
fn connect_if_own(name: &str) -> Result<Option<UnixStream>, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    match SocketAddrUnix::new_abstract_name(name.as_bytes())
        .and_then(|at| net::connect(&socket, &at))
    {
        Err(Errno::CONNREFUSED | Errno::AGAIN | Errno::PROTOTYPE | Errno::NAMETOOLONG) => {
            return Ok(None);
        }
        connected => connected?,
    }
    rustix::io::ioctl_fionbio(&socket, false)?;
    Ok(Some(socket.into()).filter(|stream| own_peer(stream).is_some()))
}

/// Who is at the other end, if it is this user. The pid is 0 for a process that is out of sight in
/// another namespace.
pub(super) fn own_peer(stream: &UnixStream) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut len) = (stream.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the call gets the struct's address and true size.
    let status = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    (status == 0 && peer.uid == geteuid().as_raw()).then_some(peer)
}
