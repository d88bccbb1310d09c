//! What describes a message, and what selects one.

use std::fmt;

use crate::Payload;

/// Another endpoint, as one endpoint knows it. It means nothing to any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Contact(pub(crate) u32);

impl Contact {
    /// The first that an endpoint makes.
    pub(crate) const OWN: Self = Self(0);

    /// Contacts are numbered from 0 without gaps, so this can index a table.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "endpoint {}", self.0)
    }
}

/// Tells apart the endpoints of one node. A node that has only one uses the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Port(pub u16);

/// One of a receiver's sets of queues. A message matches only receives in its context, and is
/// dropped if that is not [open](crate::Endpoint::open_context).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub u32);

impl Context {
    /// Open at every endpoint.
    pub const DEFAULT: Self = Self(0);
    /// Likewise, for the messages of collective calls.
    pub const COLLECTIVE: Self = Self(1);
}

/// A message to be sent.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    /// The receiver.
    pub to: Contact,
    /// One of the receiver's.
    pub context: Context,
    /// What receives match.
    pub tag: u64,
    /// For the receiver. It is not matched.
    pub kind: u8,
    /// Likewise. A message has room for it only if it is given.
    pub remote_data: Option<u64>,
    /// Its bytes.
    pub payload: Payload<'a>,
    /// It goes even to a receiver that is full. One of more than
    /// [`MAX_URGENT`](crate::Endpoint::MAX_URGENT) bytes must find a posted receive there.
    pub is_urgent: bool,
}

impl<'a> Outgoing<'a> {
    /// An ordinary message in the default context.
    #[inline(always)]
    pub fn new(to: Contact, tag: u64, payload: impl Into<Payload<'a>>) -> Self {
        let (context, payload) = (Context::DEFAULT, payload.into());
        Self { to, context, tag, kind: 0, remote_data: None, payload, is_urgent: false }
    }
}

/// All that is known of a message but its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender. Replies can go to it.
    pub from: Contact,
    /// What the sender gave to [`Endpoint::open`](crate::Endpoint::open).
    pub label: u64,
    /// As sent.
    pub context: Context,
    /// As sent.
    pub tag: u64,
    /// As sent.
    pub kind: u8,
    /// As sent.
    pub remote_data: Option<u64>,
    /// How many bytes it has.
    pub len: usize,
}

/// A message that has arrived whole.
#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    /// Its envelope.
    pub envelope: Envelope,
    /// Its bytes.
    pub data: Vec<u8>,
}

/// The messages that a receive is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// Their context.
    pub context: Context,
    /// Their sender, or `None` for any.
    pub from: Option<Contact>,
    /// Their tag.
    pub tag: u64,
    /// The bits of the tag that do not count.
    pub ignore: u64,
}

impl Pattern {
    /// Only those of its messages that have this very tag.
    #[inline(always)]
    pub fn with_tag(self, tag: u64) -> Self {
        Self { tag, ignore: 0, ..self }
    }

    #[inline(always)]
    pub(crate) fn admits(&self, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && (self.tag ^ envelope.tag) & !self.ignore == 0
            && self.from.is_none_or(|from| from == envelope.from)
    }
}

/// Every message in the default context, of one sender or of all.
impl From<Option<Contact>> for Pattern {
    #[inline(always)]
    fn from(from: Option<Contact>) -> Self {
        Self { context: Context::DEFAULT, from, tag: 0, ignore: u64::MAX }
    }
}
