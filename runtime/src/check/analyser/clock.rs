//! Vector clocks. All threads of a rank share one.

/// A moment in one rank's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) rank: usize,
    pub(super) time: u64,
}

/// For each rank of the job, the latest of its times that is known to be past. Times start at 1.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(Vec<Times>);

#[derive(Clone, Copy, Debug, Default)]
struct Times {
    known: u64,
    /// The same without what was [learned by chance](Clock::learn_by_chance).
    certain: u64,
}

impl Clock {
    pub(super) fn at_start(rank: usize) -> Self {
        let mut times = vec![Times::default(); rank + 1];
        times[rank] = Times { known: 1, certain: 1 };
        Self(times)
    }

    pub(super) fn stamp(&self, rank: usize) -> Stamp {
        Stamp { rank, time: self.0.get(rank).map_or(0, |times| times.known) }
    }

    pub(super) fn knows(&self, stamp: Stamp) -> bool {
        stamp.time <= self.stamp(stamp.rank).time
    }

    pub(super) fn knows_for_certain(&self, stamp: Stamp) -> bool {
        stamp.time <= self.0.get(stamp.rank).map_or(0, |times| times.certain)
    }

    pub(super) fn knows_all(&self, other: &Self) -> bool {
        other.0.iter().enumerate().all(|(rank, it)| self.knows(Stamp { rank, time: it.known }))
    }

    pub(super) fn learn(&mut self, other: &Self) {
        self.learn_by_chance(other);
        self.0
            .iter_mut()
            .zip(&other.0)
            .for_each(|(own, it)| own.certain = own.certain.max(it.certain));
    }

    /// For an order that the program did not ask for, and that another run may reverse.
    pub(super) fn learn_by_chance(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), Times::default());
        self.0.iter_mut().zip(&other.0).for_each(|(own, it)| own.known = own.known.max(it.known));
    }

    /// Tells `other` all that `rank`, whose clock this is, has done and seen so far.
    pub(super) fn release(&mut self, rank: usize, other: &mut Self) {
        other.learn(self);
        let time = self.0[rank].known + 1;
        self.0[rank] = Times { known: time, certain: time };
    }

    /// What all of `clocks` know.
    pub(super) fn common<'a>(mut clocks: impl Iterator<Item = &'a Self>) -> Self {
        let first = clocks.next().cloned().unwrap_or_default();
        clocks.fold(first, |Self(mut common), other| {
            common.truncate(other.0.len());
            for (own, it) in common.iter_mut().zip(&other.0) {
                *own =
                    Times { known: own.known.min(it.known), certain: own.certain.min(it.certain) };
            }
            Self(common)
        })
    }
}
