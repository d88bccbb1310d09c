//! The options after a host's name. Each reader of a file uses those that concern it.

use std::net::IpAddr;

use crate::text::quoted;

const MAX_NAME: usize = 255;
const KNOWN: &str = "after the hosts, write options such as slots=4, max_slots=, port=, \
                     user=, or PVM's lo=, so=, dx=, ep=, wd=, sp=, bx=, ip= and id=";
pub(super) const NOT_TEXT: &str = "save the file as plain text, in UTF-8";

/// What a line says of its host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostOptions {
    /// How many ranks it takes in one turn.
    pub slots: Option<usize>,
    /// How many it takes in all.
    pub max_slots: Option<usize>,
    /// The user to log in as. It cannot be read as an option, or as shell text.
    pub login: Option<String>,
    /// The name to connect to, in place of the line's.
    pub address: Option<String>,
    /// The remote shell's.
    pub port: Option<u16>,
    /// PVM's `so=`.
    pub start: Option<StartMode>,
    /// PVM's `dx=`.
    pub daemon: Option<String>,
    /// PVM's `ep=`.
    pub search_path: Option<String>,
    /// PVM's `wd=`.
    pub directory: Option<String>,
    /// PVM's `sp=`.
    pub speed: Option<u32>,
    /// PVM's `bx=`.
    pub debugger: Option<String>,
    /// PVM's `id=`.
    pub vmid: Option<String>,
}

/// How a PVM daemon is started, if not in the usual way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartMode {
    /// The remote shell asks for a password.
    Password,
    /// By hand.
    Manual,
}

impl HostOptions {
    /// What a valid `id=` is.
    pub const VMID_RULE: &str = "give at most 48 bytes, and no `/`";

    /// Whether `id` keeps to that. It becomes part of the names of a socket and of files.
    pub fn is_vmid(id: &str) -> bool {
        id.len() <= 48 && !id.contains(['/', '\0'])
    }

    /// These, and those of `base` that these leave open.
    #[must_use]
    pub fn or(self, base: &Self) -> Self {
        let base = base.clone();
        Self {
            slots: self.slots.or(base.slots),
            max_slots: self.max_slots.or(base.max_slots),
            login: self.login.or(base.login),
            address: self.address.or(base.address),
            port: self.port.or(base.port),
            start: self.start.or(base.start),
            daemon: self.daemon.or(base.daemon),
            search_path: self.search_path.or(base.search_path),
            directory: self.directory.or(base.directory),
            speed: self.speed.or(base.speed),
            debugger: self.debugger.or(base.debugger),
            vmid: self.vmid.or(base.vmid),
        }
    }

    pub(super) fn parse(words: &[String]) -> Result<Self, String> {
        let mut options = Self::default();
        for word in words {
            let refusal = |remedy| format!("{} is not understood; {remedy}", quoted(word));
            options.set(word).map_err(refusal)?;
        }
        Ok(options)
    }

    fn set(&mut self, option: &str) -> Result<(), &'static str> {
        let (key, value) = option.split_once('=').filter(|it| !it.1.is_empty()).ok_or(KNOWN)?;
        if value.contains(|it: char| it.is_control() || it == char::REPLACEMENT_CHARACTER) {
            return Err(NOT_TEXT);
        }
        let checked = |is_good: bool, remedy| is_good.then(|| Some(value.into())).ok_or(remedy);
        match &key.to_ascii_lowercase().replace('-', "_")[..] {
            "slots" | "slot" | "cpu" | "count" | "np" | "ncpus" => {
                let slots = slot_count(value)?;
                if self.slots.replace(slots).is_some_and(|earlier| earlier != slots) {
                    return Err("the line has two numbers of slots, so keep one");
                }
            }
            "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => {
                self.max_slots = Some(slot_count(value)?)
            }
            "user" | "username" | "user_name" | "lo" => {
                self.login = checked(is_login(value), "give a user's name")?;
            }
            "ip" => self.address = checked(is_name(value), "give a host's name or address")?,
            "port" => {
                let port = value.parse().ok().filter(|&port| port != 0);
                self.port = Some(port.ok_or("give a port from 1 to 65535")?);
            }
            // MPICH's and Open MPI's. They say nothing of where ranks go.
            "ifhn" | "binding" | "boards" | "sockets" | "sockets_per_board" | "cores"
            | "cores_per_socket" => {}
            "dx" => self.daemon = checked(!value.starts_with('-'), "give the path of `pvmd`")?,
            "id" => self.vmid = checked(Self::is_vmid(value), Self::VMID_RULE)?,
            "ep" => self.search_path = Some(value.into()),
            "wd" => self.directory = Some(value.into()),
            "bx" => self.debugger = Some(value.into()),
            "so" if value.eq_ignore_ascii_case("pw") => self.start = Some(StartMode::Password),
            "so" if value.eq_ignore_ascii_case("ms") => self.start = Some(StartMode::Manual),
            "so" => return Err("use so=pw or so=ms"),
            "sp" => {
                let speed = value.parse().ok().filter(|speed| (1..=1_000_000).contains(speed));
                self.speed = Some(speed.ok_or("give a whole number from 1 to 1000000")?);
            }
            _ => return Err(KNOWN),
        }
        Ok(())
    }
}

/// Whether a word is the name of an option that has lost its `=`, and so is no host's.
pub(super) fn is_key(word: &str) -> bool {
    let (key, _) = word.split_once(':').unwrap_or((word, ""));
    HostOptions::default().set(&format!("{key}=1")) != Err(KNOWN)
}

pub(super) fn slot_count(text: &str) -> Result<usize, &'static str> {
    let count = text.parse().ok().filter(|&count| count <= 1 << 20);
    count.ok_or("give a number of slots from 0 to 1048576")
}

/// Neither this nor a login can pass for an option, or mean anything to a shell that `ssh` runs.
pub(super) fn is_name(name: &str) -> bool {
    let is_plain = |text: &str| text.chars().all(|it| it.is_alphanumeric() || "._-".contains(it));
    let (address, zone) = name.split_once('%').unwrap_or((name, ""));
    (1..=MAX_NAME).contains(&name.len())
        && !name.starts_with(['-', '.'])
        && (is_plain(name) || address.parse::<IpAddr>().is_ok() && is_plain(zone))
}

pub(super) fn is_login(name: &str) -> bool {
    name.split('@').all(is_name)
}
