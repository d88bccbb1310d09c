//! Learning at once that a peer on this host is gone, and how.
//!
//! A lifeline is one end of a socket pair whose other end only the peer holds. It becomes readable
//! when the peer leaves a note in it, and hangs up when the peer dies. Unlike a pidfd, it tells
//! those two apart and works across PID namespaces.

use std::{
    collections::{HashMap, hash_map::Entry},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Mutex,
    time::Duration,
};

use rustix::{
    event::{Timespec, epoll},
    io::Errno,
    net::{self, RecvFlags},
};

use super::{
    client::{ASK_AGAIN, Query},
    message::Wish,
};
use crate::{Departure, Error, Key, NodeId, Peer, Result, unpoisoned, waker::Waker};

#[derive(Debug)]
pub(crate) struct Lifelines {
    ready: OwnedFd,
    held: Mutex<HashMap<NodeId, (Peer, OwnedFd)>>,
    /// Peers that had not answered by a thread's deadline. The service thread keeps asking.
    awaited: Mutex<HashMap<NodeId, (Peer, Query)>>,
    waker: Waker,
}

impl Lifelines {
    pub(crate) fn new(waker: Waker) -> Result<Self> {
        let ready = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(cannot_watch)?;
        Ok(Self { ready, held: Mutex::default(), awaited: Mutex::default(), waker })
    }

    /// Fetches the peer's lifeline, unless it is held already.
    pub(crate) fn attach(
        &self,
        key: &Key,
        peer: &Peer,
        lose: impl Fn(&Peer, Departure),
    ) -> Result<()> {
        let node = peer.node();
        if unpoisoned(self.held.lock()).contains_key(&node)
            || unpoisoned(self.awaited.lock()).contains_key(&node)
        {
            return Ok(());
        }
        let query = Query::new(node, key, Wish::LIFELINE, 0);
        match query.map(|query| (query.wait(), query)) {
            Ok((Ok((line, _)), _)) => return self.hold(peer, line.file),
            Ok((Err(Error::TimedOut), query)) => {
                unpoisoned(self.awaited.lock()).insert(node, (peer.clone(), query));
                self.waker.wake();
            }
            Ok((Err(Error::PeerLost { .. }), _)) | Err(Error::PeerLost { .. }) => {
                lose(peer, Departure::Vanished);
            }
            Ok((Err(error), _)) | Err(error) => return Err(error),
        }
        Ok(())
    }

    /// For the service thread: asks again for the awaited lifelines, and says when to come back.
    pub(crate) fn retry(&self, lose: impl Fn(&Peer, Departure)) -> Option<Duration> {
        let mut awaited = unpoisoned(self.awaited.lock());
        awaited.retain(|_, (peer, query)| {
            match query.ask(Duration::ZERO) {
                Ok(Some((line, _))) => return self.hold(peer, line.file).is_err(),
                Err(Error::PeerLost { .. }) => lose(peer, Departure::Vanished),
                Ok(None) | Err(_) => {}
            }
            !peer.is_gone()
        });
        (!awaited.is_empty()).then_some(ASK_AGAIN)
    }

    fn hold(&self, peer: &Peer, line: OwnedFd) -> Result<()> {
        if let Entry::Vacant(place) = unpoisoned(self.held.lock()).entry(peer.node()) {
            epoll::add(&self.ready, &line, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
                .map_err(cannot_watch)?;
            place.insert((peer.clone(), line));
        }
        Ok(())
    }

    /// Records every departure that a lifeline shows.
    pub(crate) fn collect(&self, lose: impl Fn(&Peer, Departure)) {
        let mut held = unpoisoned(self.held.lock());
        let mut event = [MaybeUninit::uninit()];
        if epoll::wait(&self.ready, &mut event, Some(&Timespec::default()))
            .is_ok_and(|(events, _)| events.is_empty())
        {
            return;
        }
        held.retain(|_, (peer, line)| {
            let Some(departure) = inspect(line) else { return true };
            // Other processes have the same open file, so closing it would not unregister it.
            let _ = epoll::delete(&self.ready, &*line);
            lose(peer, departure);
            false
        });
    }
}

impl AsFd for Lifelines {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}

fn inspect(line: &OwnedFd) -> Option<Departure> {
    let mut note = [0; 8];
    match net::recv(line, &mut note, RecvFlags::PEEK | RecvFlags::DONTWAIT) {
        Ok((8, _)) => Some(Departure::Left { note: u64::from_le_bytes(note) }),
        Err(Errno::AGAIN | Errno::INTR) => None,
        _ => Some(Departure::Died),
    }
}

fn cannot_watch(cause: Errno) -> Error {
    Error::os("watch a peer", cause)
}
