//! Hosts that exchange frames over real streams, on a clock that jumps from event to event.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    mem,
    time::{Duration, Instant},
};

use super::{
    super::{
        calls::{CallId, Outcome, Status},
        frame::{Frame, Posted},
        link::SharedLink,
        stream::{MAX_BATCH_BYTES, Protection, Rejected, Settings, Stream, Suite},
    },
    heap::charge,
};
use crate::{Key, NodeId, Topology, codec::Reader, protocol::tree::EDGE_BYTES, table::Serial};

/// A host sends one datagram at a time, and each takes this long.
const SEND: Duration = Duration::from_micros(1);
const FLIGHT: Duration = Duration::from_micros(5);
/// Timers that are further off than this are heartbeats, and belong to no collective.
const QUIET: Duration = Duration::from_secs(60);
const PEER_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
/// The team's segment, which holds the barrier.
pub const TEAM: Serial = Serial(1);

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// Barrier messages, questions and answers.
    pub messages: usize,
    pub datagrams: usize,
    /// UDP payload.
    pub bytes_sent: usize,
    pub link_bytes: usize,
}

/// One end of an edge of the tree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct End {
    pub host: usize,
    pub edge: usize,
}

pub struct Host {
    /// The barrier's part of the team's segment.
    pub memory: Vec<u8>,
    /// The windows that it has exported are named 1 and up.
    pub windows: u64,
    pub has_answer: bool,
    ports: Vec<Port>,
    sends_until: Instant,
    counts: Counts,
}

struct Port {
    stream: Stream,
    far: End,
    /// The earliest timer that is queued.
    alarm: Option<Instant>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival(Vec<u8>),
    Timer,
}

pub struct Network {
    pub hosts: Vec<Host>,
    now: Instant,
    events: BinaryHeap<Reverse<(Instant, End, Event)>>,
    loss: f64,
    random: fastrand::Rng,
    out: Vec<u8>,
}

impl Network {
    pub fn new(topology: &Topology, size: usize, loss: f64) -> Self {
        let now = Instant::now();
        let neighbours: Vec<Vec<_>> =
            (0..size).map(|it| topology.neighbours(it).collect()).collect();
        let node = |host: usize| NodeId((host as u128).to_le_bytes());
        let host = |own: usize| {
            let settings = Settings {
                key: Key::from_bytes([7; 32]),
                local: node(own),
                protection: Protection::Encrypted,
                suite: Suite::BEST_BUILT,
                datagram_size: 1472,
                receive_window: 92,
                peer_timeout: PEER_TIMEOUT,
            };
            let link_bytes = neighbours[own].len() * size_of::<SharedLink>();
            let mut counts = Counts { link_bytes, ..Counts::default() };
            let port = |&host: &usize| Port {
                stream: charge(&mut counts.link_bytes, || Stream::new(&settings, node(host), now)),
                far: End { host, edge: neighbours[host].iter().position(|&it| it == own).unwrap() },
                alarm: None,
            };
            let ports: Vec<_> = neighbours[own].iter().map(port).collect();
            let memory = vec![0; ports.len() * EDGE_BYTES];
            Host { memory, windows: 0, has_answer: false, ports, sends_until: now, counts }
        };
        let (hosts, out) = ((0..size).map(host).collect(), vec![0; MAX_BATCH_BYTES]);
        Self {
            hosts,
            now,
            events: BinaryHeap::new(),
            loss,
            random: fastrand::Rng::with_seed(1),
            out,
        }
    }

    pub fn now(&self) -> Instant {
        self.now
    }

    /// The other ends of a host's edges.
    pub fn neighbours(&self, host: usize) -> Vec<End> {
        self.hosts[host].ports.iter().map(|port| port.far).collect()
    }

    /// Starts to count afresh.
    pub fn begin(&mut self) -> Instant {
        for Host { counts, .. } in &mut self.hosts {
            *counts = Counts { link_bytes: counts.link_bytes, ..Counts::default() };
        }
        self.now
    }

    pub fn counts(&self) -> impl ExactSizeIterator<Item = Counts> + Clone {
        self.hosts.iter().map(|host| host.counts)
    }

