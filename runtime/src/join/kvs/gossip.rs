//! How ranks learn of failures when no launcher tells them.
//!
//! Each rank watches those at a distance of each power of two, both ways round. A thread notes which
//! have failed, and sets their bits on those neighbours' boards. They pass the news on, so it
//! reaches everyone in a logarithmic number of steps, also while the program is busy elsewhere.
//!
//! A rank that exits with a non-zero status sets its own bit as it goes. A neighbour believes a bit
//! only once it has seen that rank gone, so all that the rank sent has arrived by then.
//!
//! A second bit for each rank says that its process has ended, and is not merely silent.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::{process, time::Duration};

use farside_dsm::{Departure, Node, Op, Remote, Segment};

use crate::{Name, Result, process_table::ProcessTable, unpoisoned};

/// How often the thread looks at the neighbours. News wakes it at once.
const LOOK: Duration = Duration::from_millis(100);
/// Set after any of the bits, which follow it.
const NEWS: usize = 0;
const WORD: usize = size_of::<u64>();

/// With the process that they belong to, since a forked child runs the exit handlers too.
static SPREADING: OnceLock<(u32, Arc<Gossip>)> = OnceLock::new();

/// Where a rank's neighbours tell it of failures.
pub(super) struct GossipBoard(Segment);

impl GossipBoard {
    pub fn export(node: &Node, size: usize) -> Result<Self> {
        Ok(Self(node.export_as(Name::GOSSIP.0, WORD * (1 + (2 * size).div_ceil(64)))?))
    }
}

pub(super) struct Gossip {
    processes: Arc<ProcessTable>,
    rank: usize,
    board: Segment,
    neighbours: Vec<(usize, Remote)>,
    /// `None` once this rank leaves, when all others begin to look lost to it.
    state: Mutex<Option<Suspects>>,
}

#[derive(Default)]
struct Suspects {
    /// The ranks whose first bits are set on the board.
    accused: BTreeSet<usize>,
    failed: BTreeSet<usize>,
}

impl Gossip {
    /// No rank may leave before all have done this: one that is gone at first sight looks failed.
    pub fn connect(processes: Arc<ProcessTable>, GossipBoard(board): GossipBoard) -> Result<Self> {
        let rank = processes.rank();
        let import = |other| {
            Ok((other, processes.node.import(&processes.address(other).segment(Name::GOSSIP.0))?))
        };
        let neighbours =
            neighbours(rank, processes.size()).into_iter().map(import).collect::<Result<_>>()?;
        Ok(Self {
            processes,
            rank,
            board,
            neighbours,
            state: Mutex::new(Some(Suspects::default())),
        })
    }

    /// Starts the thread.
    pub fn spread(self) -> Result<()> {
        let gossip = SPREADING.get_or_init(|| (process::id(), Arc::new(self))).1.clone();
        let watch = move || {
            while gossip.board.sleep_until_set(NEWS, LOOK).is_ok() && gossip.look().is_some() {}
        };
        crate::spawn("farside-gossip", watch)
    }

    /// `None` once this rank leaves.
    fn look(&self) -> Option<()> {
        let mut state = unpoisoned(self.state.lock());
        let (Suspects { accused, failed }, size) = (state.as_mut()?, self.processes.size());
        // Taken before the board is read, because a rank sets its own bit before it goes.
        let departures: Vec<_> =
            self.neighbours.iter().map(|(rank, it)| (*rank, it.owner().departure())).collect();
        if self.board.fetch_op(NEWS, Op::Replace, 0u64).ok()? != 0 {
            for word in 0..(2 * size).div_ceil(64) {
                let bits = self.board.fetch_op(WORD * (1 + word), Op::Or, 0u64).ok()?;
                for bit in (0..64).filter(|bit| bits >> bit & 1 != 0).map(|bit| 64 * word + bit) {
                    match bit.checked_sub(size) {
                        None => _ = accused.insert(bit),
                        Some(rank) => self.report_end(rank),
                    }
                }
            }
        }
        // The first loss is taken for the cause, so those that left in good order go last.
        let (left, died): (Vec<_>, Vec<_>) = (departures.iter().filter(|(_, it)| it.is_some()))
            .partition(|(_, departure)| matches!(departure, Some(Departure::Left { .. })));
        let is_far = |&rank: &usize| rank != self.rank && departures.iter().all(|it| it.0 != rank);
        let far = accused.iter().copied().filter(is_far);
        let left = left.iter().map(|it: &&(usize, _)| it.0).filter(|rank| accused.contains(rank));
        for rank in died.iter().map(|it| it.0).chain(far).chain(left) {
            if failed.insert(rank) {
                if self.processes.has_ended(rank) {
                    self.report_end(rank);
                }
                self.tell(rank);
                self.processes.node.report_lost(self.processes.address(rank));
                self.processes.record_loss(rank);
            }
        }
        Some(())
    }

    fn report_end(&self, rank: usize) {
        if self.processes.record_end(rank) {
            self.tell(self.processes.size() + rank);
        }
    }

    fn tell(&self, bit: usize) {
        let (word, bit) = (WORD * (1 + bit / 64), 1u64 << (bit % 64));
        for (_, board) in self.neighbours.iter().filter(|(_, board)| !board.owner().is_gone()) {
            // One that cannot be told has failed too, and will be seen to.
            let _ = board.update(word, Op::Or, bit).and_then(|()| board.signal(NEWS, Op::Or, 1));
        }
    }
}

/// Call before leaving the job. Only the first call counts.
pub(in crate::join) fn stop(has_succeeded: bool) {
    let Some((_, gossip)) = SPREADING.get().filter(|(owner, _)| *owner == process::id()) else {
        return;
    };
    gossip.look();
    if unpoisoned(gossip.state.lock()).take().is_some() && !has_succeeded {
        gossip.tell(gossip.rank);
    }
}

fn neighbours(rank: usize, size: usize) -> BTreeSet<usize> {
    let distances =
        (0..usize::BITS).map(|power| 1 << power).take_while(|&distance| distance < size);
    distances
        .flat_map(|distance| [(rank + distance) % size, (rank + size - distance) % size])
        .collect()
}
