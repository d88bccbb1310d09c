//! The hosts of the virtual machine, and how they go.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use farside_dsm::Peer;
use farside_runtime::hosts::HostLine;

use super::{
    Lifetime, Machine,
    clients::Caller,
    groups::Departure,
    numbers::Numbers,
    shell::Shell,
    wait_contexts::{Part, Purpose},
};
use crate::{
    Error, HostInfo, Result, Sink, Tid,
    daemon::{
        network::{self, Heartbeat},
        protocol::{Action, AddressPair, ToPrimary, ToSecondary},
    },
    protocol::PeerAddresses,
};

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
    pub(super) secondary: Option<Secondary>,
}

#[derive(Debug)]
pub(super) struct Secondary {
    pub(super) line: HostLine,
    pub(super) shell: Shell,
    pub(super) phase: Phase,
}

#[derive(Debug)]
pub(super) enum Phase {
    Joining { part: Part, deadline: Instant },
    Up { ends: AddressPair, peer: Peer, heartbeat: Heartbeat, ending: Option<Ending> },
}

#[derive(Debug)]
pub(super) struct Ending {
    deadline: Instant,
    /// Those who wait for it.
    parts: Vec<Part>,
}

impl Host {
    pub(super) fn new(info: HostInfo, has_ipv6: bool, secondary: Option<Secondary>) -> Self {
        let (tids, watchers, clock_askers) = Default::default();
        Self { info, tids, has_ipv6, watchers, clock_askers, secondary }
    }

    pub(super) fn is_up(&self) -> bool {
        self.secondary
            .as_ref()
            .is_none_or(|secondary| matches!(secondary.phase, Phase::Up { ending: None, .. }))
    }

    pub(super) fn ends(&self) -> Option<AddressPair> {
        if let Phase::Up { ends, .. } = self.secondary.as_ref()?.phase { Some(ends) } else { None }
    }
}

impl Machine {
    pub(super) fn list_hosts(&self) -> Vec<HostInfo> {
        self.hosts.values().filter(|host| host.is_up()).map(|host| host.info.clone()).collect()
    }

    /// How a task on one host reaches one on another.
    pub(super) fn peer_addresses(&self, from: Tid, to: Tid) -> Option<PeerAddresses> {
        if from == to {
            return None;
        }
        let address = |of: &Host, seen_by: &Host| {
            // A second daemon on the first's machine is found where the first is.
            let own =
                of.ends().filter(|ends| ends.secondary != ends.first).map(|ends| ends.secondary);
            let ip = own.or(seen_by.ends().or(of.ends()).map(|ends| ends.first))?;
            Some(network::for_socket(ip, seen_by.has_ipv6))
        };
        let (from, to) = (self.hosts.get(&from)?, self.hosts.get(&to)?);
        Some(PeerAddresses { there: address(to, from)?, here: address(from, to)? })
    }

    pub(super) fn secondary(&mut self, host: Tid) -> Option<&mut Secondary> {
        self.hosts.get_mut(&host)?.secondary.as_mut()
    }

    /// Sends other hosts their actions, and gives back the first's.
    pub(crate) fn dispatch(&mut self) -> Vec<Action> {
        let mut own = Vec::new();
        for (host, action) in std::mem::take(&mut self.clients.actions) {
            if host == Tid::FIRST_HOST {
                own.push(action);
            } else if let Some(secondary) = self.secondary(host) {
                secondary.shell.connection.send(&ToSecondary::Action(action));
            }
        }
        own
    }

