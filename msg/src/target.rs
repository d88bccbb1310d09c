//! Where the bytes of a receive go, and which messages it takes.

use std::{
    collections::VecDeque,
    fmt,
    marker::PhantomData,
    panic::{self, AssertUnwindSafe},
    process,
    ptr::NonNull,
    slice,
};

use bytemuck::{Pod, allocation::try_zeroed_vec};
use farside_dsm::{Layout, Placement};
use farside_os::cpu::copy;

use crate::Envelope;

/// What a receive wants done with the message that it has matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Choice {
    /// Receive it.
    Take,
    /// Return its envelope once all of it has arrived, and keep it queued.
    Leave,
}

/// Memory for a message, whose size may depend on that message.
///
/// Bytes go there while the sender is still sending. So a receive may prepare a destination for
/// one message and end up with another or with none, and only its result says what is there.
pub trait Destination: Send {
    /// Room for the message, or `None` if there is no memory. Bytes beyond the room are dropped.
    /// It is asked again for each fragment, and must give the same room. It must not use the
    /// endpoint, and a panic aborts the process.
    fn prepare(&mut self, envelope: &Envelope) -> Option<&mut [u8]>;

    /// May take over the buffer of a queued message and return true, to spare the copy.
    fn adopt(&mut self, _envelope: &Envelope, _data: &mut Vec<u8>) -> bool {
        false
    }
}

/// Takes one message after another, each as soon as it is whole, on whichever thread makes progress.
///
/// A message that is given up halfway is never handled. Those of one sender come in order.
pub trait Handler: Destination {
    /// Acts on a message whose bytes are in the room that was prepared last. It must not use the
    /// endpoint, and a panic aborts the process.
    fn handle(&mut self, envelope: &Envelope);
}

impl Destination for [u8] {
    #[inline(always)]
    fn prepare(&mut self, _: &Envelope) -> Option<&mut [u8]> {
        Some(self)
    }
}

impl<D: Destination + ?Sized> Destination for &mut D {
    #[inline(always)]
    fn prepare(&mut self, envelope: &Envelope) -> Option<&mut [u8]> {
        D::prepare(self, envelope)
    }

    fn adopt(&mut self, envelope: &Envelope, data: &mut Vec<u8>) -> bool {
        D::adopt(self, envelope, data)
    }
}

/// It is resized to as many whole elements as the message has.
impl<T: Pod + Send> Destination for Vec<T> {
    #[inline]
    fn prepare(&mut self, envelope: &Envelope) -> Option<&mut [u8]> {
        let count = envelope.len.checked_div(size_of::<T>()).unwrap_or(0);
        if count <= self.capacity() {
            self.resize(count, T::zeroed());
        } else {
            *self = try_zeroed_vec(count).ok()?;
        }
        Some(bytemuck::try_cast_slice_mut(self).unwrap_or_default())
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

/// What a receive does with its message.
pub struct Target<'a>(pub(crate) Room<'a>);

pub(crate) enum Room<'a> {
    Peek,
    Claim,
    /// It leaves a message that is longer or is no multiple of `unit`. With 0, it truncates.
    Bytes {
        out: &'a mut [u8],
        unit: usize,
    },
    Along {
        array: &'a mut [u8],
        layout: &'a Layout,
        unit: usize,
    },
    Chosen {
        choose: &'a mut (dyn FnMut(&Envelope) -> Choice + Send),
        into: &'a mut dyn Destination,
    },
    Many(Box<Many<'a>>),
    Handler(Box<dyn Handler>),
}

/// The owner reads the messages that have arrived, so no reference covers the whole buffer.
pub(crate) struct Many<'a> {
    buffer: NonNull<[u8]>,
    borrow: PhantomData<&'a mut [u8]>,
    /// At most the buffer's length.
    used: usize,
    least: usize,
    /// The messages that are in it and have not been reported, each with its offset.
    pub(crate) arrived: VecDeque<(usize, Envelope)>,
}

// SAFETY: `buffer` stands for a `&mut [u8]`.
unsafe impl Send for Many<'_> {}

impl Many<'_> {
    fn unused(&mut self) -> &mut [u8] {
        let (start, len) = (self.buffer.cast::<u8>(), self.buffer.len());
        // SAFETY: these bytes lie in the buffer, which is borrowed, and no message is in them yet.
        unsafe { slice::from_raw_parts_mut(start.add(self.used).as_ptr(), len - self.used) }
    }

    /// Notes a message that has been written. Returns whether there is room for another.
    pub(crate) fn add(&mut self, envelope: Envelope) -> bool {
        self.arrived.push_back((self.used, envelope));
        self.used = self.buffer.len().min((self.used + envelope.len).next_multiple_of(8));
        self.buffer.len() - self.used >= self.least.max(1)
    }
}

impl<'a> Target<'a> {
    /// Describes the message once it has arrived, and leaves it queued.
    pub fn peek() -> Self {
        Self(Room::Peek)
    }

    /// Takes the message out of the queue as it is, so that no other receive can match it.
    pub fn claim() -> Self {
        Self(Room::Claim)
    }

