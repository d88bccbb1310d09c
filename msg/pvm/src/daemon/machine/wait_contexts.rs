//! Requests whose parts are done by several hosts, and that are answered when the last is.

use std::{collections::HashMap, rc::Rc};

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
        let wait_context = WaitContextId(self.issued);
        let outcomes = (0..count).map(|_| Err(Error::SysErr)).collect();
        self.open.insert(
            wait_context,
            WaitContext { purpose, outcomes, missing: count, sibling_askers: Vec::new() },
        );
        (0..count).map(|index| Part { wait_context, index }).collect()
    }

    /// Has a spawn's tasks told to `caller` once they are known. Returns false if they are already.
    pub(super) fn await_siblings(&mut self, wait_context: WaitContextId, caller: Caller) -> bool {
        self.open
            .get_mut(&wait_context)
            .map(|wait_context| wait_context.sibling_askers.push(caller))
            .is_some()
    }
}

impl Machine {
    pub(super) fn complete(&mut self, part: Part, outcome: Result<Tid>) {
        let Some(wait_context) = self.wait_contexts.open.get_mut(&part.wait_context) else {
            return;
        };
        wait_context.outcomes[part.index] = outcome;
        wait_context.missing -= 1;
        if wait_context.missing > 0 {
            return;
        }
        let Some(wait_context) = self.wait_contexts.open.remove(&part.wait_context) else { return };
        let done: Rc<[Tid]> = wait_context.outcomes.iter().flatten().copied().collect();
        let caller = match wait_context.purpose {
            Purpose::Spawn(caller) => {
                for tid in &*done {
                    self.tasks.entry(*tid).and_modify(|entry| entry.siblings = done.clone());
                }
                wait_context
                    .sibling_askers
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
        self.clients.answer(caller, Ok(wait_context.outcomes));
    }
}
