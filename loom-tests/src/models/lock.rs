//! The lock excludes, publishes, takes turns, and lets nobody wait for a party that is gone.

use std::rc::Rc;

use loom::cell::Cell;

use super::{exhaustively, spawn, wait, with_preemptions};
use crate::{
    protocol::{
        event_count::{EventCount, WakeResult},
        lock::{
            Attempt, Lock,
            LockMode::{self, Exclusive, Frozen, ReadOnly, ReadOnlyFirst, Shared, SharedFirst},
        },
    },
    shim::{AtomicU64, Ordering},
};

/// A lock and the counter that it guards.
#[derive(Default)]
struct Guarded {
    state: AtomicU64,
    marks: AtomicU64,
    event_count: EventCount,
    counter: Cell<u32>,
}

#[derive(Debug, PartialEq, Eq)]
struct Culprit(usize);

impl Guarded {
    /// One that `party` holds.
    fn held_by(party: usize, mode: LockMode) -> Rc<Self> {
        let guarded = Rc::<Self>::default();
        guarded.acquire(party, mode).unwrap();
        guarded
    }

    fn lock(&self, party: usize) -> Lock<'_> {
        Lock { state: &self.state, marks: &self.marks, event_count: &self.event_count, party }
    }

    fn acquire(&self, party: usize, mode: LockMode) -> Result<(), Culprit> {
        wait(&self.event_count, |_| match self.lock(party).attempt(mode) {
            Attempt::Taken(_) => Some(Ok(())),
            Attempt::Busy => None,
            Attempt::Poisoned { culprit } => Some(Err(Culprit(culprit))),
        })
    }

    /// Reads the counter, adds one to it if alone, and releases.
    fn finish(&self, party: usize, mode: LockMode) -> u32 {
        let seen = self.counter.get();
        if mode == Exclusive {
            self.counter.set(seen + 1);
        }
        assert_eq!(self.lock(party).release(mode), WakeResult::Done);
        seen
    }

    fn compound(&self, party: usize, mode: LockMode) -> Result<u32, Culprit> {
        self.acquire(party, mode).map(|()| self.finish(party, mode))
    }

    fn assert_idle(&self) {
        assert_eq!([&self.state, &self.marks].map(|word| word.load(Ordering::Relaxed)), [0, 0]);
    }
}

/// One party for each mode takes the lock once.
fn contend(modes: &[LockMode]) {
    let guarded = Rc::<Guarded>::default();
    let start = |(party, &mode)| spawn(&guarded, move |guarded| guarded.compound(party, mode));
    let others: Vec<_> = modes.iter().enumerate().skip(1).map(start).collect();
    guarded.compound(0, modes[0]).unwrap();
    others.into_iter().for_each(|other| assert!(other.join().unwrap().is_ok()));
    let writers = modes.iter().filter(|&&mode| mode == Exclusive).count();
    assert_eq!(guarded.counter.get() as usize, writers);
    guarded.assert_idle();
}

#[test]
fn a_writer_excludes_any_other_party() {
    for mode in [Exclusive, Shared, SharedFirst, ReadOnly, ReadOnlyFirst, Frozen] {
        exhaustively(move || contend(&[Exclusive, mode]));
    }
}

#[test]
fn three_writers_take_turns() {
    with_preemptions(2, || contend(&[Exclusive; 3]));
}

#[test]
fn a_writer_excludes_two_readers() {
    with_preemptions(2, || contend(&[Exclusive, Shared, SharedFirst]));
}

#[test]
fn a_reader_excludes_two_writers() {
    with_preemptions(2, || contend(&[Shared, Exclusive, Exclusive]));
}

/// Neither reader releases, so only the first one's entry can wake the second.
#[test]
fn a_reader_that_had_the_next_turn_lets_in_those_behind_it() {
    with_preemptions(2, || {
        let guarded = Guarded::held_by(0, Exclusive);
        let readers = [1, 2].map(|party| {
            spawn(&guarded, move |it| it.acquire(party, Shared).map(|()| it.counter.get()))
        });
        guarded.finish(0, Exclusive);
        readers.into_iter().for_each(|reader| assert_eq!(reader.join().unwrap(), Ok(1)));
    });
}

#[test]
fn a_party_that_locks_again_comes_after_the_reserved_turn() {
    for (mode, writes) in [(Exclusive, 1), (Shared, 0)] {
        with_preemptions(3, move || {
            let guarded = Guarded::held_by(0, mode);
            assert_eq!(guarded.lock(1).attempt(Exclusive), Attempt::Busy);
            let waiter = spawn(&guarded, |guarded| guarded.compound(1, Exclusive));
            guarded.finish(0, mode);
            assert_eq!(guarded.compound(0, mode), Ok(writes + 1));
            assert_eq!(waiter.join().unwrap(), Ok(writes));
            guarded.assert_idle();
        });
    }
}

#[test]
fn a_first_reader_passes_a_waiting_writer_and_leaves_it_its_turn() {
    with_preemptions(3, || {
        let guarded = Guarded::held_by(0, Shared);
        assert_eq!(guarded.lock(1).attempt(Exclusive), Attempt::Busy);
        let writer = spawn(&guarded, |guarded| guarded.compound(1, Exclusive));
        assert_eq!(guarded.compound(2, SharedFirst), Ok(0));
        guarded.finish(0, Shared);
        assert_eq!(guarded.compound(2, Shared), Ok(1));
        assert_eq!(writer.join().unwrap(), Ok(0));
        guarded.assert_idle();
    });
}