    /// Queues a frame to go with the next one that is sent.
    pub fn write(&mut self, from: End, frame: Frame<'_>) {
        self.on_stream(from, |stream| frame.write(stream.chunk(frame.max_len())));
    }

    pub fn send(&mut self, from: End, frame: Frame<'_>) {
        self.hosts[from.host].counts.messages += 1;
        self.write(from, frame);
        self.on_stream(from, Stream::push);
        self.transmit(from);
    }

    /// Runs until a datagram arrives, and returns its host. `None` once all is quiet.
    pub fn step(&mut self) -> Option<usize> {
        while let Some(Reverse((at, end, event))) = self.events.pop() {
            self.now = at;
            if let Event::Arrival(datagram) = event {
                self.receive(end, datagram);
                return Some(end.host);
            }
            if self.hosts[end.host].ports[end.edge].alarm.take_if(|alarm| *alarm == at).is_some() {
                self.transmit(end);
            }
        }
        None
    }

    fn receive(&mut self, at: End, mut datagram: Vec<u8>) {
        // It has its room before the stream is charged, and gets all chunks that were held too.
        let (now, mut frames) = (self.now, Vec::with_capacity(1024));
        let result = self.on_stream(at, |stream| {
            stream.receive(now, &mut datagram, &mut [], |chunk| {
                let mut reader = Reader(chunk);
                while Frame::is_next(&reader) {
                    Frame::read(&mut reader).unwrap().write(&mut frames);
                }
                true
            })
        });
        assert!(matches!(result, Ok(()) | Err(Rejected::Replayed)), "{result:?}");
        let mut reader = Reader(&frames);
        while Frame::is_next(&reader) {
            self.apply(at, Frame::read(&mut reader).unwrap());
        }
        self.transmit(at);
    }

    fn apply(&mut self, at: End, frame: Frame<'_>) {
        let host = &mut self.hosts[at.host];
        let mut store = |offset: usize, bytes: &[u8]| {
            host.memory[offset..][..bytes.len()].copy_from_slice(bytes);
        };
        match frame {
            Frame::Post(TEAM, Posted::Put { offset, data }) => store(offset, data),
            Frame::Post(TEAM, Posted::Update { offset, update }) => {
                store(offset, &update.operand.to_le_bytes());
            }
            Frame::Open(call, name) => {
                assert!(name & 0xff <= host.windows, "a window was opened before it was exported");
                let found = Outcome { status: Status::Done, value: 1 + host.windows, len: 1 << 20 };
                self.send(at, Frame::Done(call, found));
            }
            Frame::Done(CallId(0), _) => host.has_answer = true,
            other => panic!("no rank sends {other:?}"),
        }
    }

    fn transmit(&mut self, from: End) {
        let (now, mut out) = (self.now, mem::take(&mut self.out));
        while let Some(batch) = self.on_stream(from, |stream| stream.transmit(now, &mut out)) {
            out[..batch.len].chunks(batch.segment_size).for_each(|it| self.carry(from, it));
        }
        self.out = out;
        let port = &mut self.hosts[from.host].ports[from.edge];
        if let Some(due) = port.stream.deadline().filter(|&due| due < now + QUIET)
            && port.alarm.is_none_or(|alarm| due < alarm)
        {
            port.alarm = Some(due);
            self.events.push(Reverse((due, from, Event::Timer)));
        }
    }

    fn carry(&mut self, from: End, datagram: &[u8]) {
        let host = &mut self.hosts[from.host];
        host.counts.datagrams += 1;
        host.counts.bytes_sent += datagram.len();
        host.sends_until = host.sends_until.max(self.now) + SEND;
        if self.random.f64() >= self.loss {
            let (at, to) = (host.sends_until + FLIGHT, host.ports[from.edge].far);
            self.events.push(Reverse((at, to, Event::Arrival(datagram.to_vec()))));
        }
    }

    fn on_stream<R>(&mut self, end: End, work: impl FnOnce(&mut Stream) -> R) -> R {
        let Host { ports, counts, .. } = &mut self.hosts[end.host];
        charge(&mut counts.link_bytes, || work(&mut ports[end.edge].stream))
    }
}
