//! What can go wrong, and PVM's number for it.

use std::io;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The result of a PVM call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

const CANT_START: i32 = -29;

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        /// Why a PVM call failed. The plain variants are PVM's error codes, under their names.
        #[derive(Debug, thiserror::Error)]
        #[non_exhaustive]
        pub enum Error {
            $(#[doc = $text] #[error($text)] $name,)*
            /// A host's daemon could not be started.
            #[error("could not start a daemon there: {reason}")]
            #[non_exhaustive]
            CantStart {
                /// What went wrong, with the last words of the remote shell.
                reason: String,
            },
            /// A task that this one spawned has failed, while this one waited for any task.
            #[error("task {tid} {reason}")]
            #[non_exhaustive]
            TaskFailed {
                /// Which.
                tid: crate::Tid,
                /// How it ended, and the last that it printed.
                reason: String,
            },
            /// The operating system refused.
            #[error("could not {action}: {cause}")]
            #[non_exhaustive]
            Os {
                /// What was being done.
                action: &'static str,
                /// The system's answer.
                #[source]
                cause: io::Error,
            },
            /// The message layer failed.
            #[error(transparent)]
            Transport(Box<farside_msg::Error>),
        }

        impl Error {
            /// The negative number that the C library returns for this error.
            pub fn code(&self) -> i32 {
                match self {
                    $(Self::$name => $code,)*
                    Self::CantStart { .. } => CANT_START,
                    Self::TaskFailed { .. } => Self::NoTask.code(),
                    Self::Os { .. } => Self::SysErr.code(),
                    Self::Transport(cause) => match **cause {
                        farside_msg::Error::Full { .. } => Self::OutOfRes.code(),
                        farside_msg::Error::OutOfMemory { .. } => Self::NoMem.code(),
                        _ => Self::SysErr.code(),
                    },
                }
            }

            fn from_code(code: i32) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

errors! {
    BadParam = -2, "an argument is out of range";
    Mismatch = -3, "the callers or the buffers disagree on a count or an encoding";
    Overflow = -4, "XDR holds an integer in 32 bits; use the raw encoding for larger ones";
    NoData = -5, "the message has fewer bytes left than were asked for";
    NoHost = -6, "no such host is in the virtual machine";
    NoFile = -7, "the program was not found; give its full path, or set PVM_PATH";
    Denied = -8, "the mailbox entry belongs to another task";
    NoMem = -10, "out of memory";
    BadMsg = -12, "the message does not hold what was asked for";
    SysErr = -14, "the daemon is gone";
    NoBuf = -15, "there is no active buffer";
    NoSuchBuf = -16, "there is no such buffer";
    NullGroup = -17, "a group's name cannot be empty";
    DupGroup = -18, "the task is in the group already, or the group is frozen already";
    NoGroup = -19, "there is no such group";
    NotInGroup = -20, "the task is not in the group";
    NoInst = -21, "the group has no such instance";
    HostFail = -22, "the host has failed, or the task on it cannot be reached";
    NoParent = -23, "the task was not spawned";
    NotImpl = -24, "tracing, hosters, taskers and resource managers are not implemented";
    BadVersion = -26, "the daemon is of another version of farside; halt it";
    OutOfRes = -27, "out of task ids, processes, descriptors or buffer space";
    DupHost = -28, "the host has a daemon already";
    NoTask = -31, "the task is gone, or never was";
    NotFound = -32, "there is no such entry";
    Exists = -33, "there is such an entry already";
    ParentNotSet = -35, "the task was spawned without a parent";
}

impl Error {
    pub(super) fn os(action: &'static str, cause: impl Into<io::Error>) -> Self {
        Self::Os { action, cause: cause.into() }
    }

    /// For a failure in starting a host's daemon: keeps the text of one that has no code of its own.
    pub(super) fn cannot_start(self) -> Self {
        match self {
            Self::Os { .. } | Self::Transport(_) => Self::CantStart { reason: self.to_string() },
            other => other,
        }
    }
}

/// As its code, and the reason of [`Error::CantStart`].
impl Serialize for Error {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (self.code(), if let Self::CantStart { reason } = self { reason } else { "" }).serialize(to)
    }
}

impl<'a> Deserialize<'a> for Error {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        match Deserialize::deserialize(from)? {
            (CANT_START, reason) => Ok(Self::CantStart { reason }),
            (code, _) => Self::from_code(code).ok_or_else(|| de::Error::custom("not PVM's code")),
        }
    }
}

impl From<farside_msg::Error> for Error {
    #[cold]
    fn from(cause: farside_msg::Error) -> Self {
        Self::Transport(Box::new(cause))
    }
}

impl From<farside_dsm::Error> for Error {
    fn from(cause: farside_dsm::Error) -> Self {
        farside_msg::Error::from(cause).into()
    }
}
