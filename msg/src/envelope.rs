//! Contacts, envelopes, and the arguments of a receive.

use std::{fmt, time::Instant};

use bytemuck::{Pod, allocation::try_zeroed_vec};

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

/// All that is known of a message but its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender. Replies can go to it.
    pub from: Contact,
    /// What the sender gave to [`Endpoint::open`](crate::Endpoint::open).
    pub label: u64,
    /// As sent.
    pub tag: u64,
    /// As sent.
    pub kind: u8,
    /// The bytes of data.
    pub len: usize,
}

/// What a receive wants done with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Choice {
    /// Keep it queued, and look on.
    Pass,
    /// Receive it.
    Take,
    /// Return its envelope once all of it has arrived, and keep it queued.
    Leave,
}

/// How long a receive waits.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Wait<'a> {
    /// It only looks at what has arrived.
    Never,
    /// Until a message matches.
    Forever,
    /// Until this time.
    Until(Instant),
    /// Until this says to give up. It is asked at least every 50 ms, and then follows a last look.
    Unless(&'a dyn Fn() -> bool),
}

impl Wait<'_> {
    /// Whether it is time to give up.
    pub fn is_over(self) -> bool {
        match self {
            Self::Never => true,
            Self::Forever => false,
            Self::Until(deadline) => Instant::now() >= deadline,
            Self::Unless(give_up) => give_up(),
        }
    }

    pub(crate) fn deadline(self) -> Option<Instant> {
        if let Self::Until(deadline) = self { Some(deadline) } else { None }
    }
}

impl fmt::Debug for Wait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("Never"),
            Self::Forever => f.write_str("Forever"),
            Self::Until(deadline) => write!(f, "Until({deadline:?})"),
            Self::Unless(_) => f.write_str("Unless(..)"),
        }
    }
}

/// Where a receive puts a message's data.
///
/// Data goes there while the sender is still sending. So a receive may prepare a destination for
/// one message and end up with another or with none, and only its result says what is there.
///
/// ```
/// # use farside_dsm::{Config, Key, Node};
/// # use farside_msg::{Choice, Destination, Endpoint, Envelope, Wait};
/// # use std::sync::Arc;
/// # let node = Arc::new(Node::new(Config::new(Key::random()?))?);
/// # let endpoint = Endpoint::open(node.clone(), 0)?;
/// # let myself = endpoint.contact(node.address())?;
/// struct Discard;
///
/// impl Destination for Discard {
///     fn prepare(&mut self, _: &Envelope) -> Option<&mut [u8]> {
///         Some(&mut [])
///     }
/// }
///
/// endpoint.send(myself, 0, 0, b"hello")?;
/// let envelope = endpoint.receive(None, |_| Choice::Take, &mut Discard, Wait::Forever)?;
/// assert_eq!(envelope.unwrap().len, 5);
/// # Ok::<(), farside_msg::Error>(())
/// ```
pub trait Destination {
    /// Room for the message, or `None` if there is no memory. Data beyond the room is dropped.
    fn prepare(&mut self, envelope: &Envelope) -> Option<&mut [u8]>;

    /// May take over the buffer of a queued message and return true, to spare the copy.
    fn adopt(&mut self, _envelope: &Envelope, _data: &mut Vec<u8>) -> bool {
        false
    }
}

impl Destination for [u8] {
    #[inline(always)]
    fn prepare(&mut self, _: &Envelope) -> Option<&mut [u8]> {
        Some(self)
    }
}

/// It is resized to as many whole elements as the message has.
impl<T: Pod> Destination for Vec<T> {
    #[inline]
    fn prepare(&mut self, envelope: &Envelope) -> Option<&mut [u8]> {
        let count = envelope.len.checked_div(size_of::<T>()).unwrap_or(0);
        if count <= self.capacity() {
            self.resize(count, T::zeroed());
        } else {
            *self = try_zeroed_vec(count).ok()?;
        }
        Some(bytemuck::cast_slice_mut(self))
    }

    fn adopt(&mut self, envelope: &Envelope, data: &mut Vec<u8>) -> bool {
        // A buffer that is in use again and again is worth more than a small copy.
        if align_of::<T>() != 1 || envelope.len <= self.capacity().min(4096) {
            return false;
        }
        match bytemuck::allocation::try_cast_vec(std::mem::take(data)) {
            Ok(elements) => *self = elements,
            Err((_, bytes)) => *data = bytes,
        }
        data.len() != envelope.len
    }
}
