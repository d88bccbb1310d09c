//! Reads and writes of one segment of a peer.

use std::{
    ops::Range,
    ptr::NonNull,
    sync::{Arc, atomic::AtomicU32},
};

use super::{
    Fabric,
    endpoint::RmaAddress,
    lane::{Lane, LaneId},
};
use crate::{
    memory::{ALIGNMENT, Place, WITHDRAWN_FLAG},
    transport::rma::{Blocks, LinkDown, Queue, Sink, Ticket},
};

#[derive(Debug)]
pub(super) struct Target {
    fabric: Arc<Fabric>,
    lane: LaneId,
    /// The start of the segment's header.
    header: RmaAddress,
}

impl Target {
    pub(super) fn new(fabric: Arc<Fabric>, lane: LaneId, place: Place) -> Self {
        Self { fabric, lane, header: RmaAddress { key: place.space, address: place.offset } }
    }

    /// `None` once the node has left.
    fn with_lane<R>(&self, action: impl FnOnce(&mut Lane) -> R) -> Option<R> {
        self.fabric.with_traffic(|traffic| action(traffic.lane(self.lane)))
    }
}

impl Queue for Target {
    fn has_room(&self) -> bool {
        self.with_lane(|lane| lane.is_over() || lane.has_room_to_write()).unwrap_or(true)
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<Option<(usize, Ticket)>, LinkDown> {
        let (to, piece) = (self.header.plus(ALIGNMENT + offset), self.fabric.piece);
        let data = &data[..data.len().min(piece)];
        let written = self.fabric.with_traffic(|traffic| {
            if traffic.lane(self.lane).is_over() {
                return Err(LinkDown);
            }
            if traffic.lane(self.lane).extend_write(to, data, piece).is_none() {
                let Some(mut buffer) = traffic.pool.take(data.len()) else { return Ok(None) };
                buffer.append(data);
                traffic.lane(self.lane).write(to, buffer);
            }
            Ok(Some((data.len(), traffic.lane(self.lane).ticket())))
        });
        written.unwrap_or(Err(LinkDown))
    }

    fn push(&self) {
        self.fabric.with_traffic(|traffic| traffic.push(self.lane));
    }

    unsafe fn read(
        &self,
        after: Ticket,
        blocks: Blocks<'_>,
        withdrawn: &AtomicU32,
    ) -> Result<Range<Ticket>, LinkDown> {
        let (header, piece) = (self.header, self.fabric.piece);
        let reads = self.fabric.with_traffic(|traffic| {
            let lane = Some(traffic.lane(self.lane)).filter(|lane| !lane.is_over())?;
            let before = lane.ticket();
            blocks(&mut |offset, out| {
                for (nth, part) in out.chunks_mut(piece).enumerate() {
                    let from = header.plus(ALIGNMENT + offset + nth * piece);
                    // SAFETY: the caller's promise.
                    lane.read(from, unsafe { Sink::new(part) }, after);
                }
            });
            // The owner cannot tell importers of a withdrawal without waiting for them, so they
            // look. This travels beside the rest, and costs no round trip of its own.
            let flag = NonNull::slice_from_raw_parts(NonNull::from(withdrawn).cast(), 4);
            // SAFETY: the caller's promise. The lock on the traffic orders the write of the flag.
            lane.read(header.plus(WITHDRAWN_FLAG), unsafe { Sink::new(flag) }, Ticket::default());
            let last = lane.ticket();
            traffic.push(self.lane);
            Some(before..last)
        });
        reads.flatten().ok_or(LinkDown)
    }

    fn outcome(&self, ticket: Ticket) -> Option<Result<(), LinkDown>> {
        let outcome = self.with_lane(|lane| match lane.has_landed(ticket) {
            true => Some(Ok(())),
            false => lane.is_over().then_some(Err(LinkDown)),
        });
        outcome.unwrap_or(Some(Err(LinkDown)))
    }

    fn abandon(&self, reads: Range<Ticket>) {
        self.with_lane(|lane| lane.abandon(reads.start, reads.end));
    }
}
