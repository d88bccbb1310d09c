//! One cache line that carries a pair's smallest messages both ways, in coherent memory.
//!
//! In a ring, a message costs two moves of a line: the sender takes it from the receiver that polls
//! it, and the receiver takes it back. Here the receiver polls by fetching the line for writing, so
//! its reply goes into a line that it already owns, and a message costs one move.

use std::{
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use farside_dsm::{Backoff, Remote};
use farside_os::cpu::prefetch_to_write;

use super::{control::FastboxSlot, format::FastboxCell};

/// Shared by the two halves at one endpoint. It only steers choices between ways that are all
/// correct, so it needs no ordering, and an update may be lost.
#[derive(Debug, Default)]
pub(crate) struct FastboxState {
    /// Whether the last message between the two came in.
    last_was_received: AtomicBool,
    /// Whether it has sent by the fastbox, and has not waited for the reply yet.
    has_just_sent: AtomicBool,
    /// How often it has polled for the reply that is due.
    polls: AtomicU32,
    backoff: Backoff<2>,
}

/// The line lies in the control segment of the endpoint whose node has the lower identity.
#[derive(Debug)]
pub(crate) struct Fastbox {
    slot: NonNull<FastboxCell>,
    _control: Remote,
    state: Arc<FastboxState>,
}

// SAFETY: only atomics are reached through the pointer, in a mapping that belongs to no thread.
unsafe impl Send for Fastbox {}

impl Fastbox {
    /// The half for messages to the owner of `control`, or that for messages from it.
    pub(crate) fn new(
        control: &Remote,
        fastbox_slot: FastboxSlot,
        to_owner: bool,
        state: Arc<FastboxState>,
    ) -> Option<Self> {
        let offset = fastbox_slot.offset() + usize::from(to_owner) * size_of::<FastboxCell>();
        let base =
            control.mapping().filter(|_| offset + size_of::<FastboxCell>() <= control.len())?;
        // SAFETY: the slot lies in the segment.
        let slot = unsafe { base.add(offset).cast() };
        Some(Self { slot, _control: control.clone(), state })
    }

    #[inline(always)]
    pub(crate) fn cell(&self) -> &FastboxCell {
        // SAFETY: `new` checked its bounds, a fastbox slot is aligned to a line, and `control`
        // keeps it mapped. It is all atomics, valid for any bits that a peer may write.
        unsafe { self.slot.as_ref() }
    }

    /// Whether the message that is being sent is a reply. A stream in one direction is faster in
    /// the ring, where the sender need not look before it writes.
    #[inline(always)]
    pub(crate) fn take_turn(&self) -> bool {
        let last_was_received = self.state.last_was_received.load(Relaxed);
        self.state.last_was_received.store(false, Relaxed);
        last_was_received
    }

    #[inline(always)]
    pub(crate) fn give_turn(&self) {
        self.state.last_was_received.store(true, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn note_sent(&self) {
        self.state.has_just_sent.store(true, Relaxed);
    }

    /// Pauses before the first poll for a reply, which would take the line from the other side.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn back_off(&self) {
        let FastboxState { has_just_sent, polls, backoff, .. } = &*self.state;
        if has_just_sent.load(Relaxed) {
            has_just_sent.store(false, Relaxed);
            backoff.learn(polls.load(Relaxed));
            polls.store(0, Relaxed);
            backoff.pause();
        }
    }

    /// Precedes a poll. It fetches the line for writing, if a reply is due.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn prefetch(&self) {
        let FastboxState { last_was_received, polls, .. } = &*self.state;
        if !last_was_received.load(Relaxed) {
            prefetch_to_write(self.slot.as_ptr().cast());
            polls.store(polls.load(Relaxed).saturating_add(1), Relaxed);
        }
    }
}
