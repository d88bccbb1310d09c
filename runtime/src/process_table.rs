//! Where the job's ranks are, which of them are gone, and who is to blame. Ranks here are the job's.

use std::{
    collections::BTreeSet,
    process,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Instant,
};

use farside_dsm::{Address, Broken, Departure, Node};
use farside_os::opaque::Opaque;

use crate::{
    Error, Result,
    check::{self, Probe, Relay},
    control::Launcher,
    meter::{self, Meter, Wishes},
    unpoisoned,
};

/// In the note of a rank that leaves: the rank that it names was not known to be lost.
const UNCONFIRMED: u64 = 1 << 63;

/// One process's view of its job.
#[derive(Debug)]
pub struct ProcessTable {
    /// This process's.
    pub node: Node,
    rank: usize,
    /// A forked child has a copy of the process table, and runs the exit handlers too.
    process: u32,
    addresses: Box<[Address]>,
    pub(crate) launcher: Option<Arc<Launcher>>,
    /// Present if the job is being checked.
    pub probe: Option<Arc<Probe>>,
    /// Present if the job is being counted or traced.
    pub meter: Option<Arc<Meter>>,
    /// Ranks that are gone, in the order in which this rank learned of that.
    losses: Opaque<Mutex<Vec<Loss>>>,
    /// Spares the lock while `losses` is empty. Seeing it late only delays an error.
    has_losses: AtomicBool,
    /// Ranks whose processes are reported to have ended, and are not merely silent.
    ended: Opaque<Mutex<BTreeSet<usize>>>,
    causes: Opaque<Mutex<Causes>>,
    /// Orders nothing: the thread that leaves is the one that must not shrink again.
    has_left: AtomicBool,
}

/// Who hears of what a rank does.
#[derive(Default)]
pub(crate) struct Overseers {
    /// farside's own, which stays with the job and reports its failures.
    pub launcher: Option<Arc<Launcher>>,
    /// The way to the checker's analyser under any other.
    pub relay: Option<Relay>,
    /// Present if the rank is checked.
    pub seed: Option<u64>,
    pub wishes: Wishes,
}

impl Overseers {
    /// Those of a rank that only has its settings.
    pub fn from_env() -> Result<Self> {
        Ok(Self { seed: check::seed_from_env()?, wishes: Wishes::from_env()?, ..Self::default() })
    }
}

/// The ranks that gave this one errors. They are passed on when this rank leaves, so that a
/// chain of failures names the one that began it.
#[derive(Clone, Copy, Debug, Default)]
struct Causes {
    /// The first that was lost.
    lost: Option<usize>,
    /// The last that aborted a call or poisoned a lock, and may live on.
    unconfirmed: Option<Broken>,
}

/// A rank that is gone.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    /// Which.
    pub rank: usize,
    /// When this rank learned of it.
    pub known_since: Instant,
    /// The survivors have gone on without it, so it explains no later loss.
    pub is_written_off: bool,
}

impl ProcessTable {
    pub(crate) fn new(
        node: Node,
        rank: usize,
        addresses: Vec<Address>,
        Overseers { launcher, relay, seed, wishes }: Overseers,
    ) -> Result<Arc<Self>> {
        let (losses, has_losses, ended, causes, has_left) = Default::default();
        let probe = seed.map(|seed| check::start(seed, launcher.clone(), relay)).transpose()?;
        let collector = launcher.clone().filter(|launcher| launcher.collects);
        let meter = Meter::new(wishes, (rank, addresses.len()), collector)?;
        let processes = Arc::new(Self {
            node,
            rank,
            process: process::id(),
            addresses: addresses.into(),
            launcher,
            probe,
            meter,
            losses,
            has_losses,
            ended,
            causes,
            has_left,
        });
        if let Some(launcher) = &processes.launcher {
            let [to_fail, to_report] = [&processes; 2].map(Arc::downgrade);
            let failed = move |rank| {
                if let Some(processes) = to_fail.upgrade().filter(|it| rank < it.size()) {
                    processes.node.report_lost(processes.address(rank));
                    processes.record_loss(rank);
                }
            };
            launcher.listen_with(failed, move || {
                if let Some(Self { meter: Some(meter), node, .. }) = to_report.upgrade().as_deref()
                {
                    meter.report_all(node.statistics());
                }
            })?;
        }
        if processes.meter.is_some() {
            let weak = Arc::downgrade(&processes);
            crate::spawn("farside-meter", move || {
                loop {
                    thread::sleep(meter::PERIOD);
                    let Some(processes) = weak.upgrade() else { return };
                    processes.meter.iter().for_each(|it| it.report(processes.node.statistics()));
                }
            })?;
        }
        Ok(processes)
    }

