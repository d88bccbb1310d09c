//! Choosing how a long message is copied, by what each way has cost.
//!
//! One copy by the kernel can take a third of the time of the ring's two, or twice as long. Stores past
//! the caches halve the ring's time between cores that share no cache, and nearly double it between
//! cores that do. Which holds is hidden in a virtual machine, and changes when a process moves.

use std::time::Duration;

/// A shorter message always goes the [cached](Way::Cached) way.
pub(super) const LEAST_TIMED: usize = 16 << 10;
/// Each is for messages four times as long as the one before.
const CLASSES: usize = 5;
/// A dearer way is tried again after so many messages: soon at first, and then ever more seldom.
const TRIAL_PERIODS: [u32; 2] = [2, 256];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// The receiver copies it out of the sender's process.
    Offer,
    /// Through the ring.
    Cached,
    /// Through the ring, by stores that go past the caches.
    Streamed,
}

/// Nanoseconds of copying for a MiB.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cost(pub(super) f32);

impl Cost {
    pub(super) fn of(copying: Duration, len: usize) -> Self {
        Self(copying.as_nanos() as f32 * (1 << 20) as f32 / len as f32)
    }
}

#[derive(Debug, Default)]
pub(super) struct CopyCosts([[[Class; 2]; 2]; CLASSES]);

/// What decides a message's class.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shipment {
    pub(super) len: usize,
    /// Whether the sender has other requests. If not, the ring's two copies run side by side.
    pub(super) is_busy: bool,
    pub(super) can_be_offered: bool,
}

#[derive(Debug, Default)]
struct Class {
    /// Each [`Way`]'s [`Cost`]. 0 until it has been tried.
    costs: [f32; 3],
    period: u32,
    since_trial: u32,
    last: Option<Way>,
    last_trial: Option<Way>,
}

impl Class {
    /// The cheapest way, and the one to try next.
    fn ways(&self, shipment: Shipment) -> [Way; 2] {
        let mut all = [Way::Offer, Way::Cached, Way::Streamed];
        let allowed = &mut all[usize::from(!shipment.can_be_offered)..];
        allowed.sort_by(|&a, &b| self.costs[a as usize].total_cmp(&self.costs[b as usize]));
        let is_repeat = self.last_trial == Some(allowed[1]);
        [allowed[0], allowed[if is_repeat { allowed.len() - 1 } else { 1 }]]
    }
}

impl CopyCosts {
    fn class(&mut self, Shipment { len, is_busy, can_be_offered }: Shipment) -> &mut Class {
        let size = ((len / LEAST_TIMED).max(1).ilog2() as usize / 2).min(CLASSES - 1);
        &mut self.0[size][usize::from(is_busy)][usize::from(can_be_offered)]
    }

    pub(super) fn choose(&mut self, shipment: Shipment) -> Way {
        let class = self.class(shipment);
        let [cheapest, trial] = class.ways(shipment);
        let is_due = class.costs[cheapest as usize] > 0.0 && class.since_trial >= class.period;
        if is_due { trial } else { cheapest }
    }

    pub(super) fn note(&mut self, way: Way, shipment: Shipment, Cost(sample): Cost) {
        let class = self.class(shipment);
        // The caches are still as another way left them.
        if class.last.replace(way) != Some(way) {
            return;
        }
        let sample = sample.max(1.0);
        let ([cheapest, _], cost) = (class.ways(shipment), &mut class.costs[way as usize]);
        // One preemption must not turn the choice.
        *cost = if *cost == 0.0 { sample } else { sample.min(*cost * 1.25) };
        class.since_trial += 1;
        if class.ways(shipment)[0] != cheapest {
            (class.period, class.since_trial) = (TRIAL_PERIODS[0], 0);
        } else if way != cheapest {
            class.period = (4 * class.period).clamp(TRIAL_PERIODS[0], TRIAL_PERIODS[1]);
            (class.since_trial, class.last_trial) = (0, Some(way));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OFFERABLE: Shipment = Shipment { len: 1 << 20, is_busy: true, can_be_offered: true };

    /// How many of so many messages go each way, given the microseconds of each.
    fn send(costs: &mut CopyCosts, count: usize, what: Shipment, micros: [u64; 3]) -> [usize; 3] {
        let mut counts = [0; 3];
        for _ in 0..count {
            let way = costs.choose(what);
            costs.note(way, what, Cost::of(Duration::from_micros(micros[way as usize]), what.len));
            counts[way as usize] += 1;
        }
        counts
    }

    #[test]
    fn it_settles_on_the_cheapest_way_for_each_size_and_follows_a_change() {
        let (costs, shorter) = (&mut CopyCosts::default(), Shipment { len: 1 << 16, ..OFFERABLE });
        // A trial takes two messages, and the first thousand have nine.
        assert!(send(costs, 1000, OFFERABLE, [130, 210, 300])[0] >= 1000 - 2 * 9);
        assert!(send(costs, 1000, shorter, [30, 20, 10])[2] >= 1000 - 2 * 9);
        assert!(send(costs, 1000, OFFERABLE, [450, 210, 300])[0] <= 30);
        assert!(send(costs, 1000, OFFERABLE, [130, 210, 300])[0] >= 450);
        assert!(send(costs, 1000, OFFERABLE, [130, 210, 70])[2] >= 450);
    }

    #[test]
    fn a_message_that_cannot_be_offered_never_is() {
        let (costs, blocking) =
            (&mut CopyCosts::default(), Shipment { can_be_offered: false, ..OFFERABLE });
        let [offered, _, streamed] = send(costs, 1000, blocking, [1, 200, 100]);
        assert!(offered == 0 && streamed >= 1000 - 2 * 8);
        let [offered, cached, _] = send(costs, 1000, blocking, [1, 50, 100]);
        assert!(offered == 0 && cached >= 700);
    }

    #[test]
    fn first_copies_that_fault_their_pages_in_are_soon_forgotten() {
        let costs = &mut CopyCosts::default();
        assert_eq!(send(costs, 2, OFFERABLE, [2000, 210, 300]), [2, 0, 0]);
        assert!(send(costs, 40, OFFERABLE, [130, 210, 300])[0] >= 18);
    }
}
