//! A simulated network that jumps from one event to the next.
//!
//! Ends `2i` and `2i + 1` are peers, and all the even ends share one link, as do the odd. Every run
//! checks that frames arrive once and in order, that no nonce is used again, that batches are well
//! formed and that `deadline` agrees with `transmit`.

use std::collections::{BTreeMap, VecDeque};

use super::super::inbox::reorder_span;
use super::super::number::{ChunkNumber, PacketNumber};
use super::super::record::{BareRun, piece_len};
use super::super::wire::{OVERHEAD, PacketHeader};
use super::super::{Bulk, Shares};
use super::reno::Reno;
use super::*;

#[derive(Clone, Copy, Debug)]
pub struct Wire {
    pub loss: f64,
    pub duplication: f64,
    pub delay: Duration,
    /// Each datagram is delayed by up to this much more, which reorders them.
    pub jitter: Duration,
    /// What one full datagram takes at the bottleneck.
    pub service_time: Duration,
    pub queue_limit: u32,
    /// Larger datagrams vanish.
    pub largest: usize,
}

impl Wire {
    /// A round trip of 12 µs and 1.4 GB/s.
    pub const LOOPBACK: Self = Self {
        loss: 0.0,
        duplication: 0.0,
        delay: micros(6),
        jitter: Duration::ZERO,
        service_time: micros(1),
        queue_limit: 4096,
        largest: usize::MAX,
    };

    pub fn lossy(loss: f64) -> Self {
        Self { loss, ..Self::LOOPBACK }
    }
}

pub struct End {
    pub stream: Stream,
    pub frames_received: u64,
    pub datagrams_sent: u64,
    pub batches_sent: u64,
    /// A stopped process neither reads nor sends; datagrams wait in its socket.
    pub is_stopped: bool,
    pub socket: VecDeque<Vec<u8>>,
    frames_written: u64,
    pub bare_pieces_sent: u64,
    last_packet: PacketNumber,
    last_bare_piece: Option<ChunkNumber>,
    scratch: Vec<u8>,
}

/// A frame is a marker, a length and a sequence number, then the number's low byte repeated.
pub const FRAME_HEADER: usize = 11;

impl End {
    pub fn write(&mut self, len: usize) {
        let len = len.clamp(FRAME_HEADER, self.stream.chunk_capacity());
        append_frame(self.stream.chunk(len), len, &mut self.frames_written);
    }

    /// Writes that many frames, each as large as a chunk or a piece, and in records where it can.
    pub fn write_full_chunks(&mut self, mut frames: usize) {
        while frames > 0 {
            let len = piece_len(self.stream.chunk_capacity() + OVERHEAD);
            let Some(room) = self.stream.record_room(frames * len) else {
                self.write(usize::MAX);
                frames -= 1;
                continue;
            };
            let (mut body, count) = (Vec::new(), frames.min(room.div_ceil(len)));
            for _ in 0..count {
                let len = len.min(room / count);
                append_frame(&mut body, len, &mut self.frames_written);
            }
            let (head, body) = body.split_at(FRAME_HEADER);
            self.stream.write_record(|chunk| chunk.extend(head), Bulk::Lent(body));
            frames -= count;
        }
        self.stream.push();
    }

    fn read_socket(&mut self, now: Instant) {
        for mut datagram in self.socket.drain(..) {
            let result = self.stream.receive(now, &mut datagram, &mut self.scratch, |mut chunk| {
                while let [1, low, high, ..] = *chunk {
                    let frame = chunk.split_off(..u16::from_le_bytes([low, high]).into()).unwrap();
                    assert_eq!(frame[3..FRAME_HEADER], self.frames_received.to_le_bytes());
                    assert!(is_all(&frame[FRAME_HEADER..], self.frames_received as u8));
                    self.frames_received += 1;
                }
                assert!(is_all(chunk, 0), "padding must be zeros");
                true
            });
            assert!(
                matches!(result, Ok(()) | Err(Rejected::Replayed | Rejected::Unproven)),
                "{result:?}"
            );
        }
    }
}

fn append_frame(out: &mut Vec<u8>, len: usize, number: &mut u64) {
    out.push(1);
    out.extend((len as u16).to_le_bytes());
    out.extend(number.to_le_bytes());
    out.resize(out.len() + len - FRAME_HEADER, *number as u8);
    *number += 1;
}

fn is_all(bytes: &[u8], value: u8) -> bool {
    bytes.first().is_none_or(|&first| first == value && bytes[1..] == bytes[..bytes.len() - 1])
}

pub struct Network {
    pub now: Instant,
    pub ends: Vec<End>,
    pub links: [Wire; 2],
    pub overflows: u64,
    pub too_large: u64,
    /// Set if the odd ends have one socket between them.
    pub shares: Option<Shares>,
    /// A flow beside those of the even ends.
    pub tcp: Option<Reno>,
    settings: Settings,
    link_free_at: [Instant; 2],
    /// By arrival time, then by serial number.
    in_transit: BTreeMap<(Instant, u64), (usize, Vec<u8>)>,
    serial: u64,
    random: fastrand::Rng,
    out: Vec<u8>,
}

impl Network {
    pub fn new(settings: Settings, links: [Wire; 2], seed: u64) -> Self {
        let now = Instant::now();
        let mut network = Self {
            now,
            ends: Vec::new(),
            links,
            overflows: 0,
            too_large: 0,
            shares: None,
            tcp: None,
            settings,
            link_free_at: [now; 2],
            in_transit: BTreeMap::new(),
            serial: 0,
            random: fastrand::Rng::with_seed(seed),
            out: vec![0; MAX_BATCH_BYTES],
        };
        network.add_pair();
        network
    }