#[test]
fn nothing_is_written_while_the_lock_is_frozen() {
    for mode in [Shared, SharedFirst] {
        with_preemptions(3, move || {
            let guarded = Guarded::held_by(2, ReadOnly);
            let writer = spawn(&guarded, move |guarded| {
                guarded.acquire(1, mode).unwrap();
                guarded.counter.set(1);
                guarded.finish(1, mode)
            });
            guarded.compound(0, Frozen).unwrap();
            assert_eq!(writer.join().unwrap(), 1);
            guarded.finish(2, ReadOnly);
            guarded.assert_idle();
        });
    }
}

#[test]
fn a_read_only_party_waits_only_for_exclusive_ones() {
    for (held, wanted) in [(Frozen, Shared), (Shared, Frozen), (Frozen, Exclusive)] {
        exhaustively(move || {
            let guarded = Guarded::held_by(0, held);
            assert_eq!(guarded.lock(1).attempt(wanted), Attempt::Busy);
            let is_taken = |party, mode| guarded.lock(party).attempt(mode) != Attempt::Busy;
            assert_eq!(is_taken(2, ReadOnly), wanted != Exclusive);
            assert!(is_taken(3, ReadOnlyFirst));
        });
    }
}

/// The count of the readers that may write lies where the writer's number does.
#[test]
fn a_count_of_readers_is_not_taken_for_a_writer() {
    exhaustively(|| {
        let guarded = Guarded::held_by(1, Shared);
        assert_eq!(guarded.lock(0).evict(0), WakeResult::Done);
        assert_eq!(guarded.lock(0).culprit(), None);
    });
}

#[test]
fn a_parked_compound_gets_the_lock_or_its_owner_is_told() {
    for mode in [Exclusive, Shared] {
        exhaustively(move || {
            let guarded = Guarded::held_by(0, mode);
            let holder = spawn(&guarded, move |guarded| guarded.lock(0).release(mode));
            let is_taken = || matches!(guarded.lock(1).attempt(Exclusive), Attempt::Taken(_));
            let answered = is_taken() || {
                guarded.event_count.park();
                is_taken()
            };
            let wake = holder.join().unwrap();
            assert!(answered || wake == WakeResult::OwnerMustRetry);
        });
    }
}

#[test]
fn evicting_a_holder_fails_those_that_wait() {
    for mode in [Exclusive, Shared, ReadOnly, Frozen] {
        with_preemptions(2, move || {
            let guarded = Guarded::held_by(0, mode);
            let waiters =
                [1, 2].map(|party| spawn(&guarded, move |it| it.compound(party, Exclusive)));
            assert_eq!(guarded.lock(0).evict(9), WakeResult::Done);
            waiters.into_iter().for_each(|it| assert_eq!(it.join().unwrap(), Err(Culprit(9))));
        });
    }
}

#[test]
fn evicting_a_waiter_frees_its_turn_and_poisons_nothing() {
    for mode in [Exclusive, Shared] {
        with_preemptions(2, move || {
            let guarded = Guarded::held_by(0, Exclusive);
            assert_eq!(guarded.lock(1).attempt(mode), Attempt::Busy);
            let waiter = spawn(&guarded, |guarded| guarded.compound(2, Exclusive));
            let evictor = spawn(&guarded, |guarded| guarded.lock(1).evict(1));
            guarded.finish(0, Exclusive);
            assert_eq!(waiter.join().unwrap(), Ok(1));
            assert_eq!(evictor.join().unwrap(), WakeResult::Done);
            guarded.assert_idle();
        });
    }
}

#[test]
fn a_reader_that_lost_the_race_is_not_taken_for_a_holder() {
    exhaustively(|| {
        let guarded = Rc::<Guarded>::default();
        let reader = spawn(&guarded, |guarded| guarded.lock(1).attempt(Shared));
        let _ = guarded.lock(0).attempt(Exclusive);
        let holds = matches!(reader.join().unwrap(), Attempt::Taken(_));
        assert_eq!(guarded.lock(1).evict(1), WakeResult::Done);
        assert_eq!(guarded.lock(0).culprit(), holds.then_some(1));
    });
}

#[test]
fn poison_outlasts_a_compound_and_names_one_culprit_to_all() {
    for mode in [Exclusive, Shared] {
        with_preemptions(3, move || {
            let guarded = Rc::<Guarded>::default();
            let poisoners = [1, 2].map(|party| {
                spawn(&guarded, move |guarded| {
                    assert_eq!(guarded.lock(party).poison(party), WakeResult::Done);
                    guarded.lock(party).culprit()
                })
            });
            let during = guarded.compound(0, mode);
            let named = poisoners.map(|poisoner| poisoner.join().unwrap());
            let Culprit(culprit) = guarded.compound(0, mode).unwrap_err();
            assert_eq!(named, [Some(culprit); 2]);
            assert!(during == Ok(0) || during == Err(Culprit(culprit)));
        });
    }
}
