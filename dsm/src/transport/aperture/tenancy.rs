//! One job at a time has the region.
//!
//! With no atomics and unknown rivals, that takes time, as in Fischer's mutual exclusion: a node
//! sees the region free, writes its job's name within [`SETTLE`], waits as long, and has won if the
//! name is still there. A rank's seat is won in the same way.
//!
//! A node may use the region only for [`LEASE`] after it last saw its job's name, and ends its
//! process if it sees another. So whoever displaces a job that may be running, or was too slow to
//! be sure that it did not, waits for that long.

use std::{
    io::{self, Write},
    process,
    sync::{
        Arc, Mutex, Once, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::{self, sleep},
    time::{Duration, Instant},
};

use bytemuck::bytes_of;
use farside_os::{signal::with_signals_blocked, time::uptime_nanos as now};

use super::{
    Aperture, Refusal,
    header::{Header, JobId, Seat, Tenant, hash},
    wipe,
};
use crate::{Config, Error, NodeId, Result, address::HostId, unpoisoned};

const SETTLE: Duration = Duration::from_millis(10);
const BEAT: Duration = Duration::from_millis(100);
const LEASE: Duration = Duration::from_millis(500);
/// How long a live job may take to end before a newcomer is refused.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// Those that must be given up when the process exits.
static HELD: Mutex<Vec<Weak<Tenancy>>> = Mutex::new(Vec::new());

/// A node's right to the region.
#[derive(Debug)]
pub(super) struct Tenancy {
    pub(super) header: Header,
    pub(super) job: JobId,
    pub(super) rank: usize,
    seat: Mutex<Seat>,
    /// In the units of [`now`]. It guards no data, so it needs no ordering.
    lease_end: AtomicU64,
    has_node: AtomicBool,
    process: u32,
    left: Once,
}

impl Tenancy {
    /// With `only_from`, it displaces that job at once, and is refused if any other is the tenant.
    pub(super) fn take(
        header: Header,
        aperture: &Aperture,
        config: &Config,
        only_from: Option<JobId>,
    ) -> Result<Arc<Self>> {
        let job = header.job_id(&config.key, &aperture.job_name);
        let host = Some(host(&header, &config.host_alias))
            .filter(|host| header.region.mark(job.0 ^ host).is_ok());
        let holder = NodeId::random()?.tag().get();
        let (rank, mut seat) = (aperture.rank, Seat { flags: 0, holder, host: host.unwrap_or(0) });
        let silence = config.peer_timeout.max(2 * LEASE);
        let evict = only_from.map_or(
            if aperture.overwrite { Evict::Any } else { Evict::AfterSilence(silence) },
            Evict::Only,
        );
        move_in(&header, job, evict, seat.host)
            .and_then(|()| sit(&header, job, rank, seat))
            .map_err(|refusal| header.region.refuse(refusal))?;
        header.clear_seat(rank);
        seat.flags = Seat::HAS_CLAIMS;
        header.set_seat(job, rank, seat);
        let (seat, process, (lease_end, has_node)) =
            (seat.into(), process::id(), Default::default());
        let left = Once::new();
        let tenancy =
            Arc::new(Self { header, job, rank, seat, lease_end, has_node, process, left });
        tenancy.keep()?;
        Ok(tenancy)
    }

    /// Starts the heartbeat, and arranges to leave at exit.
    fn keep(self: &Arc<Self>) -> Result<()> {
        let mut held = unpoisoned(HELD.lock());
        held.retain(|tenancy| tenancy.strong_count() > 0);
        held.push(Arc::downgrade(self));
        let tenancy = Arc::downgrade(self);
        let beat = move || {
            while tenancy.upgrade().is_some_and(|tenancy| tenancy.beat()) {
                sleep(BEAT);
            }
        };
        let thread = thread::Builder::new().name("farside-pulse".into()).stack_size(256 << 10);
        let started = with_signals_blocked(|| thread.spawn(beat));
        started.map(drop).map_err(|cause| Error::os("start the region's heartbeat", cause))
    }

    /// Succeeds once, since a seat holds the claims of only one heap.
    pub(super) fn admit_node(&self) -> Result<()> {
        if self.has_node.swap(true, Ordering::Relaxed) {
            return Err(self.header.region.refuse(Refusal::RankTaken { rank: self.rank }));
        }
        Ok(())
    }

    /// Shows that the job lives. Returns false once this node has left.
    pub(super) fn beat(&self) -> bool {
        let seat = *unpoisoned(self.seat.lock());
        if !seat.has(Seat::HAS_LEFT) {
            self.renew(seat);
            self.pulse();
        }
        !seat.has(Seat::HAS_LEFT)
    }

    pub(super) fn pulse(&self) {
        self.header.set_pulse(unpoisoned(self.seat.lock()).holder.wrapping_add(now()));
    }

    pub(super) fn is_seated(&self) -> bool {
        is_seated(&self.header, self.job, self.rank, unpoisoned(self.seat.lock()).holder)
    }

    /// Whether no node of the job can use a block any more.
    pub(super) fn are_all_done(&self) -> bool {
        let tenant = Tenant { job: self.job, seats: self.header.seats, contested: false };
        let host = unpoisoned(self.seat.lock()).host;
        all_are_dead_or(Seat::IS_DONE, &self.header, tenant, host)
    }

    /// Returns only if this node may use the region.
    #[inline]
    pub(super) fn confirm(&self) {
        if now() >= self.lease_end.load(Ordering::Relaxed) {
            let seat = *unpoisoned(self.seat.lock());
            self.renew(seat);
        }
    }

    #[cold]
    fn renew(&self, seat: Seat) {
        let lease_end = now() + LEASE.as_nanos() as u64;
        if !is_seated(&self.header, self.job, self.rank, seat.holder) {
            // No error could be handled: the program may hold references into the region.
            let notice = "farside: another job has taken the aperture, and this one's memory in it";
            let _ = writeln!(io::stderr(), "{notice}");
            farside_os::process::exit_now(1);
        }
        if !seat.has(Seat::HAS_LEFT) {
            self.lease_end.fetch_max(lease_end, Ordering::Relaxed);
        }
    }

    pub(super) fn announce(&self, flag: u64) {
        let mut seat = unpoisoned(self.seat.lock());
        seat.flags |= flag;
        if is_seated(&self.header, self.job, self.rank, seat.holder) {
            self.header.set_seat(self.job, self.rank, *seat);
        }
    }

    /// Whether this process is a forked child of the node's.
    pub(super) fn is_inherited(&self) -> bool {
        process::id() != self.process
    }

    pub(super) fn leave(&self) {
        if self.is_inherited() {
            return;
        }
        self.left.call_once(|| {
            let has_wiped = self.is_seated() && self.wipe_if_last();
            self.announce(Seat::HAS_LEFT | if has_wiped { Seat::HAS_WIPED } else { 0 });
            // The next job will not wait for this lease.
            self.lease_end.store(0, Ordering::Relaxed);
        });
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.leave();
    }
}

// An `atexit` handler would be too early: another may still read a segment.
farside_os::run_at_exit!(leave_all);

extern "C" fn leave_all() {
    // A forked child may have inherited the lock in any state.
    if let Ok(held) = HELD.try_lock() {
        held.iter().filter_map(Weak::upgrade).for_each(|tenancy| tenancy.leave());
    }
}

/// The same for nodes that see each other's marks on the region.
fn host(header: &Header, alias: &str) -> u64 {
    let file = header.region.identity().unwrap_or_default();
    hash(&[&HostId::current(alias).0, bytes_of(&file)]) | 1
}

fn is_seated(header: &Header, job: JobId, rank: usize, holder: u64) -> bool {
    header.tenant().is_some_and(|tenant| tenant.job == job)
        && header.seat(job, rank).is_some_and(|seat| seat.holder == holder)
}

/// Whether every node that the tenant had is known to have left or died.
fn has_ended(header: &Header, tenant: Tenant, host: u64) -> bool {
    all_are_dead_or(Seat::HAS_LEFT, header, tenant, host)
}

fn all_are_dead_or(flag: u64, header: &Header, tenant: Tenant, host: u64) -> bool {
    let has_died_here = host != 0 && matches!(is_running_on(header, tenant, host), Ok(false));
    let mut seats = (0..tenant.seats).filter_map(|rank| header.seat(tenant.job, rank)).peekable();
    seats.peek().is_some() && seats.all(|seat| seat.has(flag) || has_died_here && seat.host == host)
}

fn is_running_on(header: &Header, tenant: Tenant, host: u64) -> io::Result<bool> {
    header.region.is_marked(tenant.job.0 ^ host)
}

/// Which tenant a newcomer displaces, if that has not ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evict {
    /// One that gives no sign of life for this long, and so counts as crashed.
    AfterSilence(Duration),
    /// Any, and foreign data too.
    Any,
    Only(JobId),
}