    pub fn add_pair(&mut self) {
        self.ends.extend(pair(&self.settings, self.now).map(|stream| End {
            stream,
            frames_received: 0,
            datagrams_sent: 0,
            batches_sent: 0,
            is_stopped: false,
            socket: VecDeque::new(),
            frames_written: 0,
            bare_pieces_sent: 0,
            last_packet: PacketNumber::default(),
            last_bare_piece: None,
            scratch: vec![0; MAX_BATCH_BYTES],
        }));
    }

    /// Runs until `is_done`, which is asked after reading and before sending. Gives the time taken.
    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Duration {
        let start = self.now;
        while !is_done(self) {
            assert!(self.now - start < Duration::from_secs(600), "the stream is stuck");
            self.step(self.now + Duration::from_secs(1));
        }
        self.now - start
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.step(end);
        }
    }

    pub fn run_until_acknowledged(&mut self) -> Duration {
        self.run_until(|net| net.ends.iter().all(|end| end.stream.unacknowledged_chunks() == 0))
    }

    /// Sends `chunks` full chunks, or else a small one, and waits for a small reply.
    pub fn request_and_reply(&mut self, chunks: usize) -> Duration {
        let start = self.now;
        self.ends[0].write_full_chunks(chunks);
        for (from, to) in [(0, 1), (1, 0)] {
            self.ends[from].write(32);
            self.ends[from].stream.push();
            self.run_until(|net| net.ends[to].frames_received == net.ends[from].frames_written);
        }
        self.now - start
    }

    fn step(&mut self, latest: Instant) {
        let mut next = latest.min(self.step_tcp().unwrap_or(latest));
        for index in 0..self.ends.len() {
            if !self.ends[index].is_stopped {
                self.ends[index].read_socket(self.now);
                self.transmit_from(index);
                let deadline = self.ends[index].stream.deadline().unwrap_or(latest);
                assert!(deadline > self.now, "the deadline would make its caller spin");
                next = next.min(deadline);
            }
        }
        self.now = self.in_transit.first_key_value().map_or(next, |((at, _), _)| next.min(*at));
        while let Some(entry) = self.in_transit.first_entry().filter(|e| e.key().0 <= self.now) {
            let (to, datagram) = entry.remove();
            let Some(end) = self.ends.get_mut(to) else { continue };
            if let Some(shares) = self.shares.as_mut().filter(|_| to % 2 == 1) {
                shares.allot(self.now, &mut end.stream);
            }
            end.socket.push_back(datagram);
        }
        for end in self.ends.iter_mut().filter(|end| !end.is_stopped) {
            end.read_socket(self.now);
            assert!(end.stream.inbox.held_slots() <= reorder_span(self.settings.receive_window));
        }
    }

    fn step_tcp(&mut self) -> Option<Instant> {
        let mut tcp = self.tcp.take()?;
        let next = tcp.step(self.now, || {
            let (has_room, link) = (self.enqueue(0, 1472), self.links[0]);
            let jitter = link.jitter.mul_f64(2.0 * self.random.f64());
            (self.link_free_at[0] + 2 * link.delay + jitter, has_room)
        });
        self.tcp = Some(tcp);
        Some(next)
    }

    fn transmit_from(&mut self, from: usize) {
        let mut out = std::mem::take(&mut self.out);
        loop {
            let end = &mut self.ends[from];
            let deadline = end.stream.deadline();
            let Some(transmit) = end.stream.transmit(self.now, &mut out) else { break };
            assert!(deadline.is_some_and(|at| at <= self.now), "the deadline hid a transmission");
            assert!(
                transmit.segment_size <= end.stream.datagram_size
                    || transmit.len == transmit.segment_size
            );
            // Only a jumbo chunk on the narrowest paths has more fragments, and they go singly.
            assert!(transmit.len <= 64 * transmit.segment_size || transmit.segment_size < 311);
            end.batches_sent += 1;
            let batch = end.stream.datagrams(transmit, &out).to_vec();
            for datagram in batch.chunks(transmit.segment_size) {
                let end = &mut self.ends[from];
                if let Some(piece) = BareRun::parse(datagram).map(BareRun::first_chunk) {
                    assert!(Some(piece) > end.last_bare_piece, "a piece went bare again");
                    (end.last_bare_piece, end.bare_pieces_sent) =
                        (Some(piece), end.bare_pieces_sent + 1);
                } else {
                    let packet = PacketHeader::parse(datagram).unwrap().packet;
                    assert!(packet > end.last_packet, "a packet number was used again");
                    end.last_packet = packet;
                }
                end.datagrams_sent += 1;
                self.carry(from, datagram);
            }
        }
        self.out = out;
    }

    /// Returns false if the link's queue is full.
    fn enqueue(&mut self, link: usize, len: usize) -> bool {
        let (link, free_at) = (self.links[link], &mut self.link_free_at[link]);
        if *free_at >= self.now + link.service_time * link.queue_limit {
            self.overflows += 1;
            return false;
        }
        *free_at = self.now.max(*free_at) + link.service_time * len as u32 / 1472;
        true
    }

    fn carry(&mut self, from: usize, datagram: &[u8]) {
        let link = self.links[from % 2];
        if datagram.len() > link.largest {
            self.too_large += 1;
            return;
        }
        if !self.enqueue(from % 2, datagram.len()) {
            return;
        }
        let free_at = self.link_free_at[from % 2];
        for _ in 0..1 + u8::from(self.random.f64() < link.duplication) {
            if self.random.f64() >= link.loss {
                let at = free_at + link.delay + link.jitter.mul_f64(self.random.f64());
                self.serial += 1;
                self.in_transit.insert((at, self.serial), (from ^ 1, datagram.to_vec()));
            }
        }
    }
}
