//! `farside bench`: times the basic operations between two ranks.

mod messages;
mod rows;
mod sweep;
mod timing;

use std::process::ExitCode;

use clap::ValueEnum;
use farside::{Job, Transport};
use serde_json::json;

use self::rows::{Bench, Row};
use crate::{
    error::{Error, Result},
    ranks::{in_a_job, say},
    units::round,
};

#[derive(clap::Args)]
pub struct Args {
    /// How the two ranks reach each other: auto, shm, udp, sci, aperture or fabric
    #[arg(long, value_name = "T")]
    transport: Option<Transport>,
    /// The rows to time [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',', ignore_case = true)]
    rows: Vec<Row>,
    /// Print one JSON object a row
    #[arg(long)]
    json: bool,
    /// Time calls against size, instead of the rows
    #[arg(long, conflicts_with = "rows")]
    sweep: bool,
    #[command(flatten)]
    sweep_options: sweep::Args,
}

pub fn main(args: Args) -> ExitCode {
    in_a_job("bench", args.transport, |job| measure(job, &args))
}

fn measure(job: &Job, args: &Args) -> Result<()> {
    let size = job.size();
    if size != 2 {
        return Err(Error::Usage(format!("the rows are for 2 ranks, not {size}; use -n 2")));
    }
    let transport = job.transport_to(1 - job.rank())?;
    if let Some(wanted) = args.transport.filter(|&it| it != Transport::Auto && it != transport) {
        let problem =
            format!("this job uses {transport}; give --transport {wanted} to the launcher");
        return Err(Error::Usage(problem));
    }
    if args.sweep {
        return sweep::sweep(job, transport, &args.sweep_options, args.json);
    }
    let mut bench = Bench::new(job, transport)?;
    for &row in if args.rows.is_empty() { Row::value_variants() } else { &args.rows } {
        let (name, ns) = (format!("{row:?}"), bench.time(row)?);
        let line = match args.json {
            true => json!({"name": name, "ns": round(ns)}).to_string(),
            false => format!("{name:<16} {ns:>12.1} ns  over {transport}"),
        };
        say(job, line)?;
    }
    Ok(())
}
