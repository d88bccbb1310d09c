//! OpenSHMEM's lock has one holder, passes to every waiter, and is all zeros once it is free.

use std::{convert::Infallible, rc::Rc};

use loom::cell::Cell;

use super::{spawn, wait, with_preemptions};
use crate::{
    protocol::event_count::EventCount,
    queue_lock::QueueLock,
    shim::{AtomicU32, Ordering::SeqCst},
};

#[derive(Default)]
struct Words {
    tail: AtomicU32,
    nodes: [(AtomicU32, EventCount); 3],
    guarded: Cell<u32>,
}

struct Pe<'a>(&'a Words, usize);

impl QueueLock for Pe<'_> {
    type Error = Infallible;

    fn me(&self) -> u32 {
        self.1 as u32 + 1
    }

    fn own_node(&self) -> &AtomicU32 {
        &self.0.nodes[self.1].0
    }

    fn swap_tail(&self, new: u32) -> Result<u32, Infallible> {
        Ok(self.0.tail.swap(new, SeqCst))
    }

    fn compare_swap_tail(&self, expected: u32, new: u32) -> Result<u32, Infallible> {
        Ok(self.0.tail.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old))
    }

    fn set_in_node(&self, stored_pe: u32, bits: u32) -> Result<(), Infallible> {
        let (node, event_count) = &self.0.nodes[stored_pe as usize - 1];
        node.fetch_or(bits, SeqCst);
        let _ = event_count.notify();
        Ok(())
    }

    fn wait(&self, mut look: impl FnMut() -> Option<u32>) -> Result<u32, Infallible> {
        Ok(wait(&self.0.nodes[self.1].1, |_| look()))
    }
}

#[derive(Clone, Copy)]
enum Step {
    Set,
    Test,
}

/// Returns how often it held the lock.
fn follow(pe: &Pe<'_>, steps: &[Step]) -> u32 {
    let take = |step: &Step| {
        let Ok(holds) = match step {
            Step::Set => pe.acquire().map(|()| true),
            Step::Test => pe.try_acquire(),
        };
        if holds {
            pe.0.guarded.set(pe.0.guarded.get() + 1);
            let Ok(()) = pe.release();
        }
        u32::from(holds)
    };
    steps.iter().map(take).sum()
}

fn check(preemptions: usize, steps: &'static [&'static [Step]]) {
    with_preemptions(preemptions, move || {
        let words = Rc::new(Words::default());
        let start = |pe| spawn(&words, move |it| follow(&Pe(it, pe), steps[pe]));
        let others = Vec::from_iter((1..steps.len()).map(start));
        let own = follow(&Pe(&words, 0), steps[0]);
        let held = own + others.into_iter().map(|it| it.join().unwrap()).sum::<u32>();
        assert_eq!(words.guarded.get(), held);
        assert_eq!(words.tail.load(SeqCst), 0);
        assert!(words.nodes.iter().all(|(node, _)| node.load(SeqCst) == 0));
    });
}

#[test]
fn three_pes_take_turns() {
    check(2, &[&[Step::Set], &[Step::Set], &[Step::Set]]);
}

#[test]
fn a_node_is_used_again_after_a_set_or_a_test() {
    check(3, &[&[Step::Set, Step::Set], &[Step::Test, Step::Set]]);
}
