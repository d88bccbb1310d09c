//! Writes that are delayed and shuffled as far as any fabric could, to expose a missing flush.

use std::collections::BTreeMap;

use farside_dsm::{Batch, Layout, Placement, Remote};

/// The most memory that one window's delayed writes take. Beyond that, they are all applied.
pub(super) const LIMIT: usize = 16 << 20;

type Apply = Box<dyn FnOnce(&Remote, Placement<'_>) -> farside_dsm::Result<()> + Send>;

pub(super) struct Write {
    pub(super) index: usize,
    pub(super) layout: Layout,
    pub(super) bytes: usize,
    pub(super) apply: Apply,
}

pub(super) struct DelayedWrites {
    /// By rank.
    queues: BTreeMap<usize, Queue>,
    footprint: usize,
    random: fastrand::Rng,
}

#[derive(Default)]
struct Queue {
    puts: Vec<Write>,
    /// Updates and accumulates, which keep their order.
    ordered: Vec<Write>,
    /// Fills as the part's own batch would, so that a lazy lock is taken when it would be.
    staged: Batch,
}

/// Which of the writes to a rank are to be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Which {
    All,
    Ordered,
}

impl Write {
    fn footprint(&self) -> usize {
        2 * size_of::<Self>() + self.bytes
    }
}

impl DelayedWrites {
    pub(super) fn new(seed: u64) -> Self {
        Self { queues: BTreeMap::new(), footprint: 0, random: fastrand::Rng::with_seed(seed) }
    }

    /// Whether a put would have been staged.
    pub(super) fn stage(&mut self, rank: usize, offset: usize, data: &[u8]) -> bool {
        self.queues.entry(rank).or_default().staged.put(offset, data)
    }

    /// Returns whether the writes are now over the limit.
    pub(super) fn push(&mut self, rank: usize, write: Write, is_ordered: bool) -> bool {
        self.footprint += write.footprint();
        let queue = self.queues.entry(rank).or_default();
        if is_ordered {
            queue.ordered.push(write)
        } else {
            queue.puts.push(write)
        }
        self.footprint > LIMIT
    }

    pub(super) fn ranks(&self) -> Vec<usize> {
        self.queues.keys().copied().collect()
    }

    pub(super) fn has_ordered(&self, rank: usize) -> bool {
        self.queues.get(&rank).is_some_and(|queue| !queue.ordered.is_empty())
    }

    /// In the order to make them: an update that serves as a flag goes ahead of the data.
    pub(super) fn take(&mut self, rank: usize, which: Which) -> Vec<Write> {
        let Queue { mut puts, ordered: mut writes, .. } = match which {
            Which::All => self.queues.remove(&rank).unwrap_or_default(),
            Which::Ordered => {
                let ordered = self.queues.get_mut(&rank).map(|it| std::mem::take(&mut it.ordered));
                Queue { ordered: ordered.unwrap_or_default(), ..Queue::default() }
            }
        };
        self.random.shuffle(&mut puts);
        writes.append(&mut puts);
        self.footprint -= writes.iter().map(Write::footprint).sum::<usize>();
        writes
    }

    pub(super) fn clear(&mut self) {
        self.queues.clear();
        self.footprint = 0;
    }
}
