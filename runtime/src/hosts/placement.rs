//! The placing of ranks on the hosts of a list.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    net::{IpAddr, ToSocketAddrs},
};

use farside_dsm::probing::Interfaces;

use super::hostfile::{HostLine, Hostfile, HostfileError, plain_name, short_name};

/// A name or an address, and perhaps a user. It displays as ssh takes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    user: Option<String>,
    name: String,
    port: Option<u16>,
}

/// A host and its ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The host.
    pub host: Host,
    /// At least one, in rising order.
    pub ranks: Vec<usize>,
}

impl HostLine {
    fn slots(&self) -> usize {
        if self.is_spare {
            0
        } else {
            *self.option(|it| &it.slots).or(self.option(|it| &it.max_slots)).unwrap_or(&1)
        }
    }

    fn host(&self) -> Host {
        let (user, port) =
            (self.option(|it| &it.login).cloned(), self.option(|it| &it.port).copied());
        Host { user, name: self.target().into(), port }
    }
}

impl Hostfile {
    /// How many ranks fill each slot once. There must be a slot.
    pub fn slots(&self) -> Result<usize, HostfileError> {
        match self.lines.iter().map(HostLine::slots).sum() {
            0 => Err(HostfileError::new("it names no host that has a slot")),
            slots => Ok(slots),
        }
    }

    /// Whether it names each host once, and gives no number of slots.
    pub fn is_bare(&self) -> bool {
        let is_bare = |line: &HostLine| {
            line.option(|it| &it.slots).or(line.option(|it| &it.max_slots)).is_none()
        };
        let mut seen = HashSet::new();
        self.lines.iter().all(|line| is_bare(line) && seen.insert(plain_name(line.target())))
    }

    /// Fills each line's slots in turn with the next ranks, and starts again at the top while any
    /// are left. Hosts come in the order of their first ranks.
    pub fn place(&self, size: usize) -> Result<Vec<Placement>, HostfileError> {
        self.slots()?;
        let lines: Vec<_> = self.lines.iter().filter(|line| line.slots() > 0).collect();
        let identities = identities(&lines);
        let rooms =
            lines.iter().map(|line| *line.option(|it| &it.max_slots).unwrap_or(&usize::MAX));
        let mut open: Vec<_> = lines.iter().zip(&identities).zip(rooms).collect();
        let (mut placements, mut places, mut next) = (Vec::new(), HashMap::new(), 0);
        while next < size {
            if open.is_empty() {
                let problem =
                    format!("`max_slots` allows only {next} ranks, and the job has {size}");
                return Err(HostfileError::new(problem));
            }
            for ((line, identity), room) in &mut open {
                let count = line.slots().min(*room).min(size - next);
                if count > 0 {
                    let place = *places.entry(*identity).or_insert_with(|| {
                        placements.push(Placement { host: line.host(), ranks: Vec::new() });
                        placements.len() - 1
                    });
                    placements[place].ranks.extend(next..next + count);
                    (next, *room) = (next + count, *room - count);
                }
            }
            open.retain(|&(_, room)| room > 0);
        }
        Ok(placements)
    }
}

/// The same for lines that mean one host. Case does not count, and a short name is the full one
/// that begins with it, if there is only one such.
fn identities(lines: &[&HostLine]) -> Vec<Host> {
    let names: Vec<_> = lines.iter().map(|line| plain_name(line.target())).collect();
    let mut full_names = HashMap::<&str, Option<&String>>::new();
    for name in &names {
        if let Some(short) = short_name(name) {
            full_names.entry(short).or_insert(Some(name)).take_if(|other| *other != name);
        }
    }
    let identity = |(line, name): (&&HostLine, &String)| Host {
        name: full_names.get(&name[..]).copied().flatten().unwrap_or(name).clone(),
        ..line.host()
    };
    lines.iter().zip(&names).map(identity).collect()
}

impl Host {
    /// Without the user.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// That of its remote shell, if one was given.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// Whether it is this host and user, and needs no remote shell. One that the user chose may
    /// lead anywhere from an address.
    pub fn is_local(&self, has_own_shell: bool) -> bool {
        let (own, name) = (plain_name(&farside_os::system::host_name()), plain_name(&self.name));
        let is_here = |address: IpAddr| {
            address.is_loopback()
                || Interfaces::default().addresses().is_ok_and(|own| own.contains(&address))
        };
        // Another domain may have a host of this name too.
        let leads_here =
            || (&name[..], 0).to_socket_addrs().is_ok_and(|mut all| all.any(|it| is_here(it.ip())));
        self.user.is_none()
            && self.port.is_none()
            && match name.parse() {
                Ok(address) => !has_own_shell && is_here(address),
                Err(_) if short_name(&name) == Some(&own) => leads_here(),
                Err(_) => name == "localhost" || name == own || short_name(&own) == Some(&name),
            }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        f.write_str(&self.name)
    }
}
