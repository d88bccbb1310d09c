//! Commands that run as the ranks of a job, and start those themselves if nothing else has.

use std::{
    env,
    fs::File,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use farside::{Job, Launch, Transport};
use farside_runtime::join::is_in_a_job;

use crate::error::{Error, Result};

/// Runs `body` in the job that this process belongs to, or else in a new one of two ranks.
pub fn in_a_job(
    command: &str,
    transport: Option<Transport>,
    body: impl FnOnce(&Job) -> Result<()>,
) -> ExitCode {
    let outcome = match is_in_a_job() {
        true => {
            Job::join().map_err(Error::Job).and_then(|job| body(&job)).map(|()| ExitCode::SUCCESS)
        }
        false => start_two(transport),
    };
    outcome.unwrap_or_else(|error| {
        // The rank that failed first has printed the cause.
        if !matches!(error, Error::Job(farside::Error::PeerLost { .. })) {
            let _ = writeln!(io::stderr(), "farside {command}: {error}");
        }
        ExitCode::FAILURE
    })
}

fn start_two(transport: Option<Transport>) -> Result<ExitCode> {
    let launch = transport.into_iter().fold(Launch::new(2).bind(true), Launch::transport);
    Ok(launch.run_as_main(env::current_exe()?, env::args_os().skip(1)))
}

/// A file that rank 0 writes at the end. It is opened first, so that a bad path fails early, and
/// truncated last, so that a failed run keeps the earlier contents.
pub struct Output<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> Output<'a> {
    pub fn open(job: &Job, path: Option<&'a Path>) -> Result<Option<Self>> {
        let open = |path| match File::options().append(true).create(true).open(path) {
            Ok(file) => Ok(Self { path, file }),
            Err(cause) => Err(Error::Write { path: path.into(), cause }),
        };
        path.filter(|_| job.rank() == 0).map(open).transpose()
    }

    pub fn write(mut self, text: &str) -> Result<()> {
        // A pipe or a terminal has no length to set.
        let _ = self.file.set_len(0);
        self.file
            .write_all(text.as_bytes())
            .map_err(|cause| Error::Write { path: self.path.into(), cause })
    }
}

/// Prints a line on rank 0.
pub fn say(job: &Job, line: impl std::fmt::Display) -> Result<()> {
    if job.rank() == 0 { Ok(writeln!(io::stdout(), "{line}")?) } else { Ok(()) }
}
