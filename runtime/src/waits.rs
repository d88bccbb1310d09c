//! Where this process's threads wait, for a launcher that asks.
//!
//! A call that is about to wait notes its name and line on its thread. All else is worked out by
//! that thread itself, and only during a [roll call](farside_dsm::roll_call).

use std::{
    cell::Cell,
    marker::PhantomData,
    mem,
    ops::Range,
    sync::Mutex,
    time::{Duration, Instant},
};

use farside_dsm::roll_call;
use farside_os::process::{ThreadId, is_library_thread};
use serde::{Deserialize, Serialize};

use crate::{
    check::{Caller, ForeignCall},
    unpoisoned,
};

/// Over twice as long as any wait goes without a look at what it needs.
const ROLL_CALL: Duration = Duration::from_millis(500);
/// So many fit in a control message, in the largest job too.
const MOST_WAITS: usize = 6;
/// A thread that answers from more calls than this is getting on.
const MOST_CALLS: usize = 2;
/// An `Option` would make a [`Call`] a word longer.
const NO_RANK: u32 = u32::MAX;

/// One thread's wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// The name of the call.
    pub call: String,
    /// Its line in the program. Empty if that is not known.
    pub site: String,
    /// What would end it.
    pub need: Need,
}

/// What a thread waits for. Ranks are the job's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    /// The call does not say.
    Unknown,
    /// One rank, or any.
    Rank(Option<usize>),
    /// A message from one rank or any, with one tag or any.
    Message(Option<usize>, Option<u32>),
    /// The members of a team, which must all make the call.
    Members(Vec<Range<usize>>),
    /// The lock on one rank's part, which the others hold.
    Lock(usize, Vec<Range<usize>>),
    /// The thread's calls keep returning, and this was the latest.
    Nothing,
}

/// Ranks as ranges, in rising order.
pub fn ranges(mut ranks: Vec<usize>) -> Vec<Range<usize>> {
    ranks.sort_unstable();
    ranks.dedup();
    ranks.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect()
}

#[derive(Clone, Copy, Debug)]
struct Call {
    name: &'static str,
    caller: Caller,
    rank: u32,
    has_answered: bool,
}

/// A thread's latest.
struct Answer {
    thread: ThreadId,
    wait: Wait,
    /// How many calls it has answered from.
    calls: usize,
    at: Instant,
}

thread_local! {
    static CURRENT: Cell<Option<Call>> = const { Cell::new(None) };
    static PINNED: Cell<Option<Caller>> = const { Cell::new(None) };
}

static ANSWERS: Mutex<Vec<Answer>> = Mutex::new(Vec::new());

/// The thread is in a call until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Entered(Option<Call>, PhantomData<*const ()>);

/// Notes a call that may wait, and the rank that it needs if that is known by now.
#[inline(always)]
pub fn enter(name: &'static str, caller: Caller, rank: Option<usize>) -> Entered {
    let call =
        Call { name, caller, rank: rank.map_or(NO_RANK, |rank| rank as u32), has_answered: false };
    Entered(CURRENT.replace(Some(call)), PhantomData)
}

/// For a call that waits for several ranks in turn: notes the present one.
pub fn turn_to(rank: Option<usize>) -> Entered {
    let call =
        CURRENT.get().map(|call| Call { rank: rank.map_or(NO_RANK, |rank| rank as u32), ..call });
    Entered(CURRENT.replace(call), PhantomData)
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// Restores the thread's earlier [pin] when it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Pinned(Option<Caller>, PhantomData<*const ()>);

/// For an operation that is made of other calls: they count as made at `caller`.
#[inline]
pub fn pin(caller: Caller) -> Pinned {
    Pinned(PINNED.replace(PINNED.get().or(Some(caller))), PhantomData)
}

/// For the program's own closure in such an operation.
#[inline]
pub fn unpin() -> Pinned {
    Pinned(PINNED.take(), PhantomData)
}

impl Drop for Pinned {
    #[inline]
    fn drop(&mut self) {
        PINNED.set(self.0);
    }
}

/// The program's line for a call that the library knows as made at `caller`.
pub(crate) fn line_of(caller: Option<Caller>) -> Option<Caller> {
    PINNED.get().or(caller).or(CURRENT.get().map(|call| call.caller))
}

/// A call's place as it is shown. Empty if it is not known.
pub(crate) fn site(foreign: Option<&ForeignCall>, caller: Option<Caller>) -> String {
    foreign.map(ToString::to_string).or_else(|| caller.map(ToString::to_string)).unwrap_or_default()
}

/// Says what the calling thread waits for, if anybody asks.
#[inline(always)]
pub fn needs(need: impl FnOnce() -> Need) {
    if roll_call::is_on() {
        answer(Some(need()));
    }
}

#[cold]
fn answer(need: Option<Need>) {
    let (thread, call) = (ThreadId::current(), CURRENT.get());
    if call.is_none() && is_library_thread() {
        return;
    }
    CURRENT.set(call.map(|call| Call { has_answered: true, ..call }));
    let rank = call.filter(|call| call.rank != NO_RANK).map(|call| call.rank as usize);
    let mut wait = Wait {
        call: call.map_or("a transfer", |call| call.name).into(),
        site: site(ForeignCall::current(), line_of(None)),
        need: rank.map_or(Need::Unknown, |rank| Need::Rank(Some(rank))),
    };
    let mut answers = unpoisoned(ANSWERS.lock());
    let earlier = answers.iter().position(|it| it.thread == thread);
    let earlier = earlier.map(|at| answers.swap_remove(at));
    let is_new = call.is_some_and(|call| !call.has_answered);
    let calls = earlier.as_ref().map_or(0, |it| it.calls) + usize::from(is_new);
    let earlier = earlier.map(|it| it.wait).filter(|it| it.site == wait.site);
    wait.need = need.or(earlier.map(|it| it.need)).unwrap_or(wait.need);
    if calls > MOST_CALLS {
        wait.need = Need::Nothing;
    }
    answers.push(Answer { thread, wait, calls, at: Instant::now() });
}

/// Holds a roll call, and gives the different waits that lasted into its second half.
pub(crate) fn gather() -> Vec<Wait> {
    unpoisoned(ANSWERS.lock()).clear();
    let half_way = Instant::now() + ROLL_CALL / 2;
    roll_call::hold(ROLL_CALL, || answer(None));
    let mut waits = Vec::new();
    for Answer { wait, at, .. } in mem::take(&mut *unpoisoned(ANSWERS.lock())) {
        if at >= half_way && waits.len() < MOST_WAITS && !waits.contains(&wait) {
            waits.push(wait);
        }
    }
    waits
}
