//! One step of a schedule: bytes go to one rank while others come from another.
//!
//! A short leg is sent at once. Each message of a longer one waits until the receiver says that it
//! has posted the receive, so the receiver's heap holds at most one short leg for each step.

use std::{collections::VecDeque, mem, ops::Range, ptr, slice, sync::Mutex};

use bytemuck::Pod;
use farside_dsm::Broken;
use farside_msg::{Completion, Endpoint, Request, Target};
use farside_os::cpu::copy;
use farside_runtime::{Error, Result};

use super::schedule::Exchange;
use crate::{
    team::{
        fold::{self, Fold},
        transfer::{Purpose, Transfer},
    },
    unpoisoned,
};

/// The most bytes that are staged as one message: two batches of datagrams.
const CHUNK: usize = 120 << 10;
// An element must fit, to be folded on arrival.
const _: () = assert!(CHUNK >= fold::MAX_ELEMENT);
/// How many receives are posted at a time.
const WINDOW: usize = 4;
/// How many messages a rank sends before it first receives. With more than `WINDOW`, ranks that send
/// in a ring would all wait.
const HEAD_START: usize = 2;

/// Bytes that go to or come from one rank. Both ends must give pieces of the same lengths.
#[derive(Default)]
pub(in crate::team) struct Leg {
    pub(super) rank: usize,
    pub(super) pieces: [Range<usize>; 2],
}

impl Leg {
    pub(super) fn new(rank: usize, bytes: Range<usize>) -> Self {
        Self { rank, pieces: [bytes, 0..0] }
    }

    pub(super) fn is_short(&self) -> bool {
        self.pieces.iter().map(Range::len).sum::<usize>() <= Endpoint::MAX_URGENT
    }

    pub(super) fn messages(&self, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
        self.pieces.iter().flat_map(move |piece| {
            piece.clone().step_by(most).map(move |start| start..start + most.min(piece.end - start))
        })
    }

    fn fits(&self, len: usize) -> bool {
        self.pieces.iter().all(|piece| piece.end <= len)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let meet = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
        self.pieces.iter().any(|a| other.pieces.iter().any(|b| meet(a, b)))
    }
}

/// What the legs of an exchange index.
pub(in crate::team) enum Buffers<'a> {
    /// The legs are disjoint, or equal and staged. If equal, each byte is sent before it is changed.
    Same(&'a mut [u8]),
    Apart(&'a [u8], &'a mut [u8]),
}

/// What becomes of bytes that arrive. Unless they go direct they are staged, in chunks that stay in
/// the cache. Both ends must agree on which.
#[derive(Clone, Copy)]
pub(in crate::team) enum Arrival<'a> {
    /// They go straight to their place.
    Direct,
    Replaces,
    /// They are the left operand.
    Precedes(&'a Fold<'a>),
    /// They are the right operand.
    Follows(&'a Fold<'a>),
}

impl Arrival<'_> {
    /// A chunk has whole elements where they fit, so that it can be folded on arrival.
    pub(super) fn longest_message(self, element_size: usize) -> usize {
        match self {
            Self::Direct => usize::MAX,
            _ => CHUNK - CHUNK % element_size.clamp(1, CHUNK),
        }
    }

    fn apply(self, staged: &mut [u8], place: &mut [u8]) {
        match self {
            Self::Follows(fold) => return (fold.apply)(place, staged),
            Self::Precedes(fold) => (fold.apply)(staged, place),
            Self::Direct | Self::Replaces => {}
        }
        copy::slice(place, staged);
    }
}