    /// This process's.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> usize {
        self.addresses.len()
    }

    /// Where a rank's node is.
    pub fn address(&self, rank: usize) -> &Address {
        &self.addresses[rank]
    }

    /// Whether [`losses`](Self::losses) has any. It takes no lock.
    #[inline]
    pub fn has_losses(&self) -> bool {
        self.has_losses.load(Ordering::Relaxed)
    }

    /// The ranks that are gone, in the order in which this rank learned of that.
    pub fn losses(&self) -> Vec<Loss> {
        unpoisoned(self.losses.lock()).clone()
    }

    /// Whether the node has lost a rank, or seen it leave.
    pub fn is_gone(&self, rank: usize) -> bool {
        rank < self.size() && self.node.peer(self.address(rank)).is_ok_and(|peer| peer.is_gone())
    }

    /// Does nothing unless the rank is gone: one that is blamed may have caught its panic, and live.
    pub fn record_loss(&self, rank: usize) {
        if !self.is_gone(rank) {
            return;
        }
        let mut losses = unpoisoned(self.losses.lock());
        if losses.iter().all(|loss| loss.rank != rank) {
            losses.push(Loss { rank, known_since: Instant::now(), is_written_off: false });
            self.has_losses.store(true, Ordering::Relaxed);
            tracing::info!(rank, "rank is lost");
        }
    }

    /// Returns whether it is news that the rank's process has ended.
    pub fn record_end(&self, rank: usize) -> bool {
        unpoisoned(self.ended.lock()).insert(rank)
    }

    /// Whether a rank is known to be dead, or to have left. A silence does not show that.
    pub fn has_ended(&self, rank: usize) -> bool {
        let is_reported = unpoisoned(self.ended.lock()).contains(&rank);
        is_reported || self.node.has_ended(self.address(rank))
    }

    /// Tells the launcher that this rank goes on without `excluded`, and learns who has ended. Returns
    /// whether there is a launcher. Fails if others have gone on without this rank, which would
    /// otherwise take them for dead once they had finished, and run the job a second time.
    pub fn consult_launcher(&self, excluded: Vec<usize>) -> Result<bool> {
        let Some(launcher) = &self.launcher else { return Ok(false) };
        let ended = launcher.exclude(excluded)?.ok_or_else(|| self.excluded())?;
        unpoisoned(self.ended.lock()).extend(ended);
        Ok(true)
    }

    /// The error for this rank when the others go on without it.
    pub fn excluded(&self) -> Error {
        Error::Excluded { rank: self.rank }
    }

    /// To a rank that has left, all others look lost.
    pub fn check_not_left(&self) -> Result<()> {
        if self.has_left.load(Ordering::Relaxed) { Err(self.excluded()) } else { Ok(()) }
    }

    /// Cuts off the ranks that a team has gone on without, so that they hear no more from this one.
    pub fn write_off(&self, ranks: impl Iterator<Item = usize>) {
        for rank in ranks {
            self.node.report_lost(self.address(rank));
            self.record_loss(rank);
            let mut losses = unpoisoned(self.losses.lock());
            losses.iter_mut().filter(|it| it.rank == rank).for_each(|it| it.is_written_off = true);
        }
        *unpoisoned(self.causes.lock()) = Causes::default();
    }

    /// The rank to name for one that is gone.
    pub fn culprit(&self, gone: usize) -> usize {
        let departure = |rank| self.node.peer(self.address(rank)).ok()?.departure();
        let mut first = gone;
        if departure(gone) == Some(Departure::Vanished) {
            let mut losses = self.losses().into_iter();
            let loss = losses.find(|loss| !loss.is_written_off || loss.rank == gone);
            first = loss.map_or(gone, |loss| loss.rank);
        }
        let Some(Departure::Left { note }) = departure(first) else { return first };
        let named = ((note & !UNCONFIRMED) as usize).checked_sub(1);
        let is_lost = |&rank: &usize| match note & UNCONFIRMED {
            0 => rank < self.size() && rank != self.rank,
            _ => self.is_gone(rank),
        };
        named.filter(is_lost).unwrap_or(first)
    }

    /// The error for a call that the loss of `culprit` made fail.
    #[cold]
    pub fn blame_loss(&self, culprit: usize) -> Error {
        let mut causes = unpoisoned(self.causes.lock());
        if causes.lost.is_none() {
            causes.lost = Some(culprit);
            self.launcher.iter().for_each(|launcher| launcher.blame(culprit));
        }
        Error::PeerLost { rank: culprit }
    }

    /// Notes that `culprit` made a call fail without being lost.
    pub fn blame(&self, culprit: usize) {
        let (mut causes, reason) = (unpoisoned(self.causes.lock()), Broken::Aborted(culprit));
        // The latest counts, as the program has evidently outlived the earlier ones.
        if causes.lost.is_none() && causes.unconfirmed.replace(reason) != Some(reason) {
            self.launcher.iter().for_each(|launcher| launcher.blame(culprit));
        }
    }

    /// The first lost rank that gave this one an error, since the survivors last went on.
    pub fn blamed_loss(&self) -> Option<usize> {
        unpoisoned(self.causes.lock()).lost
    }

    /// That loss, or else the last other failure.
    pub fn failure(&self) -> Option<Broken> {
        let causes = *unpoisoned(self.causes.lock());
        causes.lost.map(Broken::Lost).or(causes.unconfirmed)
    }

    /// The rank behind that failure.
    pub fn cause(&self) -> Option<usize> {
        let (Broken::Lost(rank) | Broken::Aborted(rank) | Broken::Mismatched(rank)) =
            self.failure()?;
        Some(rank)
    }

    /// Translates the failure of an operation on `rank`'s memory.
    #[cold]
    pub fn failure_at(&self, rank: usize, error: farside_dsm::Error) -> Error {
        if !matches!(error, farside_dsm::Error::PeerLost { .. }) {
            return error.into();
        }
        let culprit = self.culprit(rank);
        self.record_loss(culprit);
        self.record_loss(rank);
        self.blame_loss(culprit)
    }

    /// Leaves the job, and passes on the cause of this rank's failure, if it has one.
    pub fn leave(&self) {
        if process::id() != self.process {
            return;
        }
        self.has_left.store(true, Ordering::Relaxed);
        self.probe.iter().for_each(|probe| probe.send());
        self.meter.iter().for_each(|meter| meter.finish(self.node.statistics()));
        let doubt = if self.blamed_loss().is_some() { 0 } else { UNCONFIRMED };
        self.node.leave(self.cause().map_or(0, |cause| doubt | (cause as u64 + 1)));
        self.launcher.iter().for_each(|launcher| launcher.leave());
    }
}
