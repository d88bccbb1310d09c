//! A peer that holds the key and says anything, for fuzzing what lies behind the envelope.

use super::cipher::RECORD_BLOCK;
use super::envelope::Envelope;
use super::number::{ChunkNumber, PacketNumber};
use super::record::{Bulk, Image, Plain, Record};
use super::wire::{Ack, Body, Content, HEADER_LEN, TRAILER_LEN};
use super::{Settings, Stream, Suite};
use crate::NodeId;

pub(crate) struct Forger {
    envelope: Envelope,
    next_packet: PacketNumber,
}

impl Forger {
    /// Speaks as `peer` to the node of `settings`.
    pub fn new(settings: &Settings, peer: NodeId) -> Self {
        let envelope = Envelope::new(settings, peer, settings.local);
        Self { envelope, next_packet: PacketNumber::FIRST }
    }

    /// An authentic datagram with this body.
    pub fn raw(&mut self, body: &[u8]) -> Vec<u8> {
        let mut datagram = vec![0; HEADER_LEN + body.len() + TRAILER_LEN];
        self.envelope.seal(self.next_packet.take(), &mut datagram, |it| it.copy_from_slice(body));
        datagram
    }

    /// A datagram that `victim` delivers at once, and that acknowledges all that it has sent.
    pub fn in_order(&mut self, victim: &Stream, chunk: &[u8]) -> Vec<u8> {
        self.packet(victim, victim.inbox.next_chunk(), chunk)
    }

    /// Likewise for a record, in the smallest pieces that there may be, end to end.
    pub fn record(&mut self, victim: &Stream, frames: &[u8]) -> Vec<u8> {
        let (place, mut last) = ((victim.inbox.next_chunk(), RECORD_BLOCK), Vec::new());
        let record = Record::seal(
            &mut self.envelope,
            place,
            Plain { head: frames, bulk: Bulk::Lent(&[]) },
            Image::default(),
            &mut last,
        );
        [&record.bytes()[..record.bare_len()], &self.packet(victim, record.span.last, &last)]
            .concat()
    }

    fn packet(&mut self, victim: &Stream, number: ChunkNumber, chunk: &[u8]) -> Vec<u8> {
        let next_chunk = ChunkNumber::truncate(victim.outbox.first_unsent());
        let body = Body {
            ack: Ack { window: 8, suite: Suite::BEST_BUILT, next_chunk, report: None },
            wants_ack: false,
            payload: Content::Chunk(number.truncate(), chunk),
        };
        let mut datagram = vec![0; body.datagram_len()];
        self.envelope.seal(self.next_packet.take(), &mut datagram, |bytes| body.write(bytes));
        datagram
    }
}
