//! Collecting what spawned tasks print, a line at a time.

use std::{collections::HashMap, fmt};

use super::Task;
use crate::{Buffer, Context, Result, Sink, Tag, Tid, protocol::Request};

/// Each printer has a tag of its own in this context, which is never given out.
const CONTEXT: Context = Context::from_raw(i32::MIN);
/// A longer line is handed over in pieces.
const MAX_LINE: usize = 1 << 16;

/// Something that a spawned task did with its standard output or error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output<'a> {
    /// It started.
    Begin,
    /// It printed a line, which ends with its newline unless it is the last or very long.
    Line(&'a [u8]),
    /// It closed both, usually by ending.
    End,
}

impl Output<'_> {
    /// The line that PVM prints for it: `[label] text`, with `BEGIN` and `EOF` for the two ends.
    pub fn labelled(self, label: &str) -> Vec<u8> {
        let text = match self {
            Self::Begin => b"BEGIN",
            Self::Line(line) => line.strip_suffix(b"\n").unwrap_or(line),
            Self::End => b"EOF",
        };
        [b"[", label.as_bytes(), b"] ", text, b"\n"].concat()
    }
}

type Print = Box<dyn FnMut(Tid, Output<'_>) + Send>;

#[derive(Debug, Default)]
pub(super) struct Collector {
    printers: HashMap<Tag, Printer>,
    issued: Tag,
}

struct Printer {
    print: Print,
    /// The unfinished line of each task whose output has not ended.
    streams: HashMap<Tid, Vec<u8>>,
}

impl Collector {
    #[inline(always)]
    pub(super) fn is_busy(&self) -> bool {
        !self.printers.is_empty()
    }

    /// Prints a message of the daemon's if it is caught output, or gives it back.
    pub(super) fn print(&mut self, mut message: Buffer, current: Option<Sink>) -> Option<Buffer> {
        if message.header().context != CONTEXT {
            return Some(message);
        }
        self.printers.get_mut(&message.header().tag)?.take(&mut message).ok()?;
        self.retire(current);
        None
    }

    /// A task's children are announced before its own end, so a printer with no stream is done.
    fn retire(&mut self, current: Option<Sink>) {
        let current = current.filter(|sink| sink.context == CONTEXT).map(|sink| sink.tag);
        self.printers.retain(|tag, printer| Some(*tag) == current || !printer.streams.is_empty());
    }
}

impl Printer {
    fn take(&mut self, message: &mut Buffer) -> Result<()> {
        let tid = Tid::from_raw(message.unpack_one()?);
        let line = self.streams.entry(tid).or_default();
        match message.unpack_one()? {
            Sink::SPAWNED => {}
            Sink::BEGUN => (self.print)(tid, Output::Begin),
            Sink::ENDED => {
                if !line.is_empty() {
                    (self.print)(tid, Output::Line(line));
                }
                self.streams.remove(&tid);
                (self.print)(tid, Output::End);
            }
            count => {
                let mut bytes = vec![0_u8; message.remaining::<u8>().min(count as usize)];
                message.unpack(&mut bytes)?;
                for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                    line.extend_from_slice(piece);
                    if line.ends_with(b"\n") || line.len() >= MAX_LINE {
                        (self.print)(tid, Output::Line(line));
                        line.clear();
                    }
                }
            }
        }
        Ok(())
    }
}

/// The output of spawned tasks. It goes where their parent's goes, and by default to the daemon's
/// log, `pvml.<uid>` in `PVM_TMP`.
impl Task {
    /// Has `print` take the output of the tasks that this one spawns from now on, and of theirs.
    /// It runs inside this task's receives, and leaving waits until that output has ended.
    pub fn catch_output(
        &mut self,
        print: impl FnMut(Tid, Output<'_>) + Send + 'static,
    ) -> Result<()> {
        self.collector.issued += 1;
        let tag = self.collector.issued;
        self.set_children_output(Some(Sink { tid: self.tid, tag, context: CONTEXT }))?;
        let printer = Printer { print: Box::new(print), streams: HashMap::new() };
        self.collector.printers.insert(tag, printer);
        Ok(())
    }

    /// Where the output of the tasks that this one spawns goes. `None` is the log.
    pub fn children_output(&self) -> Option<Sink> {
        self.children_output
    }

    /// Sends the output of tasks that are spawned from now on elsewhere. What is being caught is
    /// still printed, but leaving no longer waits for it.
    pub fn set_children_output(&mut self, sink: Option<Sink>) -> Result<()> {
        if self.collector.is_busy() {
            self.collect()?;
        }
        self.children_output = sink;
        self.collector.retire(sink);
        Ok(())
    }

    /// Where this task's own output goes, if it was spawned.
    pub fn own_output(&self) -> Option<Sink> {
        self.own_output
    }

    /// Sends this task's output, and that of the tasks it spawns from now on, elsewhere.
    pub fn set_own_output(&mut self, sink: Option<Sink>) -> Result<()> {
        self.daemon.call::<()>(&Request::RedirectOutput(sink))?;
        self.own_output = sink;
        self.set_children_output(sink)
    }

    pub(super) fn await_output(&mut self) -> Result<()> {
        let is_catching = |sink: Sink| (sink.tid, sink.context) == (self.tid, CONTEXT);
        if self.children_output.is_some_and(is_catching) {
            self.set_children_output(None)?;
            while self.collector.is_busy() {
                self.await_more(None)?;
                self.collect()?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Printer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.streams.keys()).finish()
    }
}
