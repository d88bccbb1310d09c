//! Adding hosts.
//!
//! The new daemon greets, and only then gets the key. The first host tries its addresses, and
//! then it is in.

use std::{
    mem,
    net::ToSocketAddrs,
    time::{Duration, Instant},
};

use farside_dsm::{Config, probing::Interfaces};

use super::{
    dialogue::{Down, Ends, Presence, Setup, Up},
    hosts::{Far, Host, Phase},
    machine::Machine,
    network::{Network, Pulse, time_to_join},
    shell::Shell,
    wait_contexts::{Part, Purpose},
};
use crate::{
    Error, HostInfo, Result, Tid,
    host_file::{HostLine, Start},
    protocol::{News, VERSION},
};

/// For a person to type a password.
const TYPING: Duration = Duration::from_secs(120);
/// How long a name server may take to say that a host which failed does not exist.
const LOOK_UP: Duration = Duration::from_secs(1);

/// What a thread has found out about a host that is joining.
#[derive(Debug)]
pub(super) enum Finding {
    Reached(Presence, Ends),
    Failed(Error),
}

impl Machine {
    /// `None` stands for a line that is not understood. `own` is the asker's host.
    pub(super) fn add_hosts(
        &mut self,
        purpose: Purpose,
        own: Tid,
        lines: Vec<Option<HostLine>>,
    ) -> Result<()> {
        lines.first().ok_or(Error::BadParam)?;
        for (part, line) in self.wait_contexts.open(purpose, lines.len()).into_iter().zip(lines) {
            let Some(line) = line else {
                self.conclude(part, Err(Error::BadParam));
                continue;
            };
            let (tid, shell) = match self.call(&line, own) {
                Ok(called) => called,
                Err(error) => {
                    self.refuse(&line.name, part, error);
                    continue;
                }
            };
            let limit = time_to_join(self.config.peer_timeout) * 9 / 10;
            let typing = line.options.start.map_or(Duration::ZERO, |_| TYPING);
            let phase = Phase::Joining { part, deadline: Instant::now() + limit + typing };
            let info = HostInfo::new(tid, &line.name, "", line.options.speed);
            self.hosts.insert(tid, Host::new(info, false, Some(Far { line, shell, phase })));
        }
        Ok(())
    }

    fn call(&mut self, line: &HostLine, own: Tid) -> Result<(Tid, Shell)> {
        let known: Vec<_> = self.hosts.values().map(|host| host.info.clone()).collect();
        if HostInfo::find(&known, &line.name, own).is_some() {
            return Err(Error::DupHost);
        } else if line.options.start == Some(Start::Manual) {
            let reason = "so=ms would need the key typed in; reach the host by PVM_RSH".into();
            return Err(Error::CantStart { reason });
        }
        let mut numbers = self.last_host.later_hosts();
        let tid = numbers.find(|tid| !self.hosts.contains_key(tid)).ok_or(Error::OutOfRes)?;
        if self.network.is_none() {
            self.network = Some(self.open_network().map_err(Error::cannot_start)?);
            self.clients.tell_all(&News::Networked);
        }
        let shell = Shell::start(line, tid, &self.poller).map_err(Error::cannot_start)?;
        self.last_host = tid;
        Ok((tid, shell))
    }

    fn open_network(&self) -> Result<Network> {
        let Config { key, peer_timeout, ports, .. } = self.config.clone();
        Network::open(key, peer_timeout, ports, Interfaces::from_env()?)
    }

    pub(super) fn advance_joining(&mut self, host: Tid, report: Up) {
        let Some(network) = &self.network else { return };
        let usual = self.hosts.values().find_map(Host::ends).map(|ends| ends.first);
        let Some(Host { info, far: Some(far), .. }) = self.hosts.get_mut(&host) else { return };
        match report {
            Up::Hello(VERSION) => far.shell.line.send(&Down::Setup(Setup {
                key: self.config.key.clone(),
                timeout: self.config.peer_timeout,
                ports: self.config.ports.clone().map(|ports| ports.into_inner()),
                interfaces: network.interfaces.to_string(),
                vmid: far.line.options.vmid.clone().or(self.vmid.clone()),
                paths: (&far.line.options).into(),
                first: network.presence(),
            })),
            Up::Hello(_) => self.remove_host(host, Error::BadVersion),
            Up::Refusal(error) => self.remove_host(host, error),
            Up::Ready(architecture, presence) => {
                info.architecture = architecture;
                if let Phase::Joining { deadline, .. } = &mut far.phase {
                    // The search has a limit of its own, and explains itself better.
                    *deadline += time_to_join(self.config.peer_timeout);
                }
                let search = network.search(&presence, usual);
                self.investigate(host, move || match search() {
                    Ok(ends) => Finding::Reached(presence, ends),
                    Err(error) => Finding::Failed(error),
                });
            }
            Up::Beat | Up::Event(_) => {}
        }
    }

    /// Tells a host that does not exist from one that did not start. It is asked only now, since
    /// `ssh` may know a name that no name server does.
    pub(super) fn diagnose(&mut self, host: Tid, reason: String) {
        let Some(far) = self.far(host) else { return };
        let Phase::Joining { deadline, .. } = &mut far.phase else { return };
        if !far.shell.line.is_closed || *deadline <= Instant::now() {
            return self.remove_host(host, Error::CantStart { reason });
        } else if mem::replace(&mut far.shell.is_diagnosed, true) {
            return;
        }
        *deadline = (*deadline).max(Instant::now() + LOOK_UP);
        let target = far.line.target().to_owned();
        self.log.note(format_args!("could not start on {target}: {reason}"));
        self.investigate(host, move || match (target, 0).to_socket_addrs() {
            Ok(_) => Finding::Failed(Error::CantStart { reason }),
            Err(_) => Finding::Failed(Error::NoHost),
        });
    }

    fn investigate(&mut self, host: Tid, find: impl FnOnce() -> Finding + Send + 'static) {
        if let Err(error) = self.jobs.start(move || (host, find())) {
            self.remove_host(host, error.cannot_start());
        }
    }

    pub(super) fn take_findings(&mut self) {
        for (host, finding) in self.jobs.take() {
            if !self.far(host).is_some_and(|far| matches!(far.phase, Phase::Joining { .. })) {
                continue;
            }
            let admitted = match finding {
                Finding::Reached(presence, ends) => self.admit(host, &presence, ends),
                Finding::Failed(error) => Err(error),
            };
            admitted.unwrap_or_else(|error| self.remove_host(host, error));
        }
    }

    fn admit(&mut self, tid: Tid, presence: &Presence, ends: Ends) -> Result<()> {
        let peer = self.network.as_ref().ok_or(Error::SysErr)?.watch(presence, ends.far)?;
        let host = self.hosts.get_mut(&tid).ok_or(Error::NoHost)?;
        let far = host.far.as_mut().ok_or(Error::NoHost)?;
        host.has_ipv6 = presence.has_ipv6;
        far.shell.line.send(&Down::Admit(ends));
        let up = Phase::Up { ends, peer, pulse: Pulse::default(), ending: None };
        if let Phase::Joining { part, .. } = mem::replace(&mut far.phase, up) {
            self.log.note(format_args!("{} is {tid}, at {}", host.info.name, ends.far));
            self.conclude(part, Ok(tid));
        }
        Ok(())
    }

    pub(super) fn refuse(&mut self, name: &str, part: Part, error: Error) {
        let trouble = format!("{name} was not added: {error}");
        self.log.note(format_args!("{trouble}"));
        if self.is_beginning {
            self.troubles.push(trouble);
        }
        self.conclude(part, Err(error));
    }
}
