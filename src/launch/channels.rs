//! The control channels to the ranks on this host. They carry bytes, and leave their meaning to the
//! hub. A rank that does not read delays only itself.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{io, iter, mem};

use farside_os::fd;
use farside_runtime::control::{Connection, Welcome};

use super::source::{Poller, Source};

/// The ends that the ranks' parent holds.
pub(super) struct Channels {
    poller: Poller,
    /// By rank.
    ends: Vec<Option<Connection>>,
    is_paused: bool,
}

impl Channels {
    /// For some of the ranks of a job of `size`.
    pub fn new(size: usize, poller: &Poller) -> Self {
        Self { poller: poller.clone(), ends: (0..size).map(|_| None).collect(), is_paused: false }
    }

    /// Opens a rank's channel and returns the end for it to inherit.
    pub fn open(&mut self, welcome: Welcome) -> io::Result<OwnedFd> {
        let (rank, (ours, theirs)) = (welcome.rank, UnixStream::pair()?);
        let end = Connection::new(ours.into(), None, &self.poller, Source::Channel(rank))?;
        self.ends[rank].insert(end).send_bytes(welcome.into_greeting().into());
        Ok(theirs.into())
    }

    /// For a [`Source::Channel`]: what the rank has said. No bytes mean that it has closed its end.
    pub fn serve(&mut self, rank: usize) -> Option<Vec<u8>> {
        let end = self.ends[rank].as_mut()?;
        if end.serve() {
            return Some(mem::take(end.received()));
        }
        self.ends[rank].take_if(|end| end.is_closed()).map(|_| Vec::new())
    }

    /// Stops or resumes reading from all ranks.
    pub fn pause(&mut self, is_paused: bool) {
        if mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.ends.iter_mut().flatten().for_each(|end| end.pause(is_paused));
        }
    }

    /// Takes the last words of a rank whose process has ended, and stops serving it.
    ///
    /// Dropping the descriptor closes the channel, which kills a subprocess that joined as the rank.
    pub fn ended(&mut self, rank: usize) -> (Vec<u8>, Option<OwnedFd>) {
        let kept = self.ends[rank].as_mut().and_then(|end| {
            end.pause(false);
            // From here on nothing more can come, even if a subprocess still holds the other end.
            fd::stop_receiving(end.ends()[0]);
            end.ends()[0].try_clone_to_owned().ok()
        });
        let last_words = iter::from_fn(|| self.serve(rank)).flatten().collect();
        self.close(rank);
        (last_words, kept)
    }

    /// Stops serving a rank, which kills it if it listens.
    pub fn close(&mut self, rank: usize) {
        self.ends.get_mut(rank).and_then(Option::take);
    }

    /// Queues bytes for a rank, if its channel is open.
    pub fn send(&mut self, rank: usize, frames: Arc<[u8]>) {
        if let Some(Some(end)) = self.ends.get_mut(rank) {
            end.send_bytes(frames);
        }
    }

    /// How many bytes wait for a rank to read them.
    pub fn backlog(&self, rank: usize) -> usize {
        self.ends[rank].as_ref().map_or(0, Connection::backlog)
    }
}
