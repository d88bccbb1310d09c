//! The numbers that name tasks, hosts and contexts.

use std::fmt;

use serde::{Deserialize, Serialize};

const LOCAL_BITS: u32 = 18;
const HOST_MASK: i32 = 0xfff << LOCAL_BITS;
/// The highest number that a host gives to a task or a context.
pub(super) const MAX_LOCAL: i32 = (1 << LOCAL_BITS) - 1;

pub(super) const MAX_HOSTS: usize = 0xfff;

/// Labels a message, for the receiver to choose by. C programs use those below 2^31.
pub type Tag = u32;

/// Names a task or a host, as PVM does: bits 29 to 18 number the host, and the rest number the task
/// on it, both from 1. It prints as `t40001`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tid(i32);

impl Tid {
    /// The source of notices and of forwarded output.
    pub const DAEMON: Self = Self(i32::MIN);
    /// The host on which the virtual machine was started.
    pub(super) const FIRST_HOST: Self = Self(1 << LOCAL_BITS);

    /// The tid that has this number, as one unpacked from a message.
    #[inline]
    pub const fn from_raw(raw: i32) -> Self {
        Self(raw)
    }

    /// The number, to pack into a message.
    #[inline]
    pub const fn raw(self) -> i32 {
        self.0
    }

    /// The host that the task runs on.
    pub const fn host(self) -> Self {
        Self(self.0 & HOST_MASK)
    }

    /// Every host's id, from the next on and round again, so that each is reused late.
    pub(super) fn later_hosts(self) -> impl Iterator<Item = Self> {
        let (own, count) = (self.0 >> LOCAL_BITS, MAX_HOSTS as i32);
        (0..count).map(move |step| Self(((own + step) % count + 1) << LOCAL_BITS))
    }

    pub(super) fn tasks_of_host(self) -> std::ops::RangeInclusive<Self> {
        self.host()..=Self(self.host().0 | MAX_LOCAL)
    }

    /// Whether it has the shape of a task's id. The task need not exist.
    #[inline]
    pub const fn is_task(self) -> bool {
        self.0 & !(HOST_MASK | MAX_LOCAL) == 0 && self.0 & MAX_LOCAL != 0
    }

    #[inline]
    pub(super) fn require_task(self) -> super::Result<()> {
        if self.is_task() { Ok(()) } else { Err(super::Error::BadParam) }
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{:x}", self.0)
    }
}

impl fmt::Debug for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Keeps conversations apart: a message is received only in the context that it was sent in.
/// The default is that of a task that was started by hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Context(i32);

impl Context {
    /// The context that has this number, as one unpacked from a message.
    #[inline]
    pub const fn from_raw(raw: i32) -> Self {
        Self(raw)
    }

    /// The number, to pack into a message.
    #[inline]
    pub const fn raw(self) -> i32 {
        self.0
    }
}
