//! The environment variables that set farside up, in every layer. `docs/settings.md` explains them.
//!
//! ```
//! use farside_dsm::settings::PEER_TIMEOUT;
//!
//! assert_eq!(PEER_TIMEOUT.parse(" 2.5".as_ref())?.unwrap().as_millis(), 2500);
//! assert_eq!(PEER_TIMEOUT.parse("".as_ref())?, None);
//! assert!(PEER_TIMEOUT.parse("soon".as_ref()).is_err());
//! # Ok::<(), farside_dsm::Error>(())
//! ```

use std::{env, ffi::OsStr, fmt, ops::RangeInclusive, path::PathBuf, str::FromStr, time::Duration};

use tracing::level_filters::LevelFilter;

use crate::{Error, Result, Transport, interfaces::Interfaces};

/// An environment variable, and the type of its value. It displays as its name.
#[derive(Clone, Copy, Debug)]
pub struct Setting<T> {
    /// The variable.
    pub name: &'static str,
    expected: &'static str,
    parse: fn(&OsStr) -> Option<T>,
}

impl<T> Setting<T> {
    /// Its value in this process, or `None` if it is unset or blank.
    pub fn get(&self) -> Result<Option<T>> {
        self.parse(&env::var_os(self.name).unwrap_or_default())
    }

    /// The same for a value from another environment. A bad one gives [`Error::Setting`].
    pub fn parse(&self, value: &OsStr) -> Result<Option<T>> {
        if value.as_encoded_bytes().trim_ascii().is_empty() {
            return Ok(None);
        }
        (self.parse)(value).map(Some).ok_or_else(|| self.refusal(value))
    }

    fn refusal(&self, value: &OsStr) -> Error {
        let (name, value) = (self.name, value.to_string_lossy().into_owned());
        Error::Setting { name, value, expected: self.expected }
    }
}

impl<T> fmt::Display for Setting<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

macro_rules! table {
    ($($name:ident: $type:ty = $parse:expr, $expected:expr;)+) => {
        $(
            #[doc = concat!("`FARSIDE_", stringify!($name), "`.")]
            pub const $name: Setting<$type> = Setting {
                name: concat!("FARSIDE_", stringify!($name)),
                expected: $expected,
                parse: $parse,
            };
        )+
        /// The variables of all settings.
        pub const NAMES: &[&str] = &[$($name.name),+];
    };
}

const SWITCH: &str = "0 or 1";
const SECONDS: &str = "a number of seconds from 0.1 to 1000000";
const NUMBER: &str = "a whole number";

table! {
    TRANSPORT: Transport = parsed, "auto, shm, udp, sci, aperture or fabric";
    TRUSTED_NETWORK: bool = switch, SWITCH;
    PEER_TIMEOUT: Duration = seconds, SECONDS;
    HOST_ALIAS: String = parsed, "text";
    SOCKET_BUFFER: usize =
        |it| bounded(it, 1 << 16..=1 << 30), "a number of bytes from 65536 to 1073741824";
    APERTURE: PathBuf = path, "a path";
    APERTURE_OVERWRITE: bool = switch, SWITCH;
    JOB_NAME: String = parsed, "text";
    SISCI_LIBRARY: PathBuf = path, "a path";
    SCI_ADAPTER: u32 = parsed, "an adapter's number";
    LIBFABRIC: PathBuf = path, "a path";
    FABRIC_PROVIDER: String = parsed, "a name";
    FABRIC_DOMAIN: String = parsed, "a name";

    RSH: String = parsed, "a command line";
    AGENT: PathBuf = path, "a path";
    INTERFACE: Interfaces =
        parsed, "names of interfaces or subnets, such as `ib0` or `10.1.0.0/16,fd00::/8`";
    PORTS: RangeInclusive<u16> = ports, "a range of ports, such as 5000-5099";
    JOIN_TIMEOUT: Duration = seconds, SECONDS;
    PMIX_LIBRARY: PathBuf = path, "a path";
    ALONE: bool = switch, SWITCH;

    GRACE: Duration = seconds, SECONDS;
    WHOLE_LINES: bool = switch, SWITCH;

    DEBUGGER: String = parsed, "a command line";
    CHECK: bool = switch, SWITCH;
    CHECK_SEED: u64 = parsed, NUMBER;
    STATS: bool = switch, SWITCH;
    TRAFFIC: PathBuf = path, "a path";
    TRACE: PathBuf = path, "a path";
    LOG: LevelFilter = parsed, "off, error, warn, info, debug or trace";

    MESSAGE_LIMIT: usize = |it| bounded(it, 1..=1 << 18), "a number of MiB from 1 to 262144";

    RANK: usize = parsed, NUMBER;
    SIZE: usize = parsed, NUMBER;
    LOCAL_RANK: usize = parsed, NUMBER;
    LOCAL_SIZE: usize = parsed, NUMBER;
    HOST: String = parsed, "a name";
    TERMINAL: bool = switch, SWITCH;
}

impl FromStr for Transport {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|(transport, _)| transport).ok_or_else(|| TRANSPORT.refusal(text.as_ref()))
    }
}

impl FromStr for Interfaces {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| INTERFACE.refusal(text.as_ref()))
    }
}

impl Interfaces {
    /// Reads `FARSIDE_INTERFACE`.
    pub fn from_env() -> Result<Self> {
        Ok(INTERFACE.get()?.unwrap_or_default())
    }
}

fn parsed<T: FromStr>(value: &OsStr) -> Option<T> {
    value.to_string_lossy().trim().parse().ok()
}

fn bounded<T: FromStr + PartialOrd>(value: &OsStr, range: RangeInclusive<T>) -> Option<T> {
    parsed(value).filter(|value| range.contains(value))
}

fn path(value: &OsStr) -> Option<PathBuf> {
    Some(value.into())
}

fn switch(value: &OsStr) -> Option<bool> {
    match value.to_str()?.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn seconds(value: &OsStr) -> Option<Duration> {
    bounded(value, 0.1..=1e6).map(Duration::from_secs_f64)
}

fn ports(value: &OsStr) -> Option<RangeInclusive<u16>> {
    let value = value.to_str()?;
    let (first, last) = value.split_once(['-', ':']).unwrap_or((value, value));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (0 < first && first <= last).then_some(first..=last)
}
