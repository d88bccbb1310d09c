//! Choosing between the ring and an offer, by what each has cost.
//!
//! One copy by the kernel can take a third of the time of the ring's two, or twice as long. That
//! depends on which cache has the bytes, on the buffers' alignment, and on where the two sides run.

use std::time::Duration;

/// A shorter message always goes through the ring.
pub(super) const LEAST_OFFERED: usize = 16 << 10;
/// Each is for messages four times as long as the one before.
const CLASSES: usize = 5;
/// The dearer way is tried again after so many messages: soon at first, and then ever more seldom.
const TRIAL_PERIODS: [u32; 2] = [2, 256];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Offer,
    Ring,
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
pub(super) struct CopyCosts([[Class; 2]; CLASSES]);

/// What decides a message's class.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shipment {
    pub(super) len: usize,
    /// Whether the sender has other requests. If not, the ring's two copies run side by side.
    pub(super) is_busy: bool,
}

#[derive(Debug, Default)]
struct Class {
    /// Each [`Way`]'s [`Cost`]. 0 until it has been tried.
    costs: [f32; 2],
    period: u32,
    since_trial: u32,
    last: Option<Way>,
}

impl Class {
    fn ways(&self) -> [Way; 2] {
        if self.costs[0] <= self.costs[1] {
            [Way::Offer, Way::Ring]
        } else {
            [Way::Ring, Way::Offer]
        }
    }
}

impl CopyCosts {
    fn class(&mut self, Shipment { len, is_busy }: Shipment) -> &mut Class {
        &mut self.0[((len / LEAST_OFFERED).max(1).ilog2() as usize / 2).min(CLASSES - 1)]
            [usize::from(is_busy)]
    }

    pub(super) fn choose(&mut self, shipment: Shipment) -> Way {
        let class = self.class(shipment);
        let is_trial = !class.costs.contains(&0.0) && class.since_trial >= class.period;
        class.ways()[usize::from(is_trial)]
    }

    pub(super) fn note(&mut self, way: Way, shipment: Shipment, Cost(sample): Cost) {
        let class = self.class(shipment);
        // The caches are still as the other way left them.
        if class.last.replace(way) != Some(way) {
            return;
        }
        let sample = sample.max(1.0);
        let ([cheaper, _], cost) = (class.ways(), &mut class.costs[way as usize]);
        // One preemption must not turn the choice.
        *cost = if *cost == 0.0 { sample } else { sample.min(*cost * 1.25) };
        class.since_trial += 1;
        if class.ways()[0] != cheaper {
            (class.period, class.since_trial) = (TRIAL_PERIODS[0], 0);
        } else if way != cheaper {
            (class.period, class.since_trial) =
                ((4 * class.period).clamp(TRIAL_PERIODS[0], TRIAL_PERIODS[1]), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of so many messages are offered, given the microseconds of each way.
    fn offers(costs: &mut CopyCosts, messages: usize, len: usize, micros: [u64; 2]) -> usize {
        let send = |_: &usize| {
            let shipment = Shipment { len, is_busy: true };
            let way = costs.choose(shipment);
            costs.note(way, shipment, Cost::of(Duration::from_micros(micros[way as usize]), len));
            way == Way::Offer
        };
        (0..messages).filter(send).count()
    }

    #[test]
    fn it_settles_on_the_cheaper_way_for_each_size_and_follows_a_change() {
        let mut costs = CopyCosts::default();
        // A trial takes two messages, and the first thousand have nine.
        assert!(offers(&mut costs, 1000, 1 << 20, [130, 210]) >= 1000 - 2 * 9);
        assert!(offers(&mut costs, 1000, 1 << 16, [30, 10]) <= 2 * 9);
        assert!(offers(&mut costs, 1000, 1 << 20, [450, 210]) <= 30);
        assert!(offers(&mut costs, 1000, 1 << 20, [130, 210]) >= 700);
    }

    #[test]
    fn first_copies_that_fault_their_pages_in_are_soon_forgotten() {
        let mut costs = CopyCosts::default();
        assert_eq!(offers(&mut costs, 2, 1 << 20, [2000, 210]), 2);
        assert!(offers(&mut costs, 30, 1 << 20, [130, 210]) >= 18);
    }
}
