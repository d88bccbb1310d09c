//! Reads commands on a thread of its own, so that the output of jobs shows while it waits.

use std::{
    io::{self, BufRead, IsTerminal, Write},
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

use rustyline::{DefaultEditor, ExternalPrinter, error::ReadlineError};

use crate::unpoisoned;

const PROMPT: &str = "pvm> ";

/// Standard output, and the editor's way to print above a line that is being typed.
#[derive(Clone, Default)]
pub(super) struct Screen(Arc<Mutex<Option<Box<dyn ExternalPrinter + Send>>>>);

impl Screen {
    /// For when no line is being typed. A reader that has gone away is no reason to stop.
    pub(super) fn write(&self, text: &[u8]) {
        let mut out = io::stdout().lock();
        let _ = out.write_all(text).and_then(|()| out.flush());
    }

    /// For any time.
    pub(super) fn print_above_prompt(&self, text: &[u8]) {
        match &mut *unpoisoned(self.0.lock()) {
            Some(printer) => drop(printer.print(String::from_utf8_lossy(text).into_owned())),
            None => self.write(text),
        }
    }
}

/// There is no more input.
#[derive(Debug)]
pub(super) struct Ended;

/// A line is read only when asked for, so the terminal is as it was whenever the console ends.
pub(super) struct Input {
    orders: Sender<()>,
    lines: Receiver<String>,
    asked: bool,
}

type ReadLine = Box<dyn FnMut() -> Option<String> + Send>;

impl Input {
    pub(super) fn open(screen: &Screen) -> io::Result<Self> {
        let is_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let mut read = if is_terminal { editor(screen)? } else { pipe(screen.clone()) };
        let ((orders, inbox), (outbox, lines)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new().name("farside-input".into()).spawn(move || {
            inbox.iter().map_while(|()| read()).try_for_each(|line| outbox.send(line))
        })?;
        Ok(Self { orders, lines, asked: false })
    }

    /// `None` if no line came within `limit`.
    pub(super) fn next(&mut self, limit: Duration) -> Result<Option<String>, Ended> {
        if !self.asked {
            self.orders.send(()).map_err(|_| Ended)?;
        }
        let line = self.lines.recv_timeout(limit);
        self.asked = line.is_err();
        if line == Err(RecvTimeoutError::Disconnected) { Err(Ended) } else { Ok(line.ok()) }
    }
}

fn editor(screen: &Screen) -> io::Result<ReadLine> {
    let mut editor = DefaultEditor::new().map_err(io::Error::other)?;
    if let Ok(printer) = editor.create_external_printer() {
        *unpoisoned(screen.0.lock()) = Some(Box::new(printer));
    }
    Ok(Box::new(move || match editor.readline(PROMPT) {
        Ok(line) => {
            let _ = editor.add_history_entry(&line);
            Some(line)
        }
        Err(ReadlineError::Interrupted) => Some(String::new()),
        Err(_) => None,
    }))
}

/// Each line is echoed after the prompt, so that the output reads like a dialogue.
fn pipe(screen: Screen) -> ReadLine {
    Box::new(move || {
        let mut line = Vec::new();
        io::stdin().lock().read_until(b'\n', &mut line).ok().filter(|&len| len > 0)?;
        let line = String::from_utf8_lossy(&line).trim_end().to_owned();
        screen.write(format!("{PROMPT}{line}\n").as_bytes());
        Some(line)
    })
}
