//! The messages between two endpoints.
//!
//! RMA and atomics are *requests*, which the target's [server](crate::server) applies in order. The
//! tag of one is the region's key, and its remote data the address. A read or a fetch gets a reply,
//! whose tag is its ticket. Writes, other atomics and flushes are acknowledged, many at a time.

use bytemuck::{Pod, Zeroable};
use farside_msg::{Contact, Context, Envelope, Outgoing};

use crate::{
    abi::FI_EIO,
    error::{Errno, Result},
    region::Place,
};

/// The contexts that each endpoint opens first, in this order.
pub(crate) const CONTEXTS: [Context; 4] = [UNTAGGED, TAGGED, REQUESTS, REPLIES];
pub(crate) const UNTAGGED: Context = Context(2);
pub(crate) const TAGGED: Context = Context(3);
pub(crate) const REQUESTS: Context = Context(4);
pub(crate) const REPLIES: Context = Context(5);

/// The kind of a message in [`REQUESTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    /// Its bytes go into the region.
    Write,
    /// A write that is not acknowledged, as a [`Verb::Announce`] follows.
    WriteAhead,
    /// An [`Announcement`].
    Announce,
    /// A [`Read`].
    Read,
    /// An [`Atomic`], its operands, and then the values to compare with.
    Atomic,
    /// Asks only to be acknowledged, which shows that the messages before it have been delivered.
    Flush,
    /// Its tag counts requests that succeeded. If it has remote data, the next failed with that.
    Acknowledge,
    /// A [`Deferral`]. The message's stand-in follows.
    Defer,
    /// A [`Read`] of a deferred message, whose number is its tag.
    Fetch,
    /// The endpoint closes. Its tag counts the [`CONFIRMED`] messages that it got from this one.
    Farewell,
}

/// The kind of a message that a flush follows.
pub(crate) const CONFIRMED: u8 = 2;

/// The kind of an empty tagged message that stands in for a deferred one. Its remote data is that
/// one's number.
const STAND_IN: u8 = 1;

/// Describes a deferred message. The request's tag is its number, and its remote data its own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Deferral {
    pub(crate) kind: u64,
    pub(crate) len: u64,
}

/// The number of the deferred message that this one stands in for.
#[inline]
pub(crate) fn deferred(message: &Envelope) -> Option<u64> {
    message.remote_data.filter(|_| message.kind == STAND_IN)
}

impl Verb {
    #[inline]
    pub(crate) fn of(envelope: &Envelope) -> Option<Self> {
        use Verb::*;
        let all =
            [Write, WriteAhead, Announce, Read, Atomic, Flush, Acknowledge, Defer, Fetch, Farewell];
        all.get(usize::from(envelope.kind)).copied()
    }
}

/// Has the target report a write with remote data.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Announcement {
    pub(crate) len: u64,
    pub(crate) data: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Read {
    pub(crate) ticket: u64,
    pub(crate) len: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Atomic {
    /// 0 unless it fetches.
    pub(crate) ticket: u64,
    /// Remote data, if `has_data` is not 0.
    pub(crate) data: u64,
    pub(crate) count: u32,
    pub(crate) datatype: u8,
    pub(crate) op: u8,
    pub(crate) has_data: u16,
}

/// All of a message but its receiver and its bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    context: Context,
    tag: u64,
    pub(crate) kind: u8,
    remote_data: Option<u64>,
}

impl Header {
    pub(crate) const FLUSH: Self =
        Self { context: REQUESTS, tag: 0, kind: Verb::Flush as u8, remote_data: None };

    #[inline]
    pub(crate) fn message(context: Context, tag: u64, remote_data: Option<u64>) -> Self {
        Self { context, tag, kind: 0, remote_data }
    }

    #[inline]
    pub(crate) fn request(verb: Verb, at: Place) -> Self {
        Self { context: REQUESTS, tag: at.key, kind: verb as u8, remote_data: Some(at.address) }
    }

    #[inline]
    pub(crate) fn acknowledgement(successes: u64, failure: Option<Errno>) -> Self {
        let kind = Verb::Acknowledge as u8;
        Self { context: REQUESTS, kind, ..Self::reply(successes, failure) }
    }

    #[inline]
    pub(crate) fn reply(ticket: u64, failure: Option<Errno>) -> Self {
        Self::message(REPLIES, ticket, failure.map(|Errno(errno)| errno as u64))
    }

    pub(crate) fn farewell(confirmed: u64) -> Self {
        Self { tag: confirmed, kind: Verb::Farewell as u8, ..Self::FLUSH }
    }

    /// The request that describes this message once it is deferred, and its stand-in.
    pub(crate) fn deferral(self, number: u64) -> [Self; 2] {
        [
            Self { context: REQUESTS, tag: number, kind: Verb::Defer as u8, ..self },
            Self { kind: STAND_IN, remote_data: Some(number), ..self },
        ]
    }

    pub(crate) fn can_be_deferred(self) -> bool {
        self.context == TAGGED && self.kind != STAND_IN
    }

    pub(crate) fn is_request(self) -> bool {
        self.context == REQUESTS
    }

    /// Only the program's own messages can fill a receiver, so all others are urgent.
    #[inline]
    pub(crate) fn outgoing(self, to: Contact, bytes: &[u8]) -> Outgoing<'_> {
        let (Self { context, tag, kind, remote_data }, payload) = (self, bytes.into());
        let is_urgent = matches!(context, REQUESTS | REPLIES) || kind == STAND_IN;
        Outgoing { to, context, tag, kind, remote_data, payload, is_urgent }
    }
}

#[inline]
pub(crate) fn place(request: &Envelope) -> Place {
    Place { key: request.tag, address: request.remote_data.unwrap_or_default() }
}

/// What a reply or an acknowledgement says.
#[inline]
pub(crate) fn verdict(answer: &Envelope) -> Result {
    let errno = |code: u64| code.try_into().ok().filter(|&it| it > 0).unwrap_or(FI_EIO);
    answer.remote_data.map_or(Ok(()), |code| Err(Errno(errno(code))))
}
