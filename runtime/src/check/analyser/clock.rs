//! Vector clocks. All threads of a rank share one.

/// A moment in one rank's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) rank: usize,
    pub(super) time: u64,
}

/// For each rank of the job, the latest of its times that is known to be past. Times start at 1.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(Vec<u64>);

impl Clock {
    pub(super) fn at_start(rank: usize) -> Self {
        let mut times = vec![0; rank + 1];
        times[rank] = 1;
        Self(times)
    }

    pub(super) fn stamp(&self, rank: usize) -> Stamp {
        Stamp { rank, time: self.0.get(rank).copied().unwrap_or(0) }
    }

    pub(super) fn knows(&self, stamp: Stamp) -> bool {
        stamp.time <= self.stamp(stamp.rank).time
    }

    pub(super) fn knows_all(&self, other: &Self) -> bool {
        other.0.iter().enumerate().all(|(rank, &time)| self.knows(Stamp { rank, time }))
    }

    pub(super) fn learn(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = other.max(*own));
    }

    /// Tells `other` all that `rank`, whose clock this is, has done and seen so far.
    pub(super) fn release(&mut self, rank: usize, other: &mut Self) {
        other.learn(self);
        self.0[rank] += 1;
    }

    /// What all of `clocks` know.
    pub(super) fn common<'a>(mut clocks: impl Iterator<Item = &'a Self>) -> Self {
        let first = clocks.next().cloned().unwrap_or_default();
        clocks.fold(first, |Self(mut common), other| {
            common.truncate(other.0.len());
            common.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = other.min(*own));
            Self(common)
        })
    }
}
