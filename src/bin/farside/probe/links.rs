//! Timing every ordered pair of ranks.

use std::time::{Duration, Instant};

use farside::{Epoch, Job, Messages, Op, Result};
use farside_dsm::settings;

use crate::progress::ProgressBar;

const BULK: usize = 1 << 20;
/// How long each figure is sampled for, at least.
const MIN_DURATION: Duration = Duration::from_millis(2);
const STOP: u64 = u64::MAX;

#[derive(Clone, Debug, Default)]
pub(super) struct Link {
    pub(super) transport: String,
    /// Half the median time of a signal there and back.
    pub(super) latency_ns: f64,
    /// From the median time of a put of 1 MiB and its flush.
    pub(super) bytes_per_second: f64,
}

#[derive(Debug)]
pub(super) struct Links {
    /// By rank, as the launcher names them.
    pub(super) hosts: Vec<String>,
    /// By source and then destination. A rank's link to itself is blank.
    pub(super) links: Vec<Vec<Link>>,
}

impl Links {
    /// Collective. Only rank 0 gets the figures.
    pub(super) fn measure(job: &Job) -> Result<Option<Self>> {
        let (own, size, messages) = (job.rank(), job.size(), Messages::new(job)?);
        let progress = ProgressBar::new(job);
        let (mut figures, data) = (vec![[0.0; 2]; size], vec![1; BULK]);
        job.window::<u8>(BULK)?.lock_all(|epoch| {
            for origin in 0..size {
                if origin == own {
                    for other in (0..size).filter(|&other| other != own) {
                        figures[other] = time(epoch, (own, size), other, &data)?;
                    }
                } else {
                    answer(epoch, (own, size), origin)?;
                }
                job.barrier()?;
                progress.set("probe", (origin + 1) as f64 / size as f64);
            }
            Ok(())
        })?;

        let transport = |other| job.transport_to(other).map(|it| it.to_string());
        let transports = (0..size).map(transport).collect::<Result<Vec<_>>>()?;
        messages.send(0, 0, &figures)?;
        messages.send(0, 0, format!("{} {}", transports.join(" "), host_name()).as_bytes())?;
        let links = (own == 0).then(|| Self::collect(&messages, size)).transpose()?;
        job.barrier().map(|()| links)
    }

    fn collect(messages: &Messages, size: usize) -> Result<Self> {
        let (mut hosts, mut links) = (Vec::new(), Vec::new());
        for rank in 0..size {
            let figures = messages.receive::<[f64; 2]>(rank, 0)?.0;
            let names = String::from_utf8_lossy(&messages.receive::<u8>(rank, 0)?.0).into_owned();
            let mut names = names.splitn(size + 1, ' ').map(String::from);
            let link = |([latency_ns, bytes_per_second], transport): ([f64; 2], _)| Link {
                transport,
                latency_ns,
                bytes_per_second,
            };
            links.push(figures.into_iter().zip(&mut names).map(link).collect());
            hosts.push(names.next().unwrap_or_default());
        }
        Ok(Self { hosts, links })
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (usize, usize, &Link)> {
        self.links.iter().enumerate().flat_map(|(from, links)| {
            let others = links.iter().enumerate().filter(move |&(to, _)| to != from);
            others.map(move |(to, link)| (from, to, link))
        })
    }
}

fn host_name() -> String {
    settings::HOST.get().ok().flatten().unwrap_or_else(farside_os::system::host_name)
}

// Rank r sends pings on signal r, and replies on signal size + r.

fn time(
    epoch: &Epoch<u8>,
    (own, size): (usize, usize),
    other: usize,
    data: &[u8],
) -> Result<[f64; 2]> {
    let mut asked = 0;
    let round_trip = median_ns(21, || {
        asked += 1;
        epoch.signal(other, own, Op::Replace, asked)?;
        epoch.wait_signal(size + other, Some(other), |answer| answer == asked).map(drop)
    })?;
    let bulk = median_ns(3, || epoch.put(other, 0, data).and_then(|()| epoch.flush(other)))?;
    epoch.signal(other, own, Op::Replace, STOP)?;
    Ok([round_trip / 2.0, data.len() as f64 / bulk * 1e9])
}

fn answer(epoch: &Epoch<u8>, (own, size): (usize, usize), origin: usize) -> Result<()> {
    let mut asked = 0;
    loop {
        asked = epoch.wait_signal(origin, Some(origin), |question| question > asked)?;
        if asked == STOP {
            return Ok(());
        }
        epoch.signal(origin, size + own, Op::Replace, asked)?;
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
    pub(super) fn synthetic(hosts: &str, bytes_per_second: impl Fn(char, char) -> f64) -> Self {
        let link =
            |from, to| Link { bytes_per_second: bytes_per_second(from, to), ..Link::default() };
        let links = hosts.chars().map(|from| hosts.chars().map(|to| link(from, to)).collect());
        Self { hosts: hosts.chars().map(String::from).collect(), links: links.collect() }
    }
}
