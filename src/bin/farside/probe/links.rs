//! Timing every ordered pair of ranks.

use std::time::{Duration, Instant};

use farside::{Epoch, Job, Messages, Op, Result};
use farside_dsm::settings;
use farside_os::system;
use serde::{Deserialize, Serialize};

use crate::{error::Error, progress::ProgressBar};

const BULK: usize = 1 << 20;
/// How long each figure is sampled for, at least.
const MIN_DURATION: Duration = Duration::from_millis(2);
const STOP: u64 = u64::MAX;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Link {
    pub transport: String,
    /// Half the median time of a signal there and back.
    pub latency_ns: f64,
    /// From the median time of a put of 1 MiB and its flush.
    pub bytes_per_second: f64,
}

#[derive(Debug)]
pub struct Links {
    /// By rank, as the launcher names them.
    pub hosts: Vec<String>,
    /// By source and then destination. A rank's link to itself is blank.
    pub links: Vec<Vec<Link>>,
}

impl Links {
    /// Collective. Only rank 0 gets the figures.
    pub fn measure(job: &Job) -> Result<Option<Self>, Error> {
        let (own, size, messages) = (job.rank(), job.size(), Messages::new(job)?);
        let progress = ProgressBar::new(job);
        let (mut row, data) = (vec![Link::default(); size], vec![1; BULK]);
        job.window::<u8>(BULK)?.lock_all(|epoch| {
            for origin in 0..size {
                if origin == own {
                    for other in (0..size).filter(|&other| other != own) {
                        row[other] = time(job, epoch, other, &data)?;
                    }
                } else {
                    answer(job, epoch, origin)?;
                }
                job.barrier()?;
                progress.set("probe", (origin + 1) as f64 / size as f64);
            }
            Ok(())
        })?;

        let host = settings::HOST.get().ok().flatten().unwrap_or_else(system::host_name);
        messages.send(0, 0, &serde_json::to_vec(&(host, row))?)?;
        let receive = |rank| Ok(serde_json::from_slice(&messages.receive(rank, 0)?.0)?);
        let rows = (own == 0).then(|| (0..size).map(receive).collect::<Result<_, Error>>());
        let links =
            rows.transpose()?.map(|rows: Vec<(String, Vec<Link>)>| rows.into_iter().unzip());
        job.barrier()?;
        Ok(links.map(|(hosts, links)| Self { hosts, links }))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize, &Link)> {
        self.links.iter().enumerate().flat_map(|(from, links)| {
            let others = links.iter().enumerate().filter(move |&(to, _)| to != from);
            others.map(move |(to, link)| (from, to, link))
        })
    }
}

// Rank r sends pings on signal r, and replies on signal size + r.

fn time(job: &Job, epoch: &Epoch<u8>, other: usize, data: &[u8]) -> Result<Link> {
    let (own, size, mut asked) = (job.rank(), job.size(), 0);
    let round_trip = median_ns(21, || {
        asked += 1;
        epoch.signal(other, own, Op::Replace, asked)?;
        epoch.wait_signal(size + other, Some(other), |answer| answer == asked).map(drop)
    })?;
    let bulk = median_ns(3, || epoch.put(other, 0, data).and_then(|()| epoch.flush(other)))?;
    epoch.signal(other, own, Op::Replace, STOP)?;
    let (latency_ns, bytes_per_second) = (round_trip / 2.0, data.len() as f64 / bulk * 1e9);
    Ok(Link { transport: job.transport_to(other)?.to_string(), latency_ns, bytes_per_second })
}

fn answer(job: &Job, epoch: &Epoch<u8>, origin: usize) -> Result<()> {
    let mut asked = 0;
    loop {
        asked = epoch.wait_signal(origin, Some(origin), |question| question > asked)?;
        if asked == STOP {
            return Ok(());
        }
        epoch.signal(origin, job.size() + job.rank(), Op::Replace, asked)?;
    }
}

/// After one run to warm up.
fn median_ns(least: usize, mut operation: impl FnMut() -> Result<()>) -> Result<f64> {
    operation()?;
    let mut readings = vec![Instant::now()];
    while readings.len() <= least || readings[readings.len() - 1] - readings[0] < MIN_DURATION {
        operation()?;
        readings.push(Instant::now());
    }
    let mut times: Vec<_> = readings.windows(2).map(|pair| pair[1] - pair[0]).collect();
    times.sort_unstable();
    Ok(times[times.len() / 2].as_nanos().max(1) as f64)
}

#[cfg(test)]
impl Links {
    /// Ranks on the named hosts, with a bandwidth for each pair of names.
    pub fn synthetic(hosts: &str, bytes_per_second: impl Fn(char, char) -> f64) -> Self {
        let link =
            |from, to| Link { bytes_per_second: bytes_per_second(from, to), ..Link::default() };
        let links = hosts.chars().map(|from| hosts.chars().map(|to| link(from, to)).collect());
        Self { hosts: hosts.chars().map(String::from).collect(), links: links.collect() }
    }
}