/// Makes `job` the tenant.
fn move_in(header: &Header, job: JobId, evict: Evict, host: u64) -> Result<(), Refusal> {
    match header.is_labelled() {
        Ok(true) => {}
        Err(refusal) if evict != Evict::Any => return Err(refusal),
        _ => header.label(),
    }
    let (mut watched, mut since, mut pulse) = (None, Instant::now(), 0);
    let must_outwait_lease = loop {
        let (looked, tenant) = (Instant::now(), header.tenant());
        if tenant != watched {
            (watched, since, pulse) = (tenant, looked, header.pulse());
        }
        if matches!(evict, Evict::Only(job) if tenant.is_none_or(|tenant| tenant.job != job)) {
            return Err(Refusal::InUse);
        }
        let contested = match tenant {
            Some(tenant) if tenant.job == job => break tenant.contested,
            Some(tenant) if !has_ended(header, tenant, host) => {
                let lives = header.pulse() != pulse
                    || matches!(is_running_on(header, tenant, host), Ok(true));
                if matches!(evict, Evict::AfterSilence(silence) if lives || looked - since < silence)
                {
                    if lives && looked - since >= GRACE {
                        return Err(Refusal::InUse);
                    }
                    sleep(SETTLE);
                    continue;
                }
                true
            }
            _ => false,
        };
        if let Some(tenant) = tenant {
            wipe::note_residue(header, tenant);
        }
        if looked.elapsed() < SETTLE / 2 || header.tenant() == tenant {
            header.set_tenant(Tenant { job, seats: header.seats, contested });
            break contested || looked.elapsed() > SETTLE;
        }
    };
    sleep(if must_outwait_lease { SETTLE + LEASE } else { SETTLE });
    header.tenant().filter(|tenant| tenant.job == job).map(drop).ok_or(Refusal::InUse)
}

