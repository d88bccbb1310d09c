//! What a rank tells the analyser. A change here needs a new version of the control protocol.
//!
//! A *group* is a team or a window, by its name. Ranks in a [`Step`] or an [`Awaited`] are numbered
//! within that group, and ranges count elements.

#![allow(missing_docs, reason = "steps are named after the calls that make them")]

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Filter, MessageStep};

/// A source line, by the order in which its rank announced it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId(pub(super) u32);

/// What a thread waits for with no deadline, or a future waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Wait {
    pub(super) group: u64,
    pub(super) awaited: Awaited,
    pub(super) site: SiteId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Event {
    Begin {
        seed: u64,
    },
    /// Announces the rank's next [`SiteId`].
    Site {
        file: String,
        line: u32,
        column: u32,
        call: Option<String>,
    },
    In {
        group: u64,
        step: Step,
    },
    Message {
        group: u64,
        step: MessageStep,
    },
    /// The process exits with success.
    Exit,
    /// No thread of the rank can go on until one of these waits ends. Each has looked in vain
    /// since the analyser answered with `generation`.
    Stuck {
        waits: Vec<Wait>,
        generation: Option<u64>,
    },
    /// Withdraws that, as any other event does.
    Resumed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// `members` are ranks in the job. Only a window says where it was made.
    Join {
        members: Vec<usize>,
        made_at: Option<SiteId>,
    },
    /// The window is a heap, whose byte at offset 0 has this index.
    Heap {
        base: usize,
    },
    /// The window holds an array, of which this rank has these indices on each axis.
    Array {
        indices: Vec<Indices>,
    },
    /// The rank's cache of the window is new, or has given up its stale copies.
    Acquire,
    Leave,
    /// At a collective call, or the end of a fence. Calls match if their `terms` are equal.
    Arrive {
        call: String,
        terms: String,
        site: SiteId,
        has_deadline: bool,
    },
    /// The group has failed, and promises nothing more.
    Break,

    /// The rank has opened its part to a fence.
    Enter,
    Post {
        origins: Vec<usize>,
    },
    /// It has seen all the origins of its post complete.
    Collect,
    Grant {
        target: usize,
        right: Right,
        site: SiteId,
    },
    /// The open epoch completes its accesses and gives up its rights.
    Close,
    /// The same for an epoch that locks one rank. Others may stay open.
    Unlock {
        target: usize,
    },
    /// The last guard goes.
    Unguard,

    Access {
        target: usize,
        verb: Verb,
        site: SiteId,
        request: Option<u64>,
        runs: Vec<Range<usize>>,
    },
    /// A put that did not wait for access.
    Stage {
        target: usize,
        site: SiteId,
        run: Range<usize>,
        needs_lock: bool,
    },
    /// An atomic or an accumulate has fetched these elements.
    Observe {
        target: usize,
        verb: Verb,
        runs: Vec<Range<usize>>,
    },
    Signal {
        target: usize,
        signal: usize,
    },
    /// The rank has read one of its signals.
    Notice {
        signal: usize,
    },

    /// Of one rank, or all.
    Flush {
        target: Option<usize>,
    },
    FlushLocal {
        target: Option<usize>,
    },
    StartFlush {
        target: usize,
        request: u64,
    },
    Finish {
        target: usize,
        request: u64,
    },
}

/// What a rank stores of one axis of an array: ghost cells, its own indices, and ghost cells again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Indices {
    pub ghosts: usize,
    /// Each is a start, a length, how many such ranges there are, and the stride between them.
    pub runs: Vec<[usize; 4]>,
}

impl Indices {
    /// The index of the element at `at` in row-major storage, unless that is a ghost cell.
    pub(super) fn locate(axes: &[Self], mut at: usize) -> Option<Vec<usize>> {
        let mut index = vec![0; axes.len()];
        for (index, axis) in index.iter_mut().zip(axes).rev() {
            let mut lens = axis.runs.iter().map(|&[_, len, count, _]| len.checked_mul(count));
            let extent =
                lens.try_fold(axis.ghosts.checked_mul(2)?, |all, it| all.checked_add(it?))?;
            *index = axis.nth(at.checked_rem(extent)?.checked_sub(axis.ghosts)?)?;
            at /= extent;
        }
        Some(index)
    }

    fn nth(&self, mut local: usize) -> Option<usize> {
        for &[start, len, count, stride] in &self.runs {
            match local.checked_sub(len * count) {
                Some(rest) => local = rest,
                None => {
                    return stride
                        .checked_mul(local / len)?
                        .checked_add(start)?
                        .checked_add(local % len);
                }
            }
        }
        None
    }
}

/// On what terms a rank may reach a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Right {
    Fence,
    Start,
    Exclusive,
    Shared,
    /// It excludes what a shared lock does.
    LockAll,
    ReadOnly,
    /// One that may write.
    Guard,
    ReadGuard,
}

impl Right {
    /// For two locks: whether one must end before the other begins.
    pub(super) fn excludes(self, other: Self) -> bool {
        use Right::*;
        matches!(
            (self, other),
            (Exclusive | Guard, _)
                | (_, Exclusive | Guard)
                | (Shared | LockAll, ReadGuard)
                | (ReadGuard, Shared | LockAll)
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    Put,
    Get,
    Accumulate,
    GetAccumulate,
    /// A get-accumulate that keeps the values.
    AccumulateRead,
    Update,
    Atomic,
    /// An atomic that keeps the value.
    AtomicRead,
    WaitUntil,
    /// A `read_local` of one word, which is atomic.
    Poll,
    ReadLocal,
    WriteLocal,
    Guard,
    GuardMut,
    Private,
    /// Both count as writes of the whole block, so it starts each life with no history.
    Allocate,
    Free,
    /// The owner has found what it waited for in elements that a put may set. Only observed.
    Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaited {
    /// The other members, at the call that this rank arrived at.
    Meeting,
    Grant {
        target: usize,
        right: Right,
    },
    /// The end of an origin's epoch, in a post.
    Completion {
        origin: usize,
    },
    Signal {
        signal: usize,
        sender: Option<usize>,
    },
    Element {
        index: usize,
        sender: Option<usize>,
    },
    /// In a blocking receive or probe. Its `number` tells which requests are older.
    Message {
        filter: Filter,
        number: u64,
        /// The wait may fail once any member is gone, whatever the filter says.
        needs_all: bool,
    },
    Request {
        number: u64,
    },
}
