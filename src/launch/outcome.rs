//! How a launch went, as plain data.
//!
//! The caller's result is always made from this, so a rank that replays it gets the same result.

use std::os::unix::process::ExitStatusExt;
use std::{io, process::ExitStatus, time::Duration};

use farside_os::process::{remedy, shell_status};
use farside_runtime::check::{self, Report};
use farside_runtime::{Error, Result};
use serde::{Deserialize, Serialize};

/// The status of a job that ran out of time, as from the command `timeout`.
const TIMED_OUT: u8 = 124;

pub(super) type Outcome = Result<Ended, LaunchError>;

/// Every rank ran and ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ended {
    pub statuses: Vec<RawStatus>,
    /// The rank whose failure came first.
    pub cause: Option<usize>,
    /// By rank, what it returned to the caller.
    pub values: Vec<Option<serde_bytes::ByteBuf>>,
}

/// An [`ExitStatus`] that can be sent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct RawStatus(i32);

impl From<ExitStatus> for RawStatus {
    fn from(status: ExitStatus) -> Self {
        Self(status.into_raw())
    }
}

impl From<RawStatus> for ExitStatus {
    fn from(status: RawStatus) -> Self {
        Self::from_raw(status.0)
    }
}

/// The job did not run its course.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum LaunchError {
    TimedOut(Duration),
    Check(Vec<Report>),
    Launch { problem: String, errno: Option<i32> },
}

impl Ended {
    pub fn result(&self) -> Result<()> {
        self.cause.map_or(Ok(()), |rank| {
            Err(Error::RankFailed { rank, status: self.statuses[rank].into() })
        })
    }

    /// The first failure's status, as a shell would give it.
    pub fn exit_code(&self) -> u8 {
        let Some(status) = self.cause.map(|rank| ExitStatus::from(self.statuses[rank])) else {
            return 0;
        };
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    }
}

impl LaunchError {
    pub fn refused(problem: impl Into<String>) -> Self {
        Self::Launch { problem: problem.into(), errno: None }
    }

    pub fn set_up(cause: impl Into<io::Error>) -> Self {
        Self::os("set up the job", cause)
    }

    pub fn os(action: &str, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let (errno, remedy) = (cause.raw_os_error(), remedy(&cause));
        Self::Launch { problem: format!("could not {action}: {cause}{remedy}"), errno }
    }

    /// The same trouble, met on another host.
    pub fn on(self, host: &str) -> Self {
        match self {
            Self::Launch { problem, errno } => {
                Self::Launch { problem: format!("on {host}: {problem}"), errno }
            }
            other => other,
        }
    }

    /// A shell's codes for a program that is missing or cannot be executed.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Launch { errno: Some(errno), .. } => {
                shell_status(&io::Error::from_raw_os_error(*errno))
            }
            Self::TimedOut(_) => TIMED_OUT,
            Self::Check(_) => check::EXIT_STATUS,
            Self::Launch { errno: None, .. } => 1,
        }
    }
}

impl From<LaunchError> for Error {
    fn from(error: LaunchError) -> Self {
        match error {
            LaunchError::TimedOut(limit) => Self::TimedOut { limit },
            LaunchError::Check(reports) => Self::Check { reports },
            LaunchError::Launch { problem, errno } => {
                Self::Launch { problem, cause: errno.map(io::Error::from_raw_os_error) }
            }
        }
    }
}
