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
use farside_os::{
    opaque::{Opaque, opaque},
    process::ThreadId,
};

use self::record::{Record, TimedCall, Totals, time_of_day};
pub use self::{
    activity::Activity,
    collector::{Collector, Wishes},
};
use crate::{
    Result,
    check::{Caller, ForeignCall},
    control::{Launcher, codec},
    unpoisoned, waits,
};

/// A batch is sent once it has this many bytes.
const BATCH: usize = 32 << 10;
/// How often a rank reports, so that one which is killed loses little.
pub(crate) const PERIOD: Duration = Duration::from_millis(100);
/// Shorter calls are counted, but would only clutter the timeline.
const SHORTEST_EVENT: Duration = Duration::from_micros(1);
/// A smaller transfer that does not wait is over before it is worth reading the clock.
const SMALLEST_TIMED: usize = 4096;
/// Of all ranks together. It keeps a trace to about 500 MB.
const MOST_EVENTS: usize = 4_000_000;

thread_local! {
    /// Whether the time that passes now is being counted as waiting already.
    static IS_WAITING: Cell<bool> = const { Cell::new(false) };
    static THREAD: ThreadId = ThreadId::current();
}

/// One rank's counts since it last reported. They order nothing, so all are `Relaxed`.
#[derive(Debug)]
pub struct Meter {
    rank: usize,
    /// A forked child is no rank.
    process: u32,
    start: (Instant, Duration),
    is_tracing: bool,
    calls: [AtomicU64; Activity::COUNTED],
    /// By rank in the job: the bytes written to it, and those fetched from it.
    traffic: Box<[[AtomicU64; 2]]>,
    log: Opaque<Mutex<Log>>,
}

#[derive(Debug)]
struct Log {
    /// `None` once the totals are sent.
    sink: Option<Sink>,
    batch: Vec<u8>,
    events: usize,
    events_left_out: usize,
    /// The calls in progress, and how many there have been.
    open: Vec<OpenCall>,
    opened: u64,
    waited: Duration,
    reported_at: Instant,
    /// The node's count as of then.
    retransmitted: u64,
}

#[derive(Clone, Copy, Debug)]
struct OpenCall {
    number: u64,
    activity: Activity,
    transfer: Option<(usize, usize)>,
    caller: Option<Caller>,
    foreign: Option<&'static ForeignCall>,
    thread: ThreadId,
    /// Of the part that has not been recorded.
    start: Instant,
    counts_as_waiting: bool,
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
    number: u64,
}

impl Meter {
    /// `None` unless statistics or a trace are wished for.
    pub(crate) fn new(
        wishes: Wishes,
        (rank, size): (usize, usize),
        launcher: Option<Arc<Launcher>>,
    ) -> Result<Option<Arc<Self>>> {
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
            traffic: (0..size).map(|_| Default::default()).collect(),
            log: opaque(Mutex::new(Log {
                sink: Some(sink),
                batch: Vec::new(),
                events: 0,
                events_left_out: 0,
                open: Vec::new(),
                opened: 0,
                waited: Duration::ZERO,
                reported_at: Instant::now(),
                retransmitted: 0,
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
            let (caller, thread) = (waits::line_of(caller), THREAD.with(|thread| *thread));
            let mut log = unpoisoned(self.log.lock());
            log.opened += 1;
            let (number, start) = (log.opened, Instant::now());
            log.open.push(OpenCall {
                number,
                activity,
                transfer,
                caller,
                foreign: ForeignCall::current(),
                thread,
                start,
                counts_as_waiting,
            });
            Span { _timing: Box::new(Timing { meter: self.clone(), number }) }
        })
    }

    /// Counts bytes that go to a rank of the job, or come from it.
    pub fn count_traffic(&self, rank: usize, bytes: usize, is_fetched: bool) {
        if let Some(counts) = self.traffic.get(rank).filter(|_| rank != self.rank) {
            counts[usize::from(is_fetched)].fetch_add(bytes as u64, Relaxed);
        }
    }

    /// Hands over what has been counted since the last time, and the calls that have ended.
    pub(crate) fn report(&self, datagrams: Statistics) {
        let log = &mut *unpoisoned(self.log.lock());
        for (other, counts) in self.traffic.iter().enumerate() {
            let [written, fetched] = counts.each_ref().map(|it| it.swap(0, Relaxed));
            if written | fetched != 0 {
                log.add(self.rank, &Record::Traffic { other, written, fetched });
            }
        }
        let (now, resent) = (Instant::now(), datagrams.retransmitted.max(log.retransmitted));
        let totals = Totals {
            calls: self.calls.each_ref().map(|it| it.swap(0, Relaxed)),
            retransmitted: resent - mem::replace(&mut log.retransmitted, resent),
            waited: mem::take(&mut log.waited),
            elapsed: now - mem::replace(&mut log.reported_at, now),
            events_left_out: mem::take(&mut log.events_left_out),
        };
        log.add(self.rank, &Record::Totals(totals));
        log.send(self.rank);
        if let Some(Sink::Own(collector)) = &mut log.sink {
            collector.flush();
        }
    }

    /// The same, with the calls in progress up to now. It is for a rank that may be about to end.
    pub(crate) fn report_all(&self, datagrams: Statistics) {
        let mut log = unpoisoned(self.log.lock());
        let now = Instant::now();
        for nth in 0..log.open.len() {
            let call = log.open[nth];
            log.open[nth].start = now;
            self.record(&mut log, &call, now);
        }
        drop(log);
        self.report(datagrams);
    }

    /// Reports for the last time.
    pub(crate) fn finish(&self, datagrams: Statistics) {
        if process::id() != self.process {
            return;
        }
        self.report_all(datagrams);
        let sink = unpoisoned(self.log.lock()).sink.take();
        if let Some(Sink::Own(collector)) = sink {
            let _ = io::stderr().write_all(collector.finish().as_bytes());
        }
    }

    fn record(&self, log: &mut Log, call: &OpenCall, end: Instant) {
        let duration = end - call.start;
        if call.counts_as_waiting {
            log.waited += duration;
        }
        if !self.is_tracing || duration < SHORTEST_EVENT {
            return;
        } else if log.events == MOST_EVENTS / self.traffic.len() {
            return log.events_left_out += 1;
        }
        log.events += 1;
        let event = TimedCall {
            name: &call.activity.to_string(),
            thread: call.thread.0,
            start: self.start.1 + (call.start - self.start.0),
            duration,
            transfer: call.transfer,
            site: &waits::site(call.foreign, call.caller),
        };
        log.add(self.rank, &Record::TimedCall(event));
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        let (end, mut log) = (Instant::now(), unpoisoned(self.meter.log.lock()));
        let Some(at) = log.open.iter().rposition(|call| call.number == self.number) else { return };
        let call = log.open.swap_remove(at);
        if call.counts_as_waiting {
            IS_WAITING.set(false);
        }
        self.meter.record(&mut log, &call, end);
    }
}

impl Log {
    fn add(&mut self, rank: usize, record: &Record<'_>) {
        codec::append(&mut self.batch, record);
        if self.batch.len() >= BATCH {
            self.send(rank);
        }
    }

    fn send(&mut self, rank: usize) {
        let batch = mem::take(&mut self.batch);
        match &mut self.sink {
            Some(Sink::Launcher(launcher)) => launcher.relay(batch),
            Some(Sink::Own(collector)) => collector.take(rank, &batch),
            None => {}
        }
    }
}