    /// Reads what another host's daemon has sent.
    pub(crate) fn receive_from(&mut self, host: Tid) {
        let Some(Secondary { shell, phase, .. }) = self.secondary(host) else { return };
        if shell.serve()
            && let Phase::Up { heartbeat, .. } = phase
        {
            heartbeat.reset();
        }
        let had_greeted = shell.has_greeted;
        let reports = match shell.take_messages() {
            Ok(reports) => reports,
            Err(error) => return self.remove_host(host, error),
        };
        let is_closed = shell.connection.is_closed();
        if shell.has_greeted && !had_greeted {
            self.send_setup(host);
        }
        for report in reports {
            match (report, self.secondary(host).map(|secondary| &secondary.phase)) {
                (ToPrimary::Event(event), Some(Phase::Up { .. })) => self.handle(host, event),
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
            let Some(secondary) = self.secondary(host) else { continue };
            secondary.shell.beat();
            let fault = match &mut secondary.phase {
                Phase::Joining { deadline, .. } => {
                    (*deadline <= now).then_some("it did not answer")
                }
                Phase::Up { ending: Some(Ending { deadline, .. }), heartbeat, .. } => {
                    (*deadline <= now || heartbeat.has_stopped()).then_some("it did not end")
                }
                Phase::Up { peer, heartbeat, .. } => heartbeat.fault(peer),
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
                    self.complete(part, Err(found.map_or(Error::NoHost, |_| Error::BadParam)));
                    continue;
                }
            };
            self.end_host(host, None);
            if let Some(Phase::Up { ending: Some(ending), .. }) =
                self.secondary(host).map(|it| &mut it.phase)
            {
                ending.parts.push(part);
            }
        }
        Ok(())
    }

    /// Tells a host's daemon to end. The host is removed once it has.
    pub(super) fn end_host(&mut self, host: Tid, spared: Option<u32>) {
        match self.secondary(host).map(|secondary| &mut secondary.phase) {
            Some(Phase::Joining { .. }) => return self.remove_host(host, Error::SysErr),
            Some(Phase::Up { ending, .. }) => {
                ending
                    .get_or_insert(Ending { deadline: Instant::now() + ENDING, parts: Vec::new() });
            }
            None => {}
        }
        self.clients.actions.push((host, Action::End(spared)));
    }

    fn give_up(&mut self, host: Tid, fault: &str) {
        let Some(secondary) = self.secondary(host) else { return };
        let reason = secondary.shell.explain(fault);
        match secondary.phase {
            Phase::Joining { .. } if !secondary.shell.has_greeted => self.diagnose(host, reason),
            _ => self.remove_host(host, Error::CantStart { reason }),
        }
    }

    /// Ends a host's connection, and forgets its tasks. `error` is for those who were adding it.
    pub(super) fn remove_host(&mut self, host: Tid, error: Error) {
        let Some(Host { info, watchers, clock_askers, secondary: Some(secondary), .. }) =
            self.hosts.remove(&host)
        else {
            return;
        };
        let Secondary { shell, phase, .. } = secondary;
        shell.terminate();
        let ending = match phase {
            Phase::Joining { part, .. } => return self.refuse(&info.name, part, error),
            Phase::Up { ending, .. } => ending,
        };
        if let (None, Error::CantStart { reason }) = (&ending, error) {
            self.log.note(format_args!("{} was lost: {reason}", info.name));
        }
        // Tasks must not take a halt for failures, and act on them.
        if self.lifetime == Lifetime::Halting {
            return;
        }
        let tasks: Vec<_> = self.tasks.range(host.tasks_of_host()).map(|(tid, _)| *tid).collect();
        for tid in tasks {
            self.lose_member(tid, Departure::Died);
            self.lose_child(tid);
        }
        let outputs: Vec<_> = self.outputs.keys().copied().filter(|it| it.host() == host).collect();
        outputs.into_iter().for_each(|tid| self.forward_output(tid, &[]));
        clock_askers.into_iter().for_each(|to| self.clients.answer::<()>(to, Err(Error::HostFail)));
        watchers.into_iter().for_each(|watcher| _ = self.post(watcher, &[host.raw()], &[]));
        ending.into_iter().flat_map(|it| it.parts).for_each(|part| self.complete(part, Ok(host)));
    }
}
