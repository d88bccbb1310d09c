//! Why a region cannot be used.

use std::{io, time::Duration};

const OVERWRITE: &str = "`--overwrite-aperture` (FARSIDE_APERTURE_OVERWRITE=1)";

/// What is wrong in an [`Error::Aperture`](crate::Error::Aperture).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The operating system refused.
    #[error("could not {action} it: {cause}{}", remedy(.cause))]
    #[non_exhaustive]
    Os {
        /// What was being done.
        action: &'static str,
        /// The system's answer.
        #[source]
        cause: io::Error,
    },
    /// The path names a DAX device that does not exist, or is in use as ordinary memory.
    #[error(
        "there is no such device; Linux makes a CXL region system RAM by default, so see \
         `daxctl list`, and run `daxctl reconfigure-device --mode=devdax {device}`"
    )]
    #[non_exhaustive]
    NoDaxDevice {
        /// Its name, such as `dax0.0`.
        device: String,
    },
    /// The path or the processor is of a kind that this transport cannot use.
    #[error("{0}")]
    Unsupported(&'static str),
    /// It has no room for the job's own records.
    #[error("it has {len} bytes, and a job of this size needs at least {needed}; use a larger one")]
    #[non_exhaustive]
    TooSmall {
        /// The region's size.
        len: usize,
        /// The least that could work.
        needed: usize,
    },
    /// It is neither blank nor farside's.
    #[error(
        "it holds data that is not farside's; check the path, or destroy the data with {OVERWRITE}"
    )]
    Foreign,
    /// Another release of farside has laid it out.
    #[error(
        "it has version {found} of farside's layout, not {ours}; if no job uses it, pass {OVERWRITE}"
    )]
    #[non_exhaustive]
    Version {
        /// The version in the region.
        found: u8,
        /// The version that this release uses.
        ours: u8,
    },
    /// Another job is using it.
    #[error("a live job is using it; wait for that job, or end it with {OVERWRITE}")]
    InUse,
    /// Another node has, or had, this rank.
    #[error(
        "another process is rank {rank} there; give each its own rank, and run one job at a time"
    )]
    #[non_exhaustive]
    RankTaken {
        /// The rank that was asked for.
        rank: usize,
    },
    /// A rank did not come to a [`Meeting`](crate::Meeting), or left before it had joined.
    #[error(
        "rank {rank} did not join within {waited:.1?}; see whether it failed, and that it has the \
         same region, FARSIDE_SIZE and FARSIDE_JOB_NAME, or raise FARSIDE_JOIN_TIMEOUT"
    )]
    #[non_exhaustive]
    Absent {
        /// The lowest such rank.
        rank: usize,
        /// How long this node waited.
        waited: Duration,
    },
    /// It has no room for a segment.
    #[error(
        "cannot reserve {bytes} bytes: {available} of its {len} are available, {longest} of them \
         in one piece; ask for less, or use a larger region"
    )]
    #[non_exhaustive]
    Full {
        /// The size that was asked for, in whole pages.
        bytes: usize,
        /// What no node has claimed.
        available: usize,
        /// The largest piece of that.
        longest: usize,
        /// The region's size.
        len: usize,
    },
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::NotFound => "; check the path, or make a file with `truncate -s 1G PATH`",
        io::ErrorKind::PermissionDenied => "; ask its owner for read and write permission",
        io::ErrorKind::StorageFull => "; free some space on its file system",
        _ => farside_os::error::remedy(cause),
    }
}
