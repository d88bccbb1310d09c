//! A progress bar, which rank 0 draws if standard error leads to a terminal.

use std::{
    cell::Cell,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use farside::Team;
use farside_dsm::settings;

/// The launcher forwards an unfinished line only after a pause.
const REDRAW: Duration = Duration::from_millis(200);
const CLEAR_LINE: &str = "\r\x1b[2K";
const WIDTH: usize = 40;

/// Dropping it clears the line.
pub struct ProgressBar {
    is_shown: bool,
    start: Instant,
    drawn: Cell<Option<Instant>>,
}

impl ProgressBar {
    pub fn new(team: &Team) -> Self {
        // A rank writes to a pipe, and the launcher says if that leads to a terminal.
        let has_terminal =
            io::stderr().is_terminal() || matches!(settings::TERMINAL.get(), Ok(Some(true)));
        Self {
            is_shown: team.rank() == 0 && has_terminal,
            start: Instant::now(),
            drawn: None.into(),
        }
    }

    /// Shows how much of `phase` is done, from 0 to 1.
    pub fn set(&self, phase: &str, done: f64) {
        if self.is_shown && self.drawn.get().is_none_or(|drawn| drawn.elapsed() >= REDRAW) {
            let bar = "=".repeat(WIDTH.min((done * WIDTH as f64) as usize));
            let (percent, seconds) = ((done * 100.0) as u8, self.start.elapsed().as_secs());
            let line = format!("{CLEAR_LINE}{phase} [{bar:WIDTH$}] {percent:>3}% {seconds}s");
            let _ = io::stderr().write_all(line.as_bytes());
            self.drawn.set(Some(Instant::now()));
        }
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        if self.drawn.get().is_some() {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}
