//! The console: `pvm [-dMASK] [-nNAME] [HOSTFILE]`.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    let arguments: Vec<_> =
        env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    farside_pvm::console(&arguments)
}
