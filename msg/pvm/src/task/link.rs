//! A task's connection to its daemon.
//!
//! A thread reads it, so that news can wake a task that sleeps in its endpoint. That thread raises
//! a flag and then sends the endpoint a nudge; the task looks at the flag just before it sleeps.

use std::{
    collections::HashMap,
    io::{BufReader, Read},
    mem,
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use farside_dsm::{Address, with_signals_blocked};
use rustix::{io::Errno, net::SendFlags};

use super::kind::Kind;
use crate::{
    Buffer, Error, Result,
    protocol::{CREDIT_STEP, News, Request},
    unpoisoned,
    wire::{self, FRAME_HEAD, MAX_REQUEST, NEWS, Wire},
};
use farside_msg::{Contact, Endpoint, cost};

#[derive(Debug)]
pub(super) struct Link {
    stream: Arc<UnixStream>,
    shared: Arc<Shared>,
    reader: Option<JoinHandle<()>>,
    asked: u64,
}

#[derive(Debug, Default)]
struct Shared {
    received: Mutex<Received>,
    answered: Condvar,
    /// Held while a request is written, as the reading thread writes too.
    writing: Mutex<()>,
    /// Changes under the lock. The endpoint's own lock orders it with the nudge.
    has_news: AtomicBool,
}

#[derive(Debug, Default)]
struct Received {
    answers: HashMap<u64, Vec<u8>>,
    news: Vec<Buffer>,
    /// What `news` counts for against the endpoint's limit.
    cost: usize,
    /// The cost of the messages for which the daemon has had no credit yet.
    uncredited: usize,
    closed: bool,
}

impl Link {
    /// Asks one thing of a daemon, before the stream has its thread.
    pub(super) fn greet<T: Wire>(mut stream: &UnixStream, request: &Request) -> Result<T> {
        write(stream, 1, request)?;
        decode(&read(&mut stream).ok_or(Error::SysErr)?.1)
    }

    pub(super) fn open(stream: UnixStream, endpoint: Arc<Endpoint>, own: Contact) -> Result<Self> {
        let (stream, shared) = (Arc::new(stream), Arc::<Shared>::default());
        let body = {
            let (stream, shared) = (stream.clone(), shared.clone());
            move || shared.listen(&stream, &endpoint, own)
        };
        let builder = thread::Builder::new().name("farside-pvm".into());
        let reader = with_signals_blocked(|| builder.spawn(body));
        let reader = Some(reader.map_err(|cause| Error::os("start a thread", cause))?);
        Ok(Self { stream, shared, reader, asked: 0 })
    }

    pub(super) fn call<T: Wire>(&mut self, request: &Request) -> Result<T> {
        let serial = self.ask(request)?;
        self.answer(serial, None).unwrap_or(Err(Error::SysErr))
    }

    pub(super) fn ask(&mut self, request: &Request) -> Result<u64> {
        self.asked += 1;
        self.shared.write(&self.stream, self.asked, request).map(|()| self.asked)
    }

    /// Gives `None` if the answer does not come within `limit`.
    pub(super) fn answer<T: Wire>(
        &self,
        serial: u64,
        limit: Option<Duration>,
    ) -> Option<Result<T>> {
        let Shared { received, answered, .. } = &*self.shared;
        let is_due = |it: &mut Received| !it.closed && !it.answers.contains_key(&serial);
        let received = unpoisoned(received.lock());
        let mut received = match limit {
            None => unpoisoned(answered.wait_while(received, is_due)),
            Some(limit) => unpoisoned(answered.wait_timeout_while(received, limit, is_due)).0,
        };
        let answer = received.answers.remove(&serial).map(|answer| decode(&answer));
        answer.or_else(|| received.closed.then_some(Err(Error::SysErr)))
    }

    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.shared.has_news.load(Ordering::Relaxed)
    }

    /// The daemon's messages since the last call, and whether it is gone.
    pub(super) fn take_news(&self) -> (Vec<Buffer>, bool) {
        let mut received = unpoisoned(self.shared.received.lock());
        self.shared.has_news.store(false, Ordering::Relaxed);
        received.cost = 0;
        (mem::take(&mut received.news), received.closed)
    }

    /// Lets the daemon send more output, if it is owed a credit and the task `has_room`.
    pub(super) fn return_credit(&self, has_room: impl FnOnce() -> bool) {
        let is_owed = unpoisoned(self.shared.received.lock()).uncredited >= CREDIT_STEP;
        if is_owed && has_room() {
            self.shared.return_credit(&self.stream);
        }
    }

    /// For a forked child, which shares the socket and has no thread.
    pub(super) fn disown(&mut self) {
        mem::forget(self.reader.take());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(reader) = self.reader.take()
            && self.stream.shutdown(Shutdown::Both).is_ok()
        {
            let _ = reader.join();
        }
    }
}

