//! A trace file, in the JSON array form of Chrome's Trace Event Format, which Perfetto opens even
//! if the file is cut short.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    time::Duration,
};

use serde::Serialize;

use super::record::{TimedCall, time_of_day};

/// One object of the array, with the format's own names.
#[derive(Serialize)]
struct Entry<'a, A> {
    ph: &'a str,
    pid: usize,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ts: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    args: A,
}

#[derive(Serialize)]
struct ProcessArgs {
    name: String,
    sort_index: usize,
}

#[derive(Serialize)]
struct CallArgs<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<usize>,
    #[serde(skip_serializing_if = "str::is_empty")]
    at: &'a str,
}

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

    pub(super) fn add(&mut self, rank: usize, event: &TimedCall<'_>) -> io::Result<()> {
        // Perfetto keeps process 0 for the kernel.
        let pid = rank + 1;
        if !std::mem::replace(&mut self.is_named[rank], true) {
            let args = &ProcessArgs { name: format!("rank {rank}"), sort_index: rank };
            for name in ["process_name", "process_sort_index"] {
                self.entry(&Entry { ph: "M", pid, name, tid: None, ts: None, dur: None, args }, 0)?;
            }
        }
        let TimedCall { name, thread, start, duration, transfer, site } = *event;
        let [ts, dur] = [start.saturating_sub(self.origin), duration]
            .map(|it| Some(it.as_nanos() as f64 / 1e3));
        let args =
            CallArgs { rank: transfer.map(|it| it.0), bytes: transfer.map(|it| it.1), at: site };
        let entry = Entry { ph: "X", pid, name, tid: Some(thread), ts, dur, args };
        self.entry(&entry, name.len() + site.len())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.file.write_all(b"\n]\n")?;
        self.file.flush()
    }

    /// `text` counts the bytes of its strings, each of which may take six.
    fn entry(&mut self, entry: &impl Serialize, text: usize) -> io::Result<()> {
        let mut json = vec![0; 256 + 6 * text];
        let len = serde_json_core::to_slice(entry, &mut json).map_err(io::Error::other)?;
        self.file.write_all(std::mem::replace(&mut self.separator, ",\n").as_bytes())?;
        self.file.write_all(&json[..len])
    }
}
