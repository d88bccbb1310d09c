//! `farside probe`: the latency and bandwidth of each pair of ranks, and a placement for a program.

mod groups;
mod heat_map;
mod links;
mod placement;
mod traffic;

use std::{path::PathBuf, process::ExitCode};

use farside::Job;
use serde_json::json;

use self::{links::Links, placement::Proposal, traffic::Traffic};
use crate::{
    error::{Error, Result},
    ranks::{Output, in_a_job, say},
    units,
};

/// Pairs are timed one at a time, so that they do not disturb each other.
const MAX_RANKS: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Draw heat maps in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Propose a placement for this matrix, as `farside run --traffic` saves it
    #[arg(long, value_name = "FILE")]
    traffic: Option<PathBuf>,
    /// Save that placement as a hostfile for `farside run`
    #[arg(long, value_name = "FILE", requires = "traffic")]
    placement: Option<PathBuf>,
}

pub fn main(args: Args) -> ExitCode {
    in_a_job("probe", None, |job| probe(job, &args))
}

fn probe(job: &Job, args: &Args) -> Result<()> {
    if job.rank() == 0 && !(2..=MAX_RANKS).contains(&job.size()) {
        let size = job.size();
        return Err(Error::Usage(format!("it takes 2 to {MAX_RANKS} ranks, not {size}")));
    }
    let traffic = args.traffic.as_deref().filter(|_| job.rank() == 0);
    let traffic = traffic.map(|path| Traffic::read(path, job.size())).transpose()?;
    let plot = Output::open(job, args.plot.as_deref())?;
    let hostfile = Output::open(job, args.placement.as_deref())?;
    let Some(links) = Links::measure(job)? else { return Ok(()) };

    let levels = groups::levels(&links);
    let proposal = traffic.map(|traffic| Proposal::new(&links, &traffic));
    let report = if args.json { as_json } else { as_text };
    say(job, report(&links, &levels, proposal.as_ref()))?;
    if let Some(plot) = plot {
        plot.write(&heat_map::draw(&links)?)?;
    }
    hostfile.zip(proposal).map_or(Ok(()), |(file, it)| file.write(&(it.hosts.join("\n") + "\n")))
}

fn as_json(links: &Links, levels: &[groups::Level], proposal: Option<&Proposal>) -> String {
    let pairs = links.pairs().map(|(from, to, link)| {
        json!({
            "from": from, "to": to, "transport": link.transport,
            "latency_ns": link.latency_ns.round(), "bytes_per_second": link.bytes_per_second.round(),
        })
    });
    let placement = proposal
        .map(|it| json!({"hosts": it.hosts, "seconds_now": it.seconds_now, "seconds": it.seconds}));
    let pairs: Vec<_> = pairs.collect();
    json!({"hosts": links.hosts, "pairs": pairs, "groups": levels, "placement": placement})
        .to_string()
}

fn as_text(links: &Links, levels: &[groups::Level], proposal: Option<&Proposal>) -> String {
    let width = links.hosts.iter().map(|host| host.chars().count()).max().unwrap_or(0) + 4;
    let row = |[from, to, transport, latency, bandwidth]: [&str; 5]| {
        format!("{from:<width$}  {to:<width$}  {transport:<9} {latency:>9} {bandwidth:>11}")
    };
    let mut lines = vec![row(["from", "to", "transport", "latency", "bandwidth"])];
    lines.extend(links.pairs().map(|(from, to, link)| {
        let [from, to] = [from, to].map(|rank| format!("{rank:<3} {}", links.hosts[rank]));
        let (latency, bandwidth) =
            (units::time(link.latency_ns), units::rate(link.bytes_per_second));
        row([&from, &to, &link.transport, &latency, &bandwidth])
    }));
    lines.push(String::new());
    if levels.is_empty() {
        lines.push("No group of ranks is much nearer together than to the rest.".into());
    }
    lines.extend(levels.iter().enumerate().map(|(nth, level)| {
        let groups: Vec<_> = level.iter().map(|group| format!("{group:?}")).collect();
        format!("{}: {}", ["Near ranks", "Wider groups"][nth.min(1)], groups.join(" "))
    }));
    lines.extend(proposal.map(|Proposal { hosts, seconds_now, seconds }| {
        let [now, then] = [seconds_now, seconds].map(|it| units::time(it * 1e9));
        match *hosts == links.hosts {
            true => format!("The traffic takes {now} in all, and no placement is much better."),
            false => {
                let hosts = hosts.join(" ");
                format!("The traffic takes {now} in all, but {then} with the ranks on: {hosts}")
            }
        }
    }));
    lines.join("\n")
}
