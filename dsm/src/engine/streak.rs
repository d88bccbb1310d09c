//! Lets signals that follow each other closely share a datagram.
//!
//! A datagram costs its sender as much as dozens of small messages do. So the first signals of a
//! streak go at once, and later ones are *held*: until a thread polls or waits, until the streak has
//! lasted [`HOLD`], or until the service thread looks, which it does within twice that.

use std::time::{Duration, Instant};

pub(super) const HOLD: Duration = Duration::from_micros(50);
/// Less than it takes to send a datagram.
const GAP: Duration = Duration::from_micros(2);
/// A header and its data, as two messages, do not wait.
const SENT_AT_ONCE: u8 = 2;

#[derive(Debug, Default)]
pub(super) struct Streak {
    len: u8,
    ends: Option<Instant>,
    /// Set while the link is on the engine's list of those that hold signals.
    held_since: Option<Instant>,
}

/// What to do with a signal that has just been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Send,
    /// The link must go on the list.
    BeginHolding,
    Hold,
    /// All that are on the list have waited long enough.
    Release,
}

impl Streak {
    #[inline]
    pub(super) fn add(&mut self, now: Instant) -> Verdict {
        let continues = self.ends.is_some_and(|ends| now < ends);
        self.len = if continues { self.len.saturating_add(1) } else { 1 };
        self.extend(now);
        match self.held_since {
            Some(since) if now >= since + HOLD => Verdict::Release,
            _ if self.len <= SENT_AT_ONCE => Verdict::Send,
            Some(_) => Verdict::Hold,
            None => {
                self.held_since = Some(now);
                Verdict::BeginHolding
            }
        }
    }

    /// The time that sending took is no gap.
    #[inline]
    pub(super) fn extend(&mut self, now: Instant) {
        self.ends = Some(now + GAP);
    }

    /// The peer has said something, so the next signal may be an answer that it waits for.
    #[inline]
    pub(super) fn interrupt(&mut self) {
        self.len = 0;
    }

    /// Says that the link is off the list.
    pub(super) fn release(&mut self) {
        self.held_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn verdicts<const N: usize>(
        streak: &mut Streak,
        began: Instant,
        micros: [u64; N],
    ) -> [Verdict; N] {
        micros.map(|micros| streak.add(began + Duration::from_micros(micros)))
    }

    #[test]
    fn only_the_later_signals_of_a_streak_are_held() {
        let (streak, now) = (&mut Streak::default(), Instant::now());
        assert_eq!(verdicts(streak, now, [0, 10, 20, 21]), [Send; 4]);
        assert_eq!(verdicts(streak, now, [22, 23, 30]), [BeginHolding, Hold, Send]);
    }

    #[test]
    fn a_long_streak_is_released_as_it_goes() {
        let (streak, now) = (&mut Streak::default(), Instant::now());
        let all = verdicts::<53>(streak, now, std::array::from_fn(|at| at as u64));
        assert_eq!(all[50..], [Hold, Hold, Release]);
        streak.release();
        assert_eq!(verdicts(streak, now, [53]), [BeginHolding]);
    }

    #[test]
    fn an_answer_is_never_held() {
        let (streak, now) = (&mut Streak::default(), Instant::now());
        for micros in 0..10 {
            assert_eq!(verdicts(streak, now, [micros]), [Send]);
            streak.interrupt();
        }
    }
}
