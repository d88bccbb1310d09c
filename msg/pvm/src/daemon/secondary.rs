//! The daemon of a host other than the first: a local daemon at the far end of a remote shell.
//!
//! It knows nothing of the virtual machine and writes no file. When it is dismissed, or the first
//! host is lost, it ends its tasks and itself.

use std::{
    os::fd::OwnedFd,
    rc::Rc,
    time::{Duration, Instant},
};

use farside_dsm::{Config, Key, Peer, probing::Interfaces};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{
    Settings,
    dialogue::{Down, GREETING, MAX_FRAME, Presence, Setup, Up},
    line::Line,
    local_daemon::LocalDaemon,
    network::{Network, Pulse, beat_period},
    poller::{Poller, Source},
    termination,
};
use crate::{Error, Result, Tid, protocol::VERSION, site::Site};

/// How long tasks have between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);
/// With this much still to send it reads nothing more from tasks, so that one which prints faster
/// than the connection carries waits.
const CONGESTED: usize = 1 << 20;

struct SecondaryDaemon {
    poller: Rc<Poller>,
    line: Line,
    timeout: Duration,
    pulse: Pulse,
    station: Option<Station>,
    is_over: bool,
}

/// What it has once it is set up.
struct Station {
    local_daemon: LocalDaemon,
    network: Network,
    first: Presence,
    /// The first host's daemon, from this one's admission on.
    peer: Option<Peer>,
}

/// Serves the first host's daemon, which is at the other end of the two descriptors.
pub(super) fn serve(input: OwnedFd, output: OwnedFd) -> Result<()> {
    super::allow_many_descriptors();
    let poller = Rc::new(Poller::new()?);
    poller.watch(termination::catch()?, Source::Termination)?;
    let mut line = Line::open(input, Some(output), Source::Host(Tid::FIRST_HOST), &poller)?;
    line.send_parts(&[GREETING]);
    line.send(&Up::Hello(VERSION));
    let timeout = Config::new(Key::random()?).peer_timeout;
    let (pulse, station, is_over) = Default::default();
    let mut secondary = SecondaryDaemon { poller, line, timeout, pulse, station, is_over };
    if let Err(error) = secondary.run() {
        secondary.line.send(&Up::Refusal(error.cannot_start()));
    }
    if let Some(Station { mut local_daemon, .. }) = secondary.station.take() {
        local_daemon.end(None);
        local_daemon.finish_off(Instant::now() + GRACE);
    }
    // The line closes last, so that the first host can then start another daemon here.
    Ok(())
}

impl SecondaryDaemon {
    fn run(&mut self) -> Result<()> {
        let mut last_beat = Instant::now();
        while !self.is_over {
            let (now, next_beat) = (Instant::now(), last_beat + beat_period(self.timeout));
            if next_beat <= now {
                last_beat = now;
                self.beat();
                continue;
            }
            let is_busy =
                self.station.as_ref().is_some_and(|it| !it.local_daemon.duties.is_empty());
            for source in self.wait(if is_busy { Duration::ZERO } else { next_beat - now }) {
                self.attend(source)?;
            }
            if let Some(Station { local_daemon, .. }) = &mut self.station {
                local_daemon.work();
                local_daemon.events.drain(..).for_each(|event| self.line.send(&Up::Event(event)));
                self.is_over |= local_daemon.is_ending;
            }
        }
        Ok(())
    }

    fn wait(&self, limit: Duration) -> Vec<Source> {
        if self.line.unsent() < CONGESTED {
            return self.poller.wait(Some(limit));
        }
        let [input, output] = self.line.ends();
        let mut ends = [PollFd::new(&input, PollFlags::IN), PollFd::new(&output, PollFlags::OUT)];
        let _ = poll(&mut ends, Timespec::try_from(limit).ok().as_ref());
        vec![Source::Host(Tid::FIRST_HOST)]
    }

    fn beat(&mut self) {
        self.line.send(&Up::Beat);
        self.is_over |= match self.station.as_ref().and_then(|station| station.peer.as_ref()) {
            Some(peer) => self.pulse.fault(peer).is_some(),
            None => self.pulse.has_stopped(),
        };
    }

    fn attend(&mut self, source: Source) -> Result<()> {
        match (source, &mut self.station) {
            (Source::Termination, _) => self.is_over = true,
            (Source::Host(_), _) => {
                if self.line.exchange(&self.poller) {
                    self.pulse.hear();
                }
                self.line
                    .frames(MAX_FRAME)
                    .into_iter()
                    .try_for_each(|(_, word)| self.obey(word))?;
                self.is_over |= self.line.is_closed;
            }
            (_, Some(station)) => station.local_daemon.attend(source),
            (_, None) => {}
        }
        Ok(())
    }

    fn obey(&mut self, word: Down) -> Result<()> {
        match (word, &mut self.station) {
            (Down::Beat, _) => {}
            (Down::Setup(setup), None) => self.station = Some(self.set_up(setup)?),
            (Down::Admit(ends), Some(Station { local_daemon, network, first, peer })) => {
                *peer = Some(network.watch(first, ends.first)?);
                local_daemon.open()?;
            }
            (Down::Duty(duty), Some(station)) => station.local_daemon.duties.push_back(duty),
            _ => return Err(Error::BadVersion),
        }
        Ok(())
    }

    fn set_up(&mut self, setup: Setup) -> Result<Station> {
        let Setup { key, timeout, ports, interfaces, vmid, paths, first } = setup;
        let site = Site::with_vmid(vmid)?;
        let listener = site.listen()?.ok_or(Error::DupHost)?;
        let mut settings = Settings::from_env();
        settings.apply(&paths);
        let mut local_daemon = LocalDaemon::new(site, listener, settings, self.poller.clone());
        local_daemon.takes_tasks_along = true;

        let own_ports = Config::from_env(key.clone())?.ports;
        let ports = own_ports.or(ports.map(|(first, last)| first..=last));
        let interfaces = match Interfaces::from_env()? {
            own if own == Interfaces::default() => interfaces.parse().unwrap_or(own),
            own => own,
        };
        let network = Network::open(key, timeout, ports, interfaces)?;
        self.timeout = timeout;
        self.line.send(&Up::Ready(local_daemon.settings.architecture.clone(), network.presence()));
        Ok(Station { local_daemon, network, first, peer: None })
    }
}