    /// Receives as much as fits in `out`, and drops the rest.
    #[inline(always)]
    pub fn truncating(out: &'a mut [u8]) -> Self {
        Self(Room::Bytes { out, unit: 0 })
    }

    /// Receives whole elements of `unit` bytes that fit in `out`. Any other message stays queued.
    #[inline(always)]
    pub fn elements(out: &'a mut [u8], unit: usize) -> Self {
        Self(Room::Bytes { out, unit: unit.max(1) })
    }

    /// Like [`Target::elements`], into those that `layout` names. `None` if they are not all in
    /// `array`.
    pub fn along(array: &'a mut [u8], layout: &'a Layout, unit: usize) -> Option<Self> {
        let span = layout.span().start.checked_mul(unit)?..layout.span().end.checked_mul(unit)?;
        array.get(span.clone()).and(layout.len().checked_mul(unit))?;
        Some(match layout.is_contiguous() || unit == 0 {
            true => Self::elements(&mut array[span], unit),
            false => Self(Room::Along { array, layout, unit }),
        })
    }

    /// Asks `choose`, which may be asked again. It must not use the endpoint, and a panic aborts the
    /// process.
    #[inline(always)]
    pub fn chosen(
        choose: &'a mut (dyn FnMut(&Envelope) -> Choice + Send),
        into: &'a mut dyn Destination,
    ) -> Self {
        Self(Room::Chosen { choose, into })
    }

    /// Receives one message after another, each at a multiple of 8 bytes, until fewer than `least`
    /// are left. The last may be truncated. [`Request::next_message`](crate::Request::next_message)
    /// reports them.
    pub fn many(buffer: &'a mut [u8], least: usize) -> Self {
        let (buffer, borrow, arrived) = (buffer.into(), PhantomData, VecDeque::new());
        Self(Room::Many(Box::new(Many { buffer, borrow, used: 0, least, arrived })))
    }

    /// Gives every message that matches to `handler`, and never ends by itself.
    pub fn handler(handler: Box<dyn Handler>) -> Self {
        Self(Room::Handler(handler))
    }

    /// Whether the message's bytes go here.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn takes(&mut self, envelope: &Envelope) -> bool {
        let fits = |room: usize, unit: usize| {
            envelope.len == room || envelope.len < room && envelope.len.is_multiple_of(unit)
        };
        match &mut self.0 {
            Room::Peek | Room::Claim => false,
            Room::Bytes { unit: 0, .. } | Room::Many(_) | Room::Handler(_) => true,
            Room::Bytes { out, unit } => fits(out.len(), *unit),
            Room::Along { layout, unit, .. } => fits(layout.len() * *unit, *unit),
            Room::Chosen { choose, .. } => or_abort(|| choose(envelope)) == Choice::Take,
        }
    }

    /// The room for a message that it [takes](Target::takes), or `None` if there is no memory.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn room(&mut self, envelope: &Envelope) -> Option<Span<'_>> {
        Some(match &mut self.0 {
            Room::Peek | Room::Claim => Span::Adjacent(&mut []),
            Room::Bytes { out, .. } => Span::Adjacent(out),
            Room::Many(many) => Span::Adjacent(many.unused()),
            Room::Chosen { into, .. } => Span::Adjacent(or_abort(|| into.prepare(envelope))?),
            Room::Handler(it) => Span::Adjacent(or_abort(|| it.prepare(envelope))?),
            Room::Along { array, layout, unit } => {
                Span::Along(array, Placement { layout, base: 0, unit: *unit })
            }
        })
    }
}

impl fmt::Debug for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}

/// The memory that one message goes to.
pub(crate) enum Span<'a> {
    Adjacent(&'a mut [u8]),
    Along(&'a mut [u8], Placement<'a>),
}

impl Span<'_> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Adjacent(out) => out.len(),
            Self::Along(_, place) => place.layout.len() * place.unit,
        }
    }

    /// Stores as much of `data` as fits, as the message's bytes from `position` on.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write(&mut self, position: usize, data: &[u8]) {
        let data = &data[..data.len().min(self.len().saturating_sub(position))];
        match self {
            _ if data.is_empty() => {}
            Self::Adjacent(out) => copy::slice(&mut out[position..][..data.len()], data),
            Self::Along(array, place) => {
                place.unpack(array, position, data).expect("the layout was checked");
            }
        }
    }

    /// Reads back the first bytes of a message that fits.
    pub(crate) fn read(&self, out: &mut [u8]) {
        match self {
            Self::Adjacent(bytes) => copy::slice(out, &bytes[..out.len()]),
            Self::Along(array, place) => place.pack(array, 0, out).expect("the layout was checked"),
        }
    }
}

/// Runs a program's code in the midst of matching, on any thread, where a panic could not be undone.
#[inline(always)]
pub(crate) fn or_abort<R>(callback: impl FnOnce() -> R) -> R {
    panic::catch_unwind(AssertUnwindSafe(callback)).unwrap_or_else(|_| process::abort())
}
