//! Waiting for descriptors: a [`Poller`] for an event loop, and [`wait`] for a few.

use std::{
    collections::HashMap,
    fmt, io,
    ops::Deref,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use polling::{Events, PollMode};
use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    io::retry_on_intr,
};

use crate::sync::unpoisoned;

/// What a descriptor is watched for. An error or a hang-up counts as any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Input, for as long as there is any.
    Read,
    /// Room for output.
    Write,
    /// Either.
    ReadOrWrite,
    /// Only an error or a hang-up.
    HangUp,
}

impl Interest {
    fn reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadOrWrite)
    }

    fn writes(self) -> bool {
        matches!(self, Self::Write | Self::ReadOrWrite)
    }
}

/// Waits until one of `sources` is ready, or `deadline`, and says which are.
pub fn wait<const N: usize>(
    sources: [(BorrowedFd<'_>, Interest); N],
    deadline: Option<Instant>,
) -> io::Result<[bool; N]> {
    let mut sources = sources.map(|(fd, interest)| {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, interest.reads());
        flags.set(PollFlags::OUT, interest.writes());
        PollFd::from_borrowed_fd(fd, flags)
    });
    let left = || Timespec::try_from(deadline?.saturating_duration_since(Instant::now())).ok();
    retry_on_intr(|| poll(&mut sources, left().as_ref()))?;
    Ok(sources.map(|source| !source.revents().is_empty()))
}

/// Whether `fd` has input by `deadline`.
pub fn is_readable_by(fd: impl AsFd, deadline: Instant) -> bool {
    wait([(fd.as_fd(), Interest::Read)], Some(deadline)).is_ok_and(|[is_ready]| is_ready)
}

/// A flag that one thread raises and another waits for: its descriptor has input while it is raised.
#[derive(Debug)]
pub struct Event(OwnedFd);

impl Event {
    /// One that is not raised.
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// What the thread wrote before is seen by one that then finds the event raised.
    pub fn raise(&self) {
        // It fails only if the counter is full, and then the event is raised already.
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    /// Lowers it.
    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Watches any number of descriptors, and names those that are ready by tokens of type `T`.
/// Clones share them.
#[derive(Clone, Debug)]
pub struct Poller<T> {
    poller: Arc<polling::Poller>,
    tokens: Arc<Mutex<HashMap<usize, T>>>,
}

impl<T: Copy + Send + 'static> Poller<T> {
    /// One that watches nothing yet.
    pub fn new() -> io::Result<Self> {
        Ok(Self { poller: Arc::new(polling::Poller::new()?), tokens: Arc::default() })
    }

    /// Watches `source` until the result is dropped. With no `interest`, that has yet to begin.
    pub fn watch<F: AsFd>(
        &self,
        source: F,
        token: T,
        interest: impl Into<Option<Interest>>,
    ) -> io::Result<Watched<F>> {
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(0);
        let (key, Self { poller, tokens }) =
            (NEXT_KEY.fetch_add(1, Ordering::Relaxed), self.clone());
        unpoisoned(tokens.lock()).insert(key, token);
        let forget_token = Box::new(move || _ = unpoisoned(tokens.lock()).remove(&key));
        let mut watched = Watched { source, poller, forget_token, key, interest: None };
        watched.set_interest(interest).map(|()| watched)
    }

    /// Waits until a source is ready, `deadline` passes or [`wake`](Self::wake) is called.
    pub fn wait(&self, deadline: Option<Instant>) -> io::Result<Vec<T>> {
        let mut events = Events::with_capacity(256.try_into().expect("it is not 0"));
        let limit = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        // A timer cannot hold every `Duration`. Callers wait again if they wake early.
        self.poller.wait(&mut events, limit.map(|it| it.min(Duration::from_secs(86_400))))?;
        let tokens = unpoisoned(self.tokens.lock());
        Ok(events.iter().filter_map(|event| tokens.get(&event.key).copied()).collect())
    }

    /// Ends the current or the next wait.
    pub fn wake(&self) {
        // It cannot fail on Linux.
        let _ = self.poller.notify();
    }
}

/// A source that a [`Poller`] watches.
///
/// Dropping it ends the watch. Closing alone would not while a forked child holds a copy.
pub struct Watched<F: AsFd> {
    source: F,
    poller: Arc<polling::Poller>,
    forget_token: Box<dyn Fn() + Send + Sync>,
    key: usize,
    interest: Option<Interest>,
}

impl<F: AsFd> Watched<F> {
    /// With `None`, not even a hang-up is reported. That change cannot fail.
    pub fn set_interest(&mut self, interest: impl Into<Option<Interest>>) -> io::Result<()> {
        let (poller, fd, interest) = (&self.poller, self.source.as_fd(), interest.into());
        let event = |it: Interest| polling::Event::new(self.key, it.reads(), it.writes());
        match (self.interest, interest) {
            (old, new) if old == new => {}
            (_, None) => drop(poller.delete(fd)),
            // SAFETY: this owns the source, and deletes it from the poller before dropping it.
            (None, Some(new)) => unsafe {
                poller.add_with_mode(fd.as_raw_fd(), event(new), PollMode::Level)?;
            },
            (_, Some(new)) => poller.modify_with_mode(fd, event(new), PollMode::Level)?,
        }
        self.interest = interest;
        Ok(())
    }

    /// Stops reports until [`set_interest`](Self::set_interest).
    pub fn mute(&mut self) {
        let _ = self.set_interest(None);
    }
}

impl<F: AsFd> Deref for Watched<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.source
    }
}

impl<F: AsFd> AsFd for Watched<F> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

impl<F: AsFd> Drop for Watched<F> {
    fn drop(&mut self) {
        self.mute();
        (self.forget_token)();
    }
}

impl<F: AsFd> fmt::Debug for Watched<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watched").field(&self.as_fd()).field(&self.interest).finish()
    }
}

#[test]
fn a_source_is_reported_only_while_it_is_watched() {
    let (poller, event) = (Poller::new().unwrap(), Arc::new(Event::new().unwrap()));
    let ready = || poller.wait(Some(Instant::now())).unwrap();
    let mut watched = poller.watch(event.clone(), 'a', Interest::Read).unwrap();
    assert_eq!(ready(), []);
    event.raise();
    assert_eq!([ready(), ready()], [['a']; 2]);
    watched.mute();
    assert_eq!(ready(), []);
    watched.set_interest(Interest::Read).unwrap();
    assert_eq!(ready(), ['a']);
    drop(watched);
    assert_eq!(ready(), []);
}
