//! The origin's side of RMA and atomics.

use std::mem;

use bytemuck::bytes_of;
use farside_msg::{Completion, Contact, Pattern, Start, Target};

use super::{
    Worker, failure,
    lane::Then,
    requests::{Purpose, Token},
};
use crate::{
    abi::*,
    arithmetic::Arithmetic,
    buffer::{Sink, Source},
    completions::Operation,
    error::{Errno, Result, require},
    limits,
    protocol::{self, Announcement, Atomic, Header, REPLIES, Read, Verb},
    region::Place,
};

/// The arguments of an atomic call.
pub(crate) struct AtomicCall<'a> {
    pub(crate) arithmetic: Arithmetic,
    pub(crate) count: usize,
    /// The operands, and the values to compare with. One that the operation lacks is empty.
    pub(crate) arrays: [&'a [u8]; 2],
    /// For the old values.
    pub(crate) sink: Option<Sink>,
    pub(crate) data: Option<u64>,
}

impl Worker {
    /// It completes once the bytes are in the region, whatever level the program has asked for.
    #[inline]
    pub(crate) fn write(
        &mut self,
        (to, at): (u64, Place),
        (source, data): (Source<'_>, Option<u64>),
        operation: Operation,
    ) -> Result {
        let (peer, len) = (self.peer_with_room(to)?, source.bytes().len());
        self.traffic.iter_mut().for_each(|it| it.written.add(len));
        let then = Then::Acknowledgement(operation);
        if let Some(data) = data {
            self.transmit(peer, Header::request(Verb::WriteAhead, at), source, Then::Nothing);
            let body = Announcement { len: len as u64, data };
            let header = Header::request(Verb::Announce, at);
            self.transmit(peer, header, Source::Fleeting(bytes_of(&body)), then);
        } else {
            self.transmit(peer, Header::request(Verb::Write, at), source, then);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn read(
        &mut self,
        (from, at): (u64, Place),
        sink: Sink,
        operation: Operation,
    ) -> Result {
        let (peer, len) = (self.peer_with_room(from)?, sink.len());
        self.traffic.iter_mut().for_each(|it| it.read.add(len));
        let body = Read { ticket: self.await_reply(peer, sink, operation)?.0, len: len as u64 };
        let header = Header::request(Verb::Read, at);
        self.transmit(peer, header, Source::Fleeting(bytes_of(&body)), Then::Nothing);
        Ok(())
    }

    pub(crate) fn atomic(
        &mut self,
        (to, at): (u64, Place),
        AtomicCall { arithmetic, count, arrays, sink, data }: AtomicCall<'_>,
        operation: Operation,
    ) -> Result {
        let len = count.saturating_mul(arithmetic.size);
        require(len <= limits::ATOMIC, FI_EMSGSIZE)?;
        let lens = arrays[..arithmetic.arrays()].iter().map(|array| array.len());
        require(lens.chain(sink.as_ref().map(Sink::len)).all(|it| it == len), FI_EINVAL)?;
        let peer = self.peer_with_room(to)?;
        self.traffic.iter_mut().for_each(|it| it.updated.add(len));
        let (Token(ticket), then) = match sink {
            Some(sink) => (self.await_reply(peer, sink, operation)?, Then::Nothing),
            None => (Token(0), Then::Acknowledgement(operation)),
        };
        let fields = Atomic {
            ticket,
            data: data.unwrap_or_default(),
            count: count as u32,
            datatype: arithmetic.datatype as u8,
            op: arithmetic.op as u8,
            has_data: data.is_some().into(),
        };
        let (header, parts) =
            (Header::request(Verb::Atomic, at), [bytes_of(&fields), arrays[0], arrays[1]]);
        if len > limits::INJECT {
            self.transmit(peer, header, Source::Kept(parts.concat().into()), then);
        } else {
            let mut body = mem::take(&mut self.spare.body);
            body.clear();
            parts.iter().for_each(|part| body.extend_from_slice(part));
            self.transmit(peer, header, Source::Fleeting(&body), then);
            self.spare.body = body;
        }
        Ok(())
    }

    /// Returns the ticket.
    #[inline]
    pub(super) fn await_reply(
        &mut self,
        peer: Contact,
        sink: Sink,
        operation: Operation,
    ) -> Result<Token> {
        let ticket = self.requests.next_token();
        let pattern = Pattern { context: REPLIES, from: Some(peer), tag: ticket.0, ignore: 0 };
        // SAFETY: the sink stays in the table until the request has ended or has been cancelled.
        let request = unsafe {
            self.core.start_receive(pattern, Target::truncating(sink.room()), Start::Awaited)
        }?;
        self.requests.add(request, Purpose::Reply(peer, operation, sink));
        self.peers.lane(peer).fetches += 1;
        Ok(ticket)
    }

    #[inline]
    pub(super) fn finish_fetch(
        &mut self,
        peer: Contact,
        operation: Operation,
        sink: Sink,
        result: farside_msg::Result<Completion>,
    ) {
        let lane = self.peers.lane(peer);
        (lane.fetches, lane.is_silent) = (lane.fetches - 1, false);
        let result = match result {
            Ok(Completion::Received(reply) | Completion::Truncated(reply)) => {
                protocol::verdict(&reply)
                    .and(require(reply.len == sink.len(), FI_EIO))
                    .map(|()| sink.finish(reply.len))
            }
            other => Err(failure(other)),
        };
        self.completions.finish(operation, result);
    }

    #[cold]
    pub(super) fn fail_fetches(&mut self, peer: Contact, errno: Errno) {
        for token in
            self.requests.find(|it| matches!(it, Purpose::Reply(from, ..) if *from == peer))
        {
            if self.requests.recall(&self.core, token).map(drop).is_some()
                && let Some(Purpose::Reply(_, operation, _)) = self.requests.remove(token)
            {
                self.peers.lane(peer).fetches -= 1;
                self.fetched.remove(&token.0);
                self.completions.finish(operation, Err(errno));
            }
        }
    }
}
