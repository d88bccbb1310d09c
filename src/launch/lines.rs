//! Merges the ranks' byte streams so that no two share a line.
//!
//! Bytes are never changed or lost. But for tags, a newline is added only where one rank's unfinished line would
//! run into another's text, so the output of a single rank passes through exactly.

use std::mem;

/// A re-executed rank writes this when it reaches the launch call. What came before is hidden.
pub(super) const ARRIVED: &[u8] = b"\0farside: arrived\0";

/// How much hidden text is kept, to explain a rank that never arrives.
const HIDDEN_TAIL: usize = 2048;

pub(super) struct Lines {
    streams: Vec<RankOutput>,
    /// An unfinished line of this length is passed on anyway.
    limit: usize,
    /// The rank whose line the output has stopped in the middle of.
    unfinished: Option<usize>,
    is_tagged: bool,
    ready: Vec<u8>,
}

struct RankOutput {
    held: Vec<u8>,
    hidden: bool,
}

impl Lines {
    pub fn new(ranks: usize, hidden: bool, is_tagged: bool) -> Self {
        Self {
            streams: (0..ranks).map(|_| RankOutput { held: Vec::new(), hidden }).collect(),
            limit: ((64 << 20) / ranks.max(1)).clamp(64 << 10, 1 << 20),
            unfinished: None,
            is_tagged,
            ready: Vec::new(),
        }
    }

    pub fn push(&mut self, rank: usize, bytes: &[u8]) {
        let stream = &mut self.streams[rank];
        if stream.hidden {
            stream.held.extend_from_slice(bytes);
            if let Some(at) = stream.held.windows(ARRIVED.len()).position(|text| text == ARRIVED) {
                stream.hidden = false;
                let seen = mem::take(&mut stream.held);
                self.push(rank, &seen[at + ARRIVED.len()..]);
            } else {
                stream.held.drain(..stream.held.len().saturating_sub(HIDDEN_TAIL));
            }
            return;
        }
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        if whole > 0 {
            stream.held.extend_from_slice(&bytes[..whole]);
            self.release(rank);
        }
        let held = &mut self.streams[rank].held;
        held.extend_from_slice(&bytes[whole..]);
        if held.len() > self.limit {
            self.release(rank);
        }
    }

    /// Passes on what `rank` has written, whether or not the line is finished.
    pub fn release(&mut self, rank: usize) {
        let stream = &mut self.streams[rank];
        if stream.hidden || stream.held.is_empty() {
            return;
        }
        if self.unfinished.is_some_and(|other| other != rank) {
            self.ready.push(b'\n');
        }
        let (held, goes_on) = (mem::take(&mut stream.held), self.unfinished == Some(rank));
        self.unfinished = (!held.ends_with(b"\n")).then_some(rank);
        if !self.is_tagged {
            return self.ready.extend(held);
        }
        let tag = format!("[{rank}] ");
        for (nth, line) in held.split_inclusive(|&byte| byte == b'\n').enumerate() {
            self.ready.extend_from_slice(if nth == 0 && goes_on { b"" } else { tag.as_bytes() });
            self.ready.extend_from_slice(line);
        }
    }

    /// Whether `rank` has an unfinished line that [`release`](Self::release) would pass on.
    pub fn holds(&self, rank: usize) -> bool {
        !self.streams[rank].hidden && !self.streams[rank].held.is_empty()
    }

    /// Adds whole lines of the launcher's own.
    pub fn say(&mut self, lines: &str) {
        self.ready.extend(self.unfinished.take().map(|_| b'\n'));
        self.ready.extend_from_slice(lines.as_bytes());
    }

    pub fn take_ready(&mut self) -> Vec<u8> {
        mem::take(&mut self.ready)
    }

    /// For each rank that never arrived, the last that it wrote.
    pub fn into_hidden(self) -> Vec<Option<Vec<u8>>> {
        self.streams.into_iter().map(|stream| stream.hidden.then_some(stream.held)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_never_share_a_line() {
        let mut lines = Lines::new(2, false, false);
        for (rank, bytes) in [(0, "a"), (1, "b\nc"), (0, "a\nd")] {
            lines.push(rank, bytes.as_bytes());
        }
        (0..2).for_each(|rank| lines.release(rank));
        assert_eq!(lines.take_ready(), b"b\naa\nd\nc");
    }

    #[test]
    fn each_line_gets_one_tag() {
        let mut lines = Lines::new(2, false, true);
        for (rank, bytes) in [(0, "a"), (0, "b\n\nc"), (1, "d\n"), (0, "e\n")] {
            lines.push(rank, bytes.as_bytes());
            lines.release(rank);
        }
        assert_eq!(lines.take_ready(), b"[0] ab\n[0] \n[0] c\n[1] d\n[0] e\n");
    }

    #[test]
    fn the_mark_of_arrival_may_come_in_pieces() {
        let text = [&[b'x'; 3 * HIDDEN_TAIL][..], ARRIVED, b"shown\n"].concat();
        for piece in [1, 7, text.len()] {
            let mut lines = Lines::new(1, true, false);
            text.chunks(piece).for_each(|bytes| lines.push(0, bytes));
            assert_eq!(lines.take_ready(), b"shown\n");
        }
    }
}
