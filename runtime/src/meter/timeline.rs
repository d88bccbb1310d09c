//! A trace file, in the JSON array form of Chrome's Trace Event Format, which Perfetto opens even
//! if the file is cut short.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    time::Duration,
};

use serde_json::{Value, json};

use super::record::{Event, time_of_day};

#[derive(Debug)]
pub(super) struct Timeline {
    file: BufWriter<File>,
    /// Times count from here, since a reader's floats cannot hold a time of day in nanoseconds.
    origin: Duration,
    /// By rank.
    is_named: Vec<bool>,
    separator: &'static str,
}

impl Timeline {
    pub(super) fn new(file: File, ranks: usize) -> io::Result<Self> {
        let mut file = BufWriter::new(file);
        file.write_all(b"[")?;
        Ok(Self { file, origin: time_of_day(), is_named: vec![false; ranks], separator: "\n" })
    }

    pub(super) fn add(&mut self, rank: usize, event: &Event<'_>) -> io::Result<()> {
        // Perfetto keeps process 0 for the kernel.
        let process = rank + 1;
        if !std::mem::replace(&mut self.is_named[rank], true) {
            let name = json!({"name": format!("rank {rank}")});
            for (kind, args) in [("name", name), ("sort_index", json!({"sort_index": rank}))] {
                let name = format!("process_{kind}");
                self.entry(&json!({"ph": "M", "pid": process, "name": name, "args": args}))?;
            }
        }
        let micros = |duration: Duration| duration.as_nanos() as f64 / 1e3;
        let mut args = event.transfer.map_or(json!({}), |it| json!({"rank": it.0, "bytes": it.1}));
        if !event.site.is_empty() {
            args["at"] = event.site.into();
        }
        self.entry(&json!({
            "ph": "X", "pid": process, "tid": event.thread, "name": event.name, "args": args,
            "ts": micros(event.start.saturating_sub(self.origin)), "dur": micros(event.duration),
        }))
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.file.write_all(b"\n]\n")?;
        self.file.flush()
    }

    fn entry(&mut self, entry: &Value) -> io::Result<()> {
        self.file.write_all(std::mem::replace(&mut self.separator, ",\n").as_bytes())?;
        Ok(serde_json::to_writer(&mut self.file, entry)?)
    }
}
