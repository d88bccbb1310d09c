//! The daemon, in the foreground: `pvmd [-dMASK] [-nNAME] [HOSTFILE]`.

use std::{env, process::ExitCode};

use farside_pvm::{Daemon, Result, Settings};

fn serve() -> Result<()> {
    let arguments: Vec<_> =
        env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    let daemon = Daemon::bind(Settings::from_arguments(&arguments)?)?;
    println!("{}", daemon.address());
    daemon.run()
}

fn main() -> ExitCode {
    serve().map_or_else(
        |error| {
            eprintln!("pvmd: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
