//! The standard's environment variables.

use std::{
    env, fmt,
    io::{self, Write},
    sync::LazyLock,
};

use crate::{
    call::{Result, argument},
    library::Library,
};

const HELP: &str = "\
SHMEM_VERSION         If set, print the library's version at start-up.
SHMEM_INFO            If set, print this text at start-up.
SHMEM_SYMMETRIC_SIZE  A number of bytes, with K, M, G or T after it. The heap grows past it.
SHMEM_DEBUG           If set, say where each PE's variables lie, and why a block or a team is refused.
Each may begin with SMA_ instead. farside's own settings begin with FARSIDE_.
";

/// The name under which it is set, and its value. The deprecated name counts only if it is alone.
fn variable(suffix: &str) -> Option<(String, String)> {
    ["SHMEM_", "SMA_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{suffix}");
        env::var_os(&name).map(|value| (name, value.to_string_lossy().into_owned()))
    })
}

/// The heap needs no size, but the standard has a bad one refused.
pub(crate) fn check() -> Result<()> {
    match variable("SYMMETRIC_SIZE") {
        Some((name, value)) if !is_size(value.trim()) => Err(argument(format!(
            "{name} is {value:?}; give a number of bytes, such as 512M or 1.5G"
        ))),
        _ => Ok(()),
    }
}

/// What follows the multiplier is ignored. A blank value is as none.
fn is_size(text: &str) -> bool {
    let number = text.split(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']).next().unwrap_or(text);
    text.is_empty() || number.trim_end().parse().is_ok_and(|it: f64| it.is_finite() && it >= 0.0)
}

/// Prints what the variables ask for.
pub(crate) fn greet(library: &Library) {
    let wants_help = variable("INFO").is_some();
    if library.me == 0 && (wants_help || variable("VERSION").is_some()) {
        let (version, help) = (env!("CARGO_PKG_VERSION"), if wants_help { HELP } else { "" });
        let _ = write!(io::stdout(), "farside {version}, OpenSHMEM 1.5\n{help}");
    }
    let (size, variables) = (library.size, &library.variables.writable);
    debug(library, format_args!("one of {size}, with its variables at {variables:x?}"));
}

pub(crate) fn debug(library: &Library, message: fmt::Arguments<'_>) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| variable("DEBUG").is_some());
    if *IS_ON {
        say(format_args!("PE {}: {message}", library.me));
    }
}

/// In one write, so that it does not mix with other PEs' output.
pub(crate) fn say(message: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("farside: {message}\n").as_bytes());
}
