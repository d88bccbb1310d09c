//! Turning the ranks' records into a table, a traffic matrix and a trace.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use farside_dsm::settings;

use super::{
    Activity,
    record::{Record, Totals},
    timeline::Timeline,
};
use crate::{Result, control::codec, error::failure};

/// What the user wants to see of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wishes {
    /// Print a table when the job ends.
    pub statistics: bool,
    /// Save the bytes between each pair of ranks here.
    pub traffic: Option<PathBuf>,
    /// Save a timeline here.
    pub trace: Option<PathBuf>,
}

impl Wishes {
    /// Those of this process's environment.
    pub fn from_env() -> Result<Self> {
        let statistics = settings::STATS.get()?.unwrap_or_default();
        Ok(Self { statistics, traffic: settings::TRAFFIC.get()?, trace: settings::TRACE.get()? })
    }

    /// With no launcher to collect from all, each rank has files of its own.
    pub(super) fn of_one_rank(mut self, rank: usize, size: usize) -> Self {
        for path in self.traffic.iter_mut().chain(&mut self.trace).filter(|_| size > 1) {
            path.as_mut_os_string().push(format!(".{rank}"));
        }
        self
    }
}

/// Takes the records of a job's ranks.
#[derive(Debug)]
pub struct Collector {
    wishes: Wishes,
    size: usize,
    /// The totals, the bytes written and the bytes fetched, of each rank that has sent any.
    ranks: HashMap<usize, (Option<Totals>, u64, u64)>,
    /// By source and destination.
    traffic: HashMap<(usize, usize), u64>,
    traffic_file: Option<File>,
    /// After a failure to write, the rest is dropped.
    timeline: Option<io::Result<Timeline>>,
}

impl Collector {
    /// Makes the files now, so that a bad path does not cost a whole run.
    pub fn new(wishes: Wishes, size: usize) -> Result<Self> {
        let create = |path: &Path| {
            File::create(path)
                .map_err(|cause| failure(&format!("create {}", path.display()), cause))
        };
        let traffic_file = wishes.traffic.as_deref().map(create).transpose()?;
        let trace_file = wishes.trace.as_deref().map(create).transpose()?;
        let timeline = trace_file.map(|file| Timeline::new(file, size));
        let (ranks, traffic) = Default::default();
        Ok(Self { wishes, size, ranks, traffic, traffic_file, timeline })
    }

    /// Takes a batch from `rank`, which is below the job's size. It drops what it cannot read.
    pub fn take(&mut self, rank: usize, mut batch: &[u8]) {
        while let Some(record) = codec::split_off(&mut batch) {
            let own = self.ranks.entry(rank).or_default();
            match record {
                Record::TimedCall(event) => {
                    if let Some(Ok(timeline)) = &mut self.timeline
                        && let Err(error) = timeline.add(rank, &event)
                    {
                        self.timeline = Some(Err(error));
                    }
                }
                Record::Traffic { other, written, fetched } => {
                    (own.1, own.2) = (own.1.saturating_add(written), own.2.saturating_add(fetched));
                    for (pair, bytes) in [((rank, other), written), ((other, rank), fetched)] {
                        let total = self.traffic.entry(pair).or_default();
                        *total = total.saturating_add(bytes);
                    }
                }
                Record::Totals(totals) => own.0.get_or_insert_default().add(&totals),
            }
        }
    }

    /// Writes out the trace so far, for a process that may be killed.
    pub(super) fn flush(&mut self) {
        if let Some(Err(error)) = self.timeline.iter_mut().flatten().map(Timeline::flush).next() {
            self.timeline = Some(Err(error));
        }
    }

    /// Completes the files, and returns the lines to print.
    pub fn finish(mut self) -> String {
        let mut report = if self.wishes.statistics { self.table() } else { String::new() };
        let traffic = self.traffic_file.take().map(|file| self.write_traffic(file));
        let trace = self.timeline.take().map(|timeline| timeline?.finish());
        for (outcome, path) in [(traffic, &self.wishes.traffic), (trace, &self.wishes.trace)] {
            if let (Some(Err(error)), Some(path)) = (outcome, path) {
                report += &format!("farside: could not write {}: {error}\n", path.display());
            }
        }
        let totals = self.ranks.values().filter_map(|(totals, ..)| *totals);
        let left_out = totals.map(|it| it.events_left_out).fold(0, usize::saturating_add);
        if left_out > 0 {
            report += &format!(
                "farside: the trace is full, and lacks the last {left_out} events; trace a \
                 shorter run\n"
            );
        }
        report
    }

    fn table(&self) -> String {
        let tail = ["bytes out", "bytes in", "resent", "waiting", "of"];
        let head = ["rank"].iter().chain(&Activity::COLUMNS).chain(&tail);
        let mut rows = vec![head.map(|&it| it.to_owned()).collect::<Vec<_>>()];
        for rank in 0..self.size {
            let Some(&(Some(totals), written, fetched)) = self.ranks.get(&rank) else { continue };
            let Totals { calls, retransmitted, waited, elapsed, .. } = totals;
            let counts = [rank as u64].into_iter().chain(calls);
            let counts = counts.chain([written, fetched, retransmitted]).map(|it| it.to_string());
            let times = [waited, elapsed].map(|it| format!("{:.3} s", it.as_secs_f64()));
            rows.push(counts.chain(times).collect());
        }
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$}"));
            cells.collect::<Vec<_>>().join("  ") + "\n"
        };
        rows.iter().map(line).collect()
    }

    /// A line for each source, with a field for each destination.
    fn write_traffic(&self, file: File) -> io::Result<()> {
        let mut file = BufWriter::new(file);
        for from in 0..self.size {
            for to in 0..self.size {
                let end = if to + 1 == self.size { '\n' } else { ',' };
                write!(file, "{}{end}", self.traffic.get(&(from, to)).unwrap_or(&0))?;
            }
        }
        file.flush()
    }
}
