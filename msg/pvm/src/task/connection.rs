//! A task's connection to its daemon.
//!
//! A thread reads it, so that news can wake a task that sleeps in its endpoint. That thread raises
//! a flag and then sends the endpoint a [`Kind::WAKE`]. The task reads the flag just before it
//! sleeps.

use std::{
    collections::HashMap,
    io::{BufReader, ErrorKind},
    mem,
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::Duration,
};

use farside_dsm::Address;
use farside_msg::{Contact, Endpoint, Outgoing, Wait, cost};
use farside_os::{fd, thread};
use farside_runtime::control::codec::{self, Message};
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use super::kind::{Kind, outgoing};
use crate::{
    Buffer, Error, Result, Tid,
    protocol::{CREDIT_STEP, News, PREAMBLE, Request, ToDaemon, ToTask, Welcome},
    unpoisoned,
};

#[derive(Debug)]
pub(super) struct DaemonConnection {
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
    /// Changes under the lock. The endpoint's own lock orders it with the wake-up message.
    has_news: AtomicBool,
}

#[derive(Debug, Default)]
struct Received {
    answers: HashMap<u64, ByteBuf>,
    news: Vec<Buffer>,
    /// Of tasks that this one spawned, and does not watch.
    failures: Vec<(Tid, String)>,
    /// What `news` counts for against the endpoint's limit.
    cost: usize,
    /// The cost of the messages for which the daemon has had no credit yet.
    uncredited: usize,
    closed: bool,
}

impl DaemonConnection {
    /// The first exchange, before the stream has its thread.
    pub(super) fn greet(stream: &UnixStream, claim: Option<Tid>) -> Result<Welcome> {
        let hello = [&PREAMBLE[..], &codec::frame(&ToDaemon(0, Request::Hello(claim)))].concat();
        match fd::write_all(stream, &hello).and_then(|()| codec::read(stream)) {
            Ok(ToTask::Answer(_, answer)) => decode(&answer),
            Err(cause) if cause.kind() != ErrorKind::InvalidData => Err(Error::SysErr),
            _ => Err(Error::BadVersion),
        }
    }

    pub(super) fn open(stream: UnixStream, endpoint: Arc<Endpoint>, own: Contact) -> Result<Self> {
        let (stream, shared) = (Arc::new(stream), Arc::<Shared>::default());
        let body = {
            let (stream, shared) = (stream.clone(), shared.clone());
            move || shared.listen(&stream, &endpoint, own)
        };
        let reader = thread::spawn("farside-pvm", body);
        let reader = Some(reader.map_err(|cause| Error::os("start a thread", cause))?);
        Ok(Self { stream, shared, reader, asked: 0 })
    }

    pub(super) fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let serial = self.ask(request)?;
        self.answer(serial, None).unwrap_or(Err(Error::SysErr))
    }

    pub(super) fn ask(&mut self, request: &Request) -> Result<u64> {
        self.asked += 1;
        self.shared.write(&self.stream, self.asked, request).map(|()| self.asked)
    }

    /// Gives `None` if the answer does not come within `limit`.
    pub(super) fn answer<T: DeserializeOwned>(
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

    /// The failures since the last call. Take the news first.
    pub(super) fn take_failures(&self) -> Vec<(Tid, String)> {
        mem::take(&mut unpoisoned(self.shared.received.lock()).failures)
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

impl Drop for DaemonConnection {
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
            let (mut message, mut answer) = (None, None);
            match codec::read(&mut reader) {
                Ok(ToTask::News(news)) => message = self.handle(news, stream, endpoint),
                Ok(ToTask::Answer(serial, bytes)) => answer = Some((serial, bytes)),
                Err(_) => {
                    // With the daemon gone, so are the other hosts.
                    endpoint.lose_remote_contacts();
                    closed = true;
                }
            }
            let added = message.as_ref().map_or(0, |message| cost(message.as_bytes().len()));
            let mut received = unpoisoned(self.received.lock());
            received.cost += added;
            received.uncredited += added;
            received.news.extend(message);
            received.answers.extend(answer);
            received.closed = closed;
            let has_news = closed || !received.news.is_empty() || !received.failures.is_empty();
            let is_fresh = has_news && !self.has_news.swap(true, Ordering::Relaxed);
            let (held, owes_credit) = (received.cost, received.uncredited >= CREDIT_STEP);
            drop(received);
            self.answered.notify_all();
            if is_fresh {
                // It takes no memory, and an endpoint does not lose itself.
                let wake =
                    Outgoing { is_urgent: true, ..outgoing(own, 0, Kind::WAKE, [][..].into()) };
                let _ = endpoint.send_message(&wake, Wait::Forever);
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
            let _ = self.write(stream, 0, &credit);
        }
    }

    fn write(&self, stream: &UnixStream, serial: u64, request: &Request) -> Result<()> {
        let frame = codec::frame(&ToDaemon(serial, request));
        if frame.len() - size_of::<u32>() > ToDaemon::LIMIT {
            return Err(Error::OutOfRes);
        }
        let _writing = unpoisoned(self.writing.lock());
        fd::write_all(stream, &frame).map_err(|_| Error::SysErr)
    }

    /// Acts on news that cannot wait for the program, and gives back a message for it.
    fn handle(&self, news: News, stream: &UnixStream, endpoint: &Endpoint) -> Option<Buffer> {
        let node = endpoint.node();
        match news {
            News::Message(message) => return Some(message),
            News::Lost(address) => endpoint.report_ended(&Address::from_bytes(&address).ok()?),
            News::Paused(address) => node.report_alive(&Address::from_bytes(&address).ok()?),
            News::Failed { tid, reason, is_watched } => {
                let _ = fd::write_all(
                    fd::stderr(),
                    format!("farside: task {tid} {reason}\n").as_bytes(),
                );
                unpoisoned(self.received.lock())
                    .failures
                    .extend((!is_watched).then_some((tid, reason)));
            }
            News::Networked => node.remove_filter(),
            News::Ping => self.write(stream, 0, &Request::Pong).ok()?,
        }
        None
    }
}

fn decode<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    codec::from_bytes(answer).unwrap_or(Err(Error::BadVersion))
}

#[test]
fn a_daemon_of_another_version_is_recognised() {
    let (task, daemon) = UnixStream::pair().unwrap();
    fd::write_all(&daemon, crate::protocol::BAD_VERSION).unwrap();
    assert!(matches!(DaemonConnection::greet(&task, None), Err(Error::BadVersion)));
}
