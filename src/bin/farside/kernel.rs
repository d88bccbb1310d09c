//! `farside kernel`: parallel kernels that time themselves and check their own answers.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::ValueEnum;
use farside::Job;
use farside_kernels::{Figure, Report, cg, gups, lu, stencil, transpose};
use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    progress::ProgressBar,
    ranks::say,
};

#[derive(clap::Args)]
pub struct Args {
    /// The kernel to run, on all the ranks that `farside run` starts
    #[arg(ignore_case = true)]
    name: Kernel,
    /// For cg: a Matrix Market file, which may be gzipped, or - for standard input
    file: Option<PathBuf>,
    /// The side of the grid or matrix; for gups, the table's words, rounded down to a power of two
    #[arg(long, value_name = "S")]
    size: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kernel {
    /// A five-point stencil with ghost cells [default size: 5000]
    Stencil,
    /// HPC Challenge's PTRANS [default size: 7000]
    Transpose,
    /// HPC Challenge's RandomAccess [default size: 33554432]
    Gups,
    /// HPL's dense solver [default size: 6000]
    Lu,
    /// Conjugate gradients for A x = 1, with A from FILE
    Cg,
}

pub fn main(args: Args) -> ExitCode {
    let complain = |problem: &str| _ = writeln!(io::stderr(), "farside kernel: {problem}");
    let job = match Job::join() {
        Ok(job) => job,
        Err(error) => {
            complain(&error.to_string());
            return ExitCode::FAILURE;
        }
    };
    match run(&job, &args).and_then(|report| print(&job, &args, &report)) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Job(error) | Error::Kernel(farside_kernels::Error::Job(error)))
            if !matches!(error, farside::Error::Refused { .. }) =>
        {
            complain(&format!("rank {}: {error}", job.rank()));
        }
        Err(error @ Error::Io(_)) => complain(&error.to_string()),
        // Every rank has this error. None exits, which ends the job, until rank 0 has printed it.
        Err(error) => {
            if job.rank() == 0 {
                complain(&error.to_string());
            }
            let _ = job.barrier();
        }
    }
    ExitCode::FAILURE
}

fn run(job: &Job, args: &Args) -> Result<Report> {
    let misuse = |problem: &str| Err(Error::Usage(problem.into()));
    let size = |default| args.size.unwrap_or(default);
    let bar = ProgressBar::new(job);
    let progress = &|phase: &str, done| bar.set(phase, done);
    match (args.name, &args.file) {
        (Kernel::Cg, None) => misuse("cg needs a Matrix Market file: `farside kernel cg FILE`"),
        (Kernel::Cg, _) if args.size.is_some() => misuse("cg has its size from FILE; drop --size"),
        (Kernel::Cg, Some(file)) => Ok(cg::run(job, file, progress)?),
        (_, Some(_)) => misuse("only cg reads a file; give a size as `--size S`"),
        (Kernel::Stencil, None) => Ok(stencil::run(job, size(5000), progress)?),
        (Kernel::Transpose, None) => Ok(transpose::run(job, size(7000), progress)?),
        (Kernel::Gups, None) => Ok(gups::run(job, size(1 << 25), progress)?),
        (Kernel::Lu, None) => Ok(lu::run(job, size(6000), progress)?),
    }
}

fn print(job: &Job, args: &Args, report: &Report) -> Result<()> {
    let &Report { kernel, size, verified, seconds, work, unit, .. } = report;
    let (ranks, rate) = (job.size(), work / seconds / 1e9);
    let details = report.details.iter().map(|&(name, figure)| match figure {
        Figure::Count(count) => (name, Value::from(count)),
        Figure::Real(real) => (name, Value::from(real)),
    });
    if args.json {
        let mut object = json!({
            "kernel": kernel, "ranks": ranks, "size": size, "verified": verified,
            "seconds": seconds, "rate": rate, "unit": unit,
        });
        details.for_each(|(name, value)| object[name] = value);
        say(job, object)?;
    } else {
        let job_size = format!("{ranks} rank{}", if ranks == 1 { "" } else { "s" });
        let verdict = if verified { "verified" } else { "NOT VERIFIED" };
        let result = format!("{rate:.4} {unit} in {seconds:.4} s, {verdict}");
        say(job, format!("{kernel} of size {size} on {job_size}: {result}"))?;
        for (name, value) in details {
            say(job, format!("  {:<16} {value}", name.replace('_', " ")))?;
        }
    }
    if verified { Ok(job.barrier()?) } else { Err(Error::NotVerified(kernel)) }
}