/// The wait also outlasts a newcomer who has just seen this job's other nodes all gone.
fn sit(header: &Header, job: JobId, rank: usize, seat: Seat) -> Result<(), Refusal> {
    let looked = Instant::now();
    if header.seat(job, rank).is_some() {
        return Err(Refusal::RankTaken { rank });
    }
    header.set_seat(job, rank, seat);
    sleep(if looked.elapsed() > SETTLE { SETTLE + LEASE } else { SETTLE });
    match header.tenant() {
        _ if is_seated(header, job, rank, seat.holder) => Ok(()),
        Some(tenant) if tenant.job == job => Err(Refusal::RankTaken { rank }),
        _ => Err(Refusal::InUse),
    }
}

/// What a job that started now would find.
pub(super) fn describe(header: &Header) -> Result<&'static str> {
    let refuse = |refusal| header.region.refuse(refusal);
    if !header.is_labelled().map_err(refuse)? {
        return Ok("is blank");
    }
    let (host, pulse) = (host(header, ""), header.pulse());
    let Some(tenant) = header.tenant().filter(|&tenant| !has_ended(header, tenant, host)) else {
        return Ok("is free");
    };
    sleep(LEASE);
    if header.pulse() != pulse || matches!(is_running_on(header, tenant, host), Ok(true)) {
        return Err(refuse(Refusal::InUse));
    }
    Ok("its last job is silent; the next will take it after the peer time-out")
}
