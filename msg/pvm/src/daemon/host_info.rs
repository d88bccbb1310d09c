//! How hosts are described to tasks, and found by name.

use super::settings::SPEED;
use crate::{HostInfo, Tid, host_file::is_same_host};

impl HostInfo {
    /// This host's: PVM's code for little-endian data with 64-bit longs and IEEE floats.
    #[doc(hidden)]
    pub const DATA_SIGNATURE: i32 = 0x0040_8c41;

    pub(super) fn new(tid: Tid, name: &str, architecture: &str, speed: Option<u32>) -> Self {
        Self {
            tid,
            name: name.into(),
            architecture: architecture.into(),
            speed: speed.unwrap_or(SPEED),
            data_signature: Self::DATA_SIGNATURE,
        }
    }

    /// The host that a task on `own` means by `name`.
    pub(crate) fn find<'a>(hosts: &'a [Self], name: &str, own: Tid) -> Option<&'a Self> {
        let means_own = name == "." || name.eq_ignore_ascii_case("localhost");
        (hosts.iter().find(|host| host.name.eq_ignore_ascii_case(name)))
            .or_else(|| hosts.iter().find(|host| means_own && host.tid == own))
            .or_else(|| hosts.iter().find(|host| is_same_host(&host.name, name)))
    }
}
