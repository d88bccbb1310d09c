//! Where a daemon is found: one place for each user, `PVM_TMP` and `PVM_VMID`.
//!
//! Binding its socket's name is the only lock. If another user holds the name, the daemon adds
//! random digits to it, and tasks look for names that start alike.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io,
    os::unix::{
        fs::MetadataExt,
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

use farside_os::{socket, system};
use farside_runtime::hosts::HostOptions;

use super::{Error, Result};

#[derive(Debug)]
pub(super) struct Location {
    directory: PathBuf,
    /// The name holds the directory's inode number, which is not reused while this is open.
    _pin: File,
    vmid: Option<String>,
    suffix: String,
    name: String,
}

impl Location {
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
            let id = id.into_string().ok().filter(|id| HostOptions::is_vmid(id));
            id.ok_or_else(|| Error::os("use PVM_VMID", io::Error::other(HostOptions::VMID_RULE)))
        };
        let vmid = vmid.map(OsString::from).or(variable("PVM_VMID")).map(check).transpose()?;
        let user = system::effective_user_id();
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

    /// One of the daemon's files, such as `pvml.1000`.
    pub(super) fn file(&self, stem: &str) -> PathBuf {
        self.directory.join(format!("{stem}.{}", self.suffix))
    }

    /// Binds the socket, or gives `None` if a daemon has it.
    pub(super) fn listen(&self) -> Result<Option<UnixListener>> {
        let (mut name, mut bound) = (self.name.clone(), socket::listen(&self.name));
        if bound.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::AddrInUse) {
            if self.connect()?.is_some() {
                return Ok(None);
            }
            name = format!("{name}/{:08x}", RandomState::new().hash_one(()) as u32);
            bound = socket::listen(&name);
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
        let spares = std::iter::once_with(|| socket::names_with_prefix(&format!("{}/", self.name)))
            .flatten();
        let names = [self.name.clone()].into_iter().chain(spares).filter(|name| name != own);
        let found = names.map(|name| socket::connect_if_own(&name)).find_map(Result::transpose);
        found.transpose().map_err(|cause| Error::os("reach the daemon", cause))
    }
}