impl Exchange for Transfer {
    async fn exchange(
        &self,
        buffers: Buffers<'_>,
        outgoing: Leg,
        incoming: Leg,
        arrival: Arrival<'_>,
    ) -> Result<()> {
        let is_staged = !matches!(arrival, Arrival::Direct);
        let (source, target): (*const [u8], *mut [u8]) = match buffers {
            Buffers::Same(bytes) => {
                assert!(
                    !outgoing.overlaps(&incoming)
                        || is_staged && outgoing.pieces == incoming.pieces
                );
                let bytes = ptr::from_mut(bytes);
                (bytes, bytes)
            }
            Buffers::Apart(source, target) => (source, target),
        };
        assert!(outgoing.fits(source.len()) && incoming.fits(target.len()));
        let most = arrival.longest_message(self.call.element_size);
        let (mut unsent, mut unposted) =
            (outgoing.messages(most), incoming.messages(most).enumerate());
        let mut staging = Staging::take(is_staged && incoming.messages(most).next().is_some())?;
        let staging = ptr::from_mut(&mut staging.0[..]);
        // They are dropped before the memory that they use.
        let (mut sends, mut receives, mut readies) = (VecDeque::new(), VecDeque::new(), Vec::new());
        loop {
            for (nth, place) in unposted.by_ref().take(WINDOW - receives.len()) {
                let slot = nth % WINDOW * CHUNK;
                let room = match is_staged {
                    true => part(staging, slot..slot + place.len()),
                    false => part(target, place.clone()),
                };
                // SAFETY: the room lies in its buffer. No send reads it, and the receive that last
                // had this slot has ended.
                let receive = unsafe {
                    self.start_receive(
                        incoming.rank,
                        Purpose::Data,
                        Target::truncating(&mut *room),
                    )?
                };
                receives.push_back((receive, room, place));
                if !incoming.is_short() {
                    readies.retain(|ready: &Request<'_>| ready.inspect(|_| ()).is_none());
                    readies.push(self.say_ready(incoming.rank)?);
                }
            }
            for place in unsent.by_ref().take(HEAD_START - sends.len()) {
                if !outgoing.is_short() {
                    self.await_ready(outgoing.rank).await?;
                }
                // SAFETY: the bytes lie in the source, and change only after this send has ended.
                let send = unsafe {
                    let bytes =
                        slice::from_raw_parts(source.cast::<u8>().add(place.start), place.len());
                    self.start_send(outgoing.rank, Purpose::Data, bytes.into())
                };
                // Newest first. If an older one were cancelled first, this would take its receive.
                sends.push_front(send.map_err(|error| self.failure_at(outgoing.rank, error))?);
            }
            // It stays queued while it is awaited, so that it is cancelled last.
            if let Some(send) = sends.back_mut() {
                self.complete(outgoing.rank, send).await?;
                sends.pop_back();
            } else if receives.is_empty() {
                break;
            }
            let Some((receive, room, place)) = receives.pop_front() else { continue };
            match self.complete(incoming.rank, receive).await? {
                Completion::Received(envelope) if envelope.len == place.len() => {}
                _ => return Err(self.fail(Broken::Mismatched(incoming.rank))),
            }
            if is_staged {
                // SAFETY: the receive into this room has ended, and so has any send of this place.
                unsafe { arrival.apply(&mut *room, &mut *part(target, place)) };
            }
        }
        for ready in readies {
            self.complete(incoming.rank, ready).await?;
        }
        Ok(())
    }
}

impl Transfer {
    fn say_ready(&self, to: usize) -> Result<Request<'static>> {
        // SAFETY: the payload is static.
        let started = unsafe { self.start_send(to, Purpose::Ready, (&[][..]).into()) };
        started.map_err(|error| self.failure_at(to, error))
    }

    async fn await_ready(&self, from: usize) -> Result<()> {
        // SAFETY: the target is static.
        let receive =
            unsafe { self.start_receive(from, Purpose::Ready, Target::truncating(&mut []))? };
        self.complete(from, receive).await.map(drop)
    }
}

fn part(whole: *mut [u8], range: Range<usize>) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(whole.cast::<u8>().wrapping_add(range.start), range.len())
}

/// A slot for each posted receive. The process keeps one set, as fresh pages cost more than a fold.
struct Staging(Vec<u8>);

static SPARE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

impl Staging {
    fn take(is_needed: bool) -> Result<Self> {
        if !is_needed {
            return Ok(Self(Vec::new()));
        }
        let spare = mem::take(&mut *unpoisoned(SPARE.lock()));
        if spare.is_empty() { zeroed(WINDOW * CHUNK).map(Self) } else { Ok(Self(spare)) }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            mem::swap(&mut self.0, &mut *unpoisoned(SPARE.lock()));
        }
    }
}

/// Working space.
pub(in crate::team) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        let bytes = len.saturating_mul(size_of::<T>());
        let problem =
            format!("a collective could not allocate {bytes} bytes; call it on less at a time");
        Error::Library(problem.into())
    })
}
