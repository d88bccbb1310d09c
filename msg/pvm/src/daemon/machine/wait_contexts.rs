//! Requests whose parts are done by several hosts, and that are answered when the last is.

use std::{
    collections::{HashMap, hash_map::Entry},
    rc::Rc,
};

use super::{Machine, clients::Caller};
use crate::{Error, Result, Tid};

#[derive(Debug, Default)]
pub(super) struct WaitContexts {
    open: HashMap<WaitContextId, WaitContext>,
    issued: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct WaitContextId(u64);

/// One of a wait context's outcomes, which must be given exactly once.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) wait_context: WaitContextId,
    index: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    Spawn(Caller),
    Add(Caller),
    /// Adding the hosts of the host file.
    Start,
    Delete(Caller),
}

#[derive(Debug)]
struct WaitContext {
    purpose: Purpose,
    outcomes: Vec<Result<Tid>>,
    missing: usize,
    /// Tasks of a spawn that have asked for their siblings.
    sibling_askers: Vec<Caller>,
}

impl WaitContexts {
    /// `count` must not be zero.
    pub(super) fn open(&mut self, purpose: Purpose, count: usize) -> Vec<Part> {
        self.issued += 1;
        let id = WaitContextId(self.issued);
        let outcomes = (0..count).map(|_| Err(Error::SysErr)).collect();
        self.open.insert(
            id,
            WaitContext { purpose, outcomes, missing: count, sibling_askers: Vec::new() },
        );
        (0..count).map(|index| Part { wait_context: id, index }).collect()
    }

    /// Has a spawn's tasks told to `caller` once they are known. Returns false if they are already.
    pub(super) fn await_siblings(&mut self, id: WaitContextId, caller: Caller) -> bool {
        self.open.get_mut(&id).map(|open| open.sibling_askers.push(caller)).is_some()
    }
}

impl Machine {
    pub(super) fn complete(&mut self, part: Part, outcome: Result<Tid>) {
        let Entry::Occupied(mut open) = self.wait_contexts.open.entry(part.wait_context) else {
            return;
        };
        open.get_mut().outcomes[part.index] = outcome;
        open.get_mut().missing -= 1;
        if open.get().missing > 0 {
            return;
        }
        let WaitContext { purpose, outcomes, sibling_askers, .. } = open.remove();
        let done: Rc<[Tid]> = outcomes.iter().flatten().copied().collect();
        let caller = match purpose {
            Purpose::Spawn(caller) => {
                for tid in &*done {
                    self.tasks.entry(*tid).and_modify(|entry| entry.siblings = done.clone());
                }
                sibling_askers
                    .into_iter()
                    .for_each(|to| self.clients.answer(to, Ok(done.to_vec())));
                caller
            }
            Purpose::Add(caller) => {
                self.announce_hosts(&done);
                caller
            }
            Purpose::Start => return self.is_starting = false,
            Purpose::Delete(caller) => caller,
        };
        self.clients.answer(caller, Ok(outcomes));
    }
}