impl Shared {
    fn listen(&self, stream: &UnixStream, endpoint: &Endpoint, own: Contact) {
        let mut reader = BufReader::new(stream);
        let mut closed = false;
        while !closed {
            let frame = read(&mut reader);
            let message = match &frame {
                Some((NEWS, body)) => self.take_in(body, stream, endpoint),
                Some(_) => None,
                None => {
                    // With the daemon gone, so are the other hosts.
                    endpoint.lose_far_contacts();
                    None
                }
            };
            let added = message.as_ref().map_or(0, |message| cost(message.as_bytes().len()));
            let mut received = unpoisoned(self.received.lock());
            received.cost += added;
            received.uncredited += added;
            match frame {
                Some((NEWS, _)) => received.news.extend(message),
                Some((serial, body)) => drop(received.answers.insert(serial, body)),
                None => (closed, received.closed) = (true, true),
            }
            let has_news = closed || !received.news.is_empty();
            let is_fresh = has_news && !self.has_news.swap(true, Ordering::Relaxed);
            let (held, owes_credit) = (received.cost, received.uncredited >= CREDIT_STEP);
            drop(received);
            self.answered.notify_all();
            if is_fresh {
                // It takes no memory, and an endpoint does not lose itself.
                let _ = endpoint.insist(own, 0, Kind::NUDGE.0, &[], None);
            }
            // Without room, the credit waits until the program has made some.
            if owes_credit && endpoint.has_room_for(held) {
                self.return_credit(stream);
            }
        }
    }

    fn return_credit(&self, stream: &UnixStream) {
        let mut received = unpoisoned(self.received.lock());
        if received.uncredited >= CREDIT_STEP {
            let credit = Request::Credit(mem::take(&mut received.uncredited));
            drop(received);
            // If the daemon is gone, the next read tells.
            let _ = self.write(stream, NEWS, &credit);
        }
    }

    fn write(&self, stream: &UnixStream, serial: u64, request: &Request) -> Result<()> {
        let _writing = unpoisoned(self.writing.lock());
        write(stream, serial, request)
    }

    /// Acts on news that cannot wait for the program, and gives back a message for it.
    fn take_in(&self, mut news: &[u8], stream: &UnixStream, endpoint: &Endpoint) -> Option<Buffer> {
        let node = endpoint.node();
        match News::get(&mut news)? {
            News::Message(message) => return Some(message),
            News::Lost(address) => endpoint.report_ended(&Address::from_bytes(&address).ok()?),
            News::Paused(address) => node.report_alive(&Address::from_bytes(&address).ok()?),
            News::Networked => node.remove_filter(),
            News::Ping => self.write(stream, NEWS, &Request::Pong).ok()?,
        }
        None
    }
}

fn write(stream: &UnixStream, serial: u64, request: &Request) -> Result<()> {
    let mut frame = Vec::new();
    wire::put_frame(serial, request, &mut frame);
    if frame.len() - FRAME_HEAD > MAX_REQUEST {
        return Err(Error::OutOfRes);
    }
    let mut rest = &frame[..];
    while !rest.is_empty() {
        match rustix::net::send(stream, rest, SendFlags::NOSIGNAL) {
            Ok(sent) => rest = &rest[sent..],
            Err(Errno::INTR) => {}
            Err(_) => return Err(Error::SysErr),
        }
    }
    Ok(())
}

fn read(stream: &mut impl Read) -> Option<(u64, Vec<u8>)> {
    let (mut head, mut body) = ([0; FRAME_HEAD], Vec::new());
    stream.read_exact(&mut head).ok()?;
    let (len, serial) = wire::frame_head(&head)?;
    (stream.take(len as u64).read_to_end(&mut body).ok()? == len).then_some((serial, body))
}

fn decode<T: Wire>(mut answer: &[u8]) -> Result<T> {
    Wire::get(&mut answer).unwrap_or(Err(Error::BadVersion))
}
