//! Finds how large a datagram the path carries, in the manner of RFC 8899.
//!
//! Nothing here trusts ICMP to arrive. The size rises only when the peer echoes a padded trial, and
//! falls to the next of [`FALLBACKS`] when large datagrams keep vanishing while later ones get through.
//! Trials go only beside bulk data, whose acknowledgements also judge them, so there is no timer
//! and an idle link costs nothing.

use std::time::{Duration, Instant};

use super::inbox::REORDERING_PACKETS;
use super::number::PacketNumber;
use super::wire::{BASE_DATAGRAM, LEAST_DATAGRAM, MAX_DATAGRAM, aligned};

/// The middle one is for an IPv4 MTU of 552, the least that Linux takes from ICMP.
const FALLBACKS: [usize; 3] = [BASE_DATAGRAM, aligned(524), LEAST_DATAGRAM];

const TRIES: u8 = 3;
/// Round trips in which a large datagram was lost and none as large arrived.
const BLACK_HOLE_ROUNDS: u8 = 4;
/// How long a size that failed is not tried again.
const MEMORY: Duration = Duration::from_secs(30);

/// How many Ethernet-sized datagrams take as much of a socket's buffer as one of `size` does. The
/// kernel allocates in powers of two.
pub(super) fn weight(size: usize) -> usize {
    (size + 512).next_power_of_two().div_ceil(2048)
}

pub(super) struct Path {
    size: usize,
    /// The most that this host would send whole.
    ceiling: usize,
    /// The least size that has failed its trial, and until when that is believed.
    too_large: Option<(usize, Instant)>,
    trial: Option<Trial>,
    suspicion: Suspicion,
}

struct Trial {
    size: usize,
    tries: u8,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingBulk,
    Due,
    Sent(PacketNumber),
}

#[derive(Default)]
struct Suspicion {
    size: usize,
    rounds: u8,
    next_round: PacketNumber,
}

impl Path {
    /// Starts from the belief that `size` gets through.
    pub fn new(size: usize) -> Self {
        let size = bounded(size);
        Self { size, ceiling: size, too_large: None, trial: None, suspicion: Suspicion::default() }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn set_ceiling(&mut self, ceiling: usize) {
        self.ceiling = bounded(ceiling);
        self.size = self.size.min(self.ceiling);
        self.trial.take_if(|trial| trial.size > self.ceiling);
    }

    /// Makes a trial due, if there is anything left to learn.
    pub fn on_bulk(&mut self, now: Instant) {
        if self.trial.is_none() && self.size < self.ceiling {
            self.too_large.take_if(|(_, until)| now >= *until);
            self.trial = self.candidate().map(|size| Trial { size, tries: 0, stage: Stage::Due });
        }
        if let Some(trial) = self.trial.as_mut().filter(|it| it.stage == Stage::AwaitingBulk) {
            trial.stage = Stage::Due;
        }
    }

    /// The ceiling is nearly always right, so it goes first. After that, the search bisects.
    fn candidate(&self) -> Option<usize> {
        let size = match self.too_large {
            Some((too_large, _)) if too_large <= self.ceiling => {
                aligned(self.size.midpoint(too_large))
            }
            _ => self.ceiling,
        };
        (size > self.size).then_some(size)
    }

    #[inline]
    pub fn has_trial_due(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.stage == Stage::Due)
    }

    /// The size of the trial that is due. The caller must send it as `packet`.
    pub fn take_trial(&mut self, packet: PacketNumber) -> Option<usize> {
        let trial = self.trial.as_mut().filter(|trial| trial.stage == Stage::Due)?;
        (trial.stage, trial.tries) = (Stage::Sent(packet), trial.tries + 1);
        Some(trial.size)
    }

    pub fn on_echo(&mut self, size: usize) {
        if self.trial.take_if(|trial| trial.size == size).is_some() {
            self.size = size;
        }
    }

    /// An echo goes ahead of all else, so a trial that is overtaken without one has failed.
    #[inline]
    pub fn on_reported(&mut self, now: Instant, newest: PacketNumber) {
        if let Some(trial) = &mut self.trial
            && matches!(trial.stage, Stage::Sent(sent) if newest.0 >= sent.0 + REORDERING_PACKETS)
        {
            trial.stage = Stage::AwaitingBulk;
            if trial.tries == TRIES {
                (self.too_large, self.trial) = (Some((trial.size, now + MEMORY)), None);
            }
        }
    }

    #[inline]
    pub fn on_acknowledged(&mut self, size: usize) {
        if size >= self.suspicion.size {
            self.suspicion.rounds = 0;
        }
    }

    pub fn on_lost(&mut self, packet: PacketNumber, size: usize, next_packet: PacketNumber) {
        let Some(fallback) = FALLBACKS.into_iter().find(|&it| it < size) else { return };
        if size > self.size || packet < self.suspicion.next_round {
            return;
        }
        let rounds = self.suspicion.rounds + 1;
        self.suspicion = Suspicion { size, rounds, next_round: next_packet };
        if rounds == BLACK_HOLE_ROUNDS {
            // If that was only bad luck, the next trial restores the size.
            *self = Self { size: fallback, ..Self::new(self.ceiling) };
        }
    }
}

fn bounded(size: usize) -> usize {
    aligned(size.clamp(LEAST_DATAGRAM, MAX_DATAGRAM))
}
