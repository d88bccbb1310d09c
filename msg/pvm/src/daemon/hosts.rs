//! The hosts of the virtual machine, and how they go.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use farside_dsm::Peer;

use super::{
    clients::Caller,
    dialogue::{Down, Duty, Ends, Up},
    groups::Parting,
    machine::{Machine, Tenure},
    network::{self, Pulse},
    numbers::Numbers,
    shell::Shell,
    wait_contexts::{Part, Purpose},
};
use crate::{Error, HostInfo, Result, Sink, Tid, host_file::HostLine, protocol::Way};

/// How long a daemon that is told to end may take: its tasks' grace, and some to spare.
const ENDING: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Host {
    pub(super) info: HostInfo,
    pub(super) tids: Numbers,
    /// Whether its tasks' sockets are of IPv6, and take IPv4 too.
    pub(super) has_ipv6: bool,
    /// Who is to be told of its end.
    pub(super) watchers: Vec<Sink>,
    pub(super) clock_askers: VecDeque<Caller>,
    /// `None` for the first.
    pub(super) far: Option<Far>,
}

#[derive(Debug)]
pub(super) struct Far {
    pub(super) line: HostLine,
    pub(super) shell: Shell,
    pub(super) phase: Phase,
}

#[derive(Debug)]
pub(super) enum Phase {
    Joining { part: Part, deadline: Instant },
    Up { ends: Ends, peer: Peer, pulse: Pulse, ending: Option<Ending> },
}

#[derive(Debug)]
pub(super) struct Ending {
    deadline: Instant,
    /// Those who wait for it.
    parts: Vec<Part>,
}

impl Host {
    pub(super) fn new(info: HostInfo, has_ipv6: bool, far: Option<Far>) -> Self {
        let (tids, watchers, clock_askers) = Default::default();
        Self { info, tids, has_ipv6, watchers, clock_askers, far }
    }

    pub(super) fn is_up(&self) -> bool {
        self.far.as_ref().is_none_or(|far| matches!(far.phase, Phase::Up { ending: None, .. }))
    }

    pub(super) fn ends(&self) -> Option<Ends> {
        if let Phase::Up { ends, .. } = self.far.as_ref()?.phase { Some(ends) } else { None }
    }
}

impl Machine {
    pub(super) fn list_hosts(&self) -> Vec<HostInfo> {
        self.hosts.values().filter(|host| host.is_up()).map(|host| host.info.clone()).collect()
    }

    /// How a task on one host reaches one on another.
    pub(super) fn way(&self, from: Tid, to: Tid) -> Option<Way> {
        if from == to {
            return None;
        }
        let address = |of: &Host, seen_by: &Host| {
            // A second daemon on the first's machine is found where the first is.
            let own = of.ends().filter(|ends| ends.far != ends.first).map(|ends| ends.far);
            let ip = own.or(seen_by.ends().or(of.ends()).map(|ends| ends.first))?;
            Some(network::for_socket(ip, seen_by.has_ipv6))
        };
        let (from, to) = (self.hosts.get(&from)?, self.hosts.get(&to)?);
        Some(Way { there: address(to, from)?, here: address(from, to)? })
    }

    pub(super) fn far(&mut self, host: Tid) -> Option<&mut Far> {
        self.hosts.get_mut(&host)?.far.as_mut()
    }

    /// Sends other hosts their duties, and gives back the first's.
    pub(super) fn dispatch(&mut self) -> Vec<Duty> {
        let mut own = Vec::new();
        for (host, duty) in std::mem::take(&mut self.clients.duties) {
            if host == Tid::FIRST_HOST {
                own.push(duty);
            } else if let Some(far) = self.far(host) {
                far.shell.line.send(&Down::Duty(duty));
            }
        }
        own
    }

    /// Reads what another host's daemon has sent.
    pub(super) fn hear(&mut self, host: Tid) {
        let poller = self.poller.clone();
        let Some(far) = self.far(host) else { return };
        if far.shell.line.exchange(&poller)
            && let Phase::Up { pulse, .. } = &mut far.phase
        {
            pulse.hear();
        }
        let (reports, is_closed) = (far.shell.reports(), far.shell.line.is_closed);
        for report in reports {
            match (report, self.far(host).map(|far| &far.phase)) {
                (Up::Event(event), Some(Phase::Up { .. })) => self.note(host, event),
                (report, Some(Phase::Joining { .. })) => self.advance_joining(host, report),
                _ => {}
            }
        }
        if is_closed {
            self.give_up(host, "its connection closed");
        }
    }

