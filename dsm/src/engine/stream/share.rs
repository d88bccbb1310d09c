//! Divides one socket's buffer among the peers that are sending to it in bulk.
//!
//! If each were offered all of it, they would overflow it together whenever the reader paused.

use std::time::{Duration, Instant};

use super::Stream;

/// Many round trips of a local network.
const PERIOD: Duration = Duration::from_millis(10);
/// Less than this at once is a request or an acknowledgement.
const LEAST_BULK_BYTES: usize = 1000;
/// Enough for a loss to be noticed without a probe.
const LEAST_SHARE: usize = 4;

pub(crate) struct Shares {
    capacity: usize,
    /// Counts from 1, as a new stream has been seen in period 0.
    period: u64,
    period_end: Instant,
    senders: usize,
    senders_before: usize,
}

impl Shares {
    /// For a buffer that holds `capacity` Ethernet-sized datagrams.
    pub fn new(capacity: usize, now: Instant) -> Self {
        Self { capacity, period: 1, period_end: now + PERIOD, senders: 0, senders_before: 0 }
    }

    /// Notes what a stream has received since the last call, and sets the window that it offers.
    #[inline]
    pub fn allot(&mut self, now: Instant, stream: &mut Stream) {
        if std::mem::take(&mut stream.recent_bytes) < LEAST_BULK_BYTES {
            return;
        }
        if now >= self.period_end {
            self.senders_before = std::mem::take(&mut self.senders);
            (self.period, self.period_end) = (self.period + 1, now + PERIOD);
        }
        if std::mem::replace(&mut stream.bulk_period, self.period) != self.period {
            self.senders += 1;
        }
        let share = self.capacity / self.senders.max(self.senders_before);
        stream.inbox.offer(share.max(LEAST_SHARE));
    }
}
