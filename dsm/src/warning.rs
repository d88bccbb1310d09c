//! Warnings that a user must see, whether or not the program collects logs.

use std::{
    fmt,
    io::{self, Write},
};

use tracing::Level;

/// Gives `text` to the program's subscriber if that wants it, and else to standard error.
#[cold]
pub fn warn(text: fmt::Arguments<'_>) {
    if tracing::enabled!(Level::WARN) {
        tracing::warn!("{text}");
    } else {
        // In one write, so that it does not mix with other ranks' output.
        let _ = io::stderr().write_all(format!("farside: warning: {text}\n").as_bytes());
    }
}