    /// Sends heartbeats, and removes the hosts that have been silent for too long.
    pub(super) fn beat(&mut self, now: Instant) {
        for host in self.hosts.keys().copied().collect::<Vec<_>>() {
            let Some(far) = self.far(host) else { continue };
            far.shell.beat();
            let fault = match &mut far.phase {
                Phase::Joining { deadline, .. } => {
                    (*deadline <= now).then_some("it did not answer")
                }
                Phase::Up { ending: Some(Ending { deadline, .. }), pulse, .. } => {
                    (*deadline <= now || pulse.has_stopped()).then_some("it did not end")
                }
                Phase::Up { peer, pulse, .. } => pulse.fault(peer),
            };
            fault.into_iter().for_each(|fault| self.give_up(host, fault));
        }
    }

    pub(super) fn delete_hosts(&mut self, caller: Caller, names: &[String]) -> Result<()> {
        names.first().ok_or(Error::BadParam)?;
        let (own, parts) =
            (caller.client.host, self.wait_contexts.open(Purpose::Delete(caller), names.len()));
        for (name, part) in names.iter().zip(parts) {
            let host = match HostInfo::find(&self.list_hosts(), name, own).map(|host| host.tid) {
                Some(host) if host != own && host != Tid::FIRST_HOST => host,
                found => {
                    self.conclude(part, Err(found.map_or(Error::NoHost, |_| Error::BadParam)));
                    continue;
                }
            };
            self.dismiss(host, None);
            if let Some(Phase::Up { ending: Some(ending), .. }) =
                self.far(host).map(|it| &mut it.phase)
            {
                ending.parts.push(part);
            }
        }
        Ok(())
    }

    /// Tells a host's daemon to end. The host is removed once it has.
    pub(super) fn dismiss(&mut self, host: Tid, spared: Option<u32>) {
        match self.far(host).map(|far| &mut far.phase) {
            Some(Phase::Joining { .. }) => return self.remove_host(host, Error::SysErr),
            Some(Phase::Up { ending, .. }) => {
                ending
                    .get_or_insert(Ending { deadline: Instant::now() + ENDING, parts: Vec::new() });
            }
            None => {}
        }
        self.clients.duties.push((host, Duty::End(spared)));
    }

    fn give_up(&mut self, host: Tid, fault: &str) {
        let Some(far) = self.far(host) else { return };
        let reason = far.shell.explain(fault);
        match far.phase {
            Phase::Joining { .. } if !far.shell.has_greeted => self.diagnose(host, reason),
            _ => self.remove_host(host, Error::CantStart { reason }),
        }
    }

    /// Ends a host's connection, and forgets its tasks. `error` is for those who were adding it.
    pub(super) fn remove_host(&mut self, host: Tid, error: Error) {
        let Some(Host { info, watchers, clock_askers, far: Some(far), .. }) =
            self.hosts.remove(&host)
        else {
            return;
        };
        let ending = match far.phase {
            Phase::Joining { part, .. } => return self.refuse(&info.name, part, error),
            Phase::Up { ending, .. } => ending,
        };
        if let (None, Error::CantStart { reason }) = (&ending, error) {
            self.log.note(format_args!("{} was lost: {reason}", info.name));
        }
        // Tasks must not take a halt for failures, and act on them.
        if self.tenure == Tenure::Over {
            return;
        }
        let tasks: Vec<_> = self.tasks.range(host.tasks_of_host()).map(|(tid, _)| *tid).collect();
        for tid in tasks {
            self.lose_member(tid, Parting::Died);
            self.lose_child(tid);
        }
        let outputs: Vec<_> = self.outputs.keys().copied().filter(|it| it.host() == host).collect();
        outputs.into_iter().for_each(|tid| self.forward_output(tid, &[]));
        clock_askers.into_iter().for_each(|to| self.clients.answer::<()>(to, Err(Error::HostFail)));
        watchers.into_iter().for_each(|watcher| _ = self.post(watcher, &[host.raw()], &[]));
        ending.into_iter().flat_map(|it| it.parts).for_each(|part| self.conclude(part, Ok(host)));
    }
}
