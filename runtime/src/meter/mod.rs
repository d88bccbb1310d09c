//! Counting and timing what a rank does, for `farside run --stats` and `--trace`.
//!
//! Each rank's `Meter` sends records to one [`Collector`]: the launcher's, or else its own. As
//! under the checker, no part is opened to the fast paths, so those never ask whether it is on.

mod activity;
mod collector;
mod record;
mod timeline;

use std::{
    cell::Cell,
    io::{self, Write},
    mem, process,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use farside_dsm::Statistics;
use farside_os::opaque::{Opaque, opaque};

use self::record::{Record, TimedCall, Totals, time_of_day};
pub use self::{
    activity::Activity,
    collector::{Collector, Wishes},
};
use crate::{
    Result,
    check::{Caller, ForeignCall},
    control::{Launcher, codec},
    unpoisoned,
};

/// A batch is sent once it has this many bytes.
const BATCH: usize = 32 << 10;
/// Or at the first call after this long, so that a rank which is killed loses little.
const BATCH_AGE: Duration = Duration::from_millis(100);
/// Shorter calls are counted, but would only clutter the timeline.
const SHORTEST_EVENT: Duration = Duration::from_micros(1);
/// A smaller transfer that does not wait is over before it is worth reading the clock.
const SMALLEST_TIMED: usize = 4096;
/// Of all ranks together. It keeps a trace to about 500 MB.
const MOST_EVENTS: usize = 4_000_000;

thread_local! {
    /// Whether the time that passes now is being counted as waiting already.
    static IS_WAITING: Cell<bool> = const { Cell::new(false) };
}

/// One rank's counts. They order nothing, so all are `Relaxed`.
#[derive(Debug)]
pub struct Meter {
    rank: usize,
    /// A forked child is no rank.
    process: u32,
    start: (Instant, Duration),
    is_tracing: bool,
    calls: [AtomicU64; Activity::COUNTED],
    waited_ns: AtomicU64,
    /// By rank in the job: the bytes written to it, and those fetched from it.
    traffic: Box<[[AtomicU64; 2]]>,
    log: Opaque<Mutex<Log>>,
}

#[derive(Debug)]
struct Log {
    /// `None` once the totals are sent.
    sink: Option<Sink>,
    batch: Vec<u8>,
    sent_at: Instant,
    events: usize,
}

#[derive(Debug)]
enum Sink {
    Launcher(Arc<Launcher>),
    Own(Box<Collector>),
}

/// A call in progress. It ends when this is dropped.
#[derive(Debug)]
pub struct Span {
    /// Boxed, so that a call that is not metered has only a null pointer to drop.
    _timing: Box<Timing>,
}

#[derive(Debug)]
struct Timing {
    meter: Arc<Meter>,
    activity: Activity,
    transfer: Option<(usize, usize)>,
    caller: Option<Caller>,
    start: Instant,
    counts_as_waiting: bool,
}

impl Meter {
    /// `None` unless the environment asks for statistics or a trace.
    pub(crate) fn from_env(
        (rank, size): (usize, usize),
        launcher: Option<Arc<Launcher>>,
    ) -> Result<Option<Arc<Self>>> {
        let wishes = Wishes::from_env()?;
        if wishes == Wishes::default() {
            return Ok(None);
        }
        let is_tracing = wishes.trace.is_some();
        let sink = match launcher {
            Some(launcher) => Sink::Launcher(launcher),
            None => Sink::Own(Collector::new(wishes.of_one_rank(rank, size), size)?.into()),
        };
        Ok(Some(Arc::new(Self {
            rank,
            process: process::id(),
            start: (Instant::now(), time_of_day()),
            is_tracing,
            calls: Default::default(),
            waited_ns: 0.into(),
            traffic: (0..size).map(|_| Default::default()).collect(),
            log: opaque(Mutex::new(Log {
                sink: Some(sink),
                batch: Vec::new(),
                sent_at: Instant::now(),
                events: 0,
            })),
        })))
    }

    /// Counts a call, and times it. A `transfer` is a rank of the job and a number of bytes.
    #[cold]
    pub fn begin(
        self: &Arc<Self>,
        activity: Activity,
        transfer: Option<(usize, usize)>,
        caller: Option<Caller>,
    ) -> Option<Span> {
        activity.column().iter().for_each(|&column| _ = self.calls[column].fetch_add(1, Relaxed));
        let (rank, bytes) = transfer.unwrap_or((self.rank, 0));
        self.count_traffic(rank, bytes, activity.fetches());
        let counts_as_waiting = activity.waits() && !IS_WAITING.replace(true);
        let is_shown = self.is_tracing && (activity.waits() || bytes >= SMALLEST_TIMED);
        (counts_as_waiting || is_shown).then(|| {
            let (meter, start) = (self.clone(), Instant::now());
            let timing = Timing { meter, activity, transfer, caller, start, counts_as_waiting };
            Span { _timing: Box::new(timing) }
        })
    }

    /// Counts bytes that go to a rank of the job, or come from it.
    pub fn count_traffic(&self, rank: usize, bytes: usize, is_fetched: bool) {
        if let Some(counts) = self.traffic.get(rank).filter(|_| rank != self.rank) {
            counts[usize::from(is_fetched)].fetch_add(bytes as u64, Relaxed);
        }
    }

    /// Hands over the totals, once.
    pub(crate) fn finish(&self, datagrams: Statistics) {
        if process::id() != self.process {
            return;
        }
        let mut log = unpoisoned(self.log.lock());
        for (other, counts) in self.traffic.iter().enumerate() {
            let [written, fetched] = counts.each_ref().map(|it| it.load(Relaxed));
            if written | fetched != 0 {
                log.add(self.rank, &Record::Traffic { other, written, fetched });
            }
        }
        let totals = Totals {
            calls: self.calls.each_ref().map(|it| it.load(Relaxed)),
            retransmitted: datagrams.retransmitted,
            waited: Duration::from_nanos(self.waited_ns.load(Relaxed)),
            elapsed: self.start.0.elapsed(),
            events_left_out: log.events.saturating_sub(self.most_events()),
        };
        log.add(self.rank, &Record::Totals(totals));
        log.send(self.rank);
        if let Some(Sink::Own(collector)) = log.sink.take() {
            let _ = io::stderr().write_all(collector.finish().as_bytes());
        }
    }

    fn most_events(&self) -> usize {
        MOST_EVENTS / self.traffic.len()
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        let (meter, duration) = (&self.meter, self.start.elapsed());
        if self.counts_as_waiting {
            meter.waited_ns.fetch_add(duration.as_nanos() as u64, Relaxed);
            IS_WAITING.set(false);
        }
        if !meter.is_tracing || duration < SHORTEST_EVENT {
            return;
        }
        let mut log = unpoisoned(meter.log.lock());
        log.events += 1;
        if log.events <= meter.most_events() {
            let event = TimedCall {
                name: &self.activity.to_string(),
                thread: farside_os::process::ThreadId::current().0,
                start: meter.start.1 + (self.start - meter.start.0),
                duration,
                transfer: self.transfer,
                site: &match ForeignCall::current() {
                    Some(call) => call.to_string(),
                    None => self.caller.map_or_else(String::new, |caller| caller.to_string()),
                },
            };
            log.add(meter.rank, &Record::TimedCall(event));
        }
    }
}

impl Log {
    fn add(&mut self, rank: usize, record: &Record<'_>) {
        codec::append(&mut self.batch, record);
        if self.batch.len() >= BATCH || self.sent_at.elapsed() >= BATCH_AGE {
            self.send(rank);
        }
    }

    fn send(&mut self, rank: usize) {
        let batch = mem::take(&mut self.batch);
        self.sent_at = Instant::now();
        match &mut self.sink {
            Some(Sink::Launcher(launcher)) => launcher.relay(batch),
            Some(Sink::Own(collector)) => collector.take(rank, &batch),
            None => {}
        }
    }
}
