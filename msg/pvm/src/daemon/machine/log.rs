//! The daemon's log file.

use std::{fmt, fs::File, io::Write, path::Path};

use farside_os::daemon::open_own_file;

use crate::Tid;

/// The log stops at this size, so that a task which prints for ever does not fill the disk.
const MAX_LOG: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Log {
    /// `None` if it is full, or could not be opened safely.
    file: Option<File>,
    written: usize,
    limit: usize,
}

impl Log {
    pub(super) fn open(path: &Path) -> Self {
        let file = open_own_file(path).filter(|file| file.set_len(0).is_ok());
        let limit = std::env::var("PVMDLOGMAX").ok().and_then(|limit| limit.parse().ok());
        Self { file, written: 0, limit: limit.unwrap_or(MAX_LOG) }
    }

    pub(super) fn note(&mut self, text: fmt::Arguments<'_>) {
        self.write(format!("[pvmd] {text}\n").as_bytes());
    }

    pub(super) fn copy(&mut self, tid: Tid, bytes: &[u8]) {
        for line in bytes.strip_suffix(b"\n").unwrap_or(bytes).split(|byte| *byte == b'\n') {
            self.write(&[format!("[{tid}] ").as_bytes(), line, b"\n"].concat());
        }
    }

    fn write(&mut self, line: &[u8]) {
        let Some(file) = &mut self.file else { return };
        self.written += line.len();
        let is_full = self.written > self.limit;
        let line = if is_full { b"[pvmd] the log is full; raise PVMDLOGMAX\n" } else { line };
        if file.write_all(line).is_err() || is_full {
            self.file = None;
        }
    }
}
