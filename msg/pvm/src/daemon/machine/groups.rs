//! Named groups: who is in them, and who waits for the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::clients::{Caller, Clients};
use crate::{
    Error, Result, Tid,
    protocol::{GroupRequest, Members},
};

/// A group exists while it has members.
#[derive(Debug, Default)]
pub(super) struct Groups(HashMap<String, Group>);

#[derive(Debug, Default)]
struct Group {
    members: BTreeMap<u32, Tid>,
    barrier: Waiters,
    freezing: Waiters,
    /// The size at which it was frozen.
    frozen: Option<usize>,
    /// Members that died since the last barrier or left after one had, less those replaced.
    dead: usize,
    /// Tasks that were spawned after a death, and may yet join. Empty unless some are `dead`.
    replacements: BTreeSet<Tid>,
    /// For a root and a member at an instance: how many more times the member has sent than the
    /// root has collected. It lets the root count a member that sent and then left.
    ahead: BTreeMap<(Tid, u32, Tid), i64>,
}

/// Members that wait until `count` of them do.
#[derive(Debug, Default)]
struct Waiters {
    count: usize,
    waiting: Vec<(Tid, Caller)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Departure {
    Left,
    Died,
}

impl Groups {
    pub(super) fn serve(
        &mut self,
        (tid, caller): (Tid, Caller),
        name: String,
        request: GroupRequest,
        clients: &mut Clients,
    ) -> Result<()> {
        let group = match request {
            GroupRequest::Join => self.0.entry(name.clone()).or_default(),
            _ => self.0.get_mut(&name).ok_or(Error::NoGroup)?,
        };
        let size = group.members.len();
        let or_all = |count: Option<u32>| count.map_or(size, |count| count as usize);
        match request {
            GroupRequest::Join => clients.answer(caller, group.join(tid)),
            GroupRequest::Leave => clients.answer(caller, group.remove(tid, Departure::Left)),
            GroupRequest::Members => clients.answer(caller, Ok(group.listing())),
            GroupRequest::Contributors(root) => clients.answer(caller, group.contribute(tid, root)),
            GroupRequest::Barrier(count) => {
                group.instance(tid)?;
                group.barrier.enter(or_all(count), tid, caller)?;
            }
            GroupRequest::Freeze(_) if group.frozen.is_some() => return Err(Error::DupGroup),
            GroupRequest::Freeze(count) => {
                group.instance(tid)?;
                group.freezing.enter(or_all(count), tid, caller)?;
            }
        }
        if !group.settle(clients) {
            self.0.remove(&name);
        }
        Ok(())
    }

    pub(super) fn remove_from_all(
        &mut self,
        tid: Tid,
        departure: Departure,
        clients: &mut Clients,
    ) {
        self.0.retain(|_, group| group.remove(tid, departure).is_err() || group.settle(clients));
    }

    /// New tasks may be on their way to take the places of the dead.
    pub(super) fn expect_replacements(&mut self, tids: &[Tid]) {
        for group in self.0.values_mut().filter(|group| group.dead > 0) {
            group.replacements.extend(tids);
        }
    }

    /// A task that has ended replaces nobody.
    pub(super) fn stop_expecting(&mut self, tid: Tid, clients: &mut Clients) {
        self.0.retain(|_, group| !group.replacements.remove(&tid) || group.settle(clients));
    }
}

impl Group {
    fn instance(&self, tid: Tid) -> Result<u32> {
        let found = self.members.iter().find(|(_, member)| **member == tid);
        found.map(|(instance, _)| *instance).ok_or(Error::NotInGroup)
    }

    fn listing(&self) -> Members {
        self.members.iter().map(|(instance, tid)| (*instance, *tid)).collect()
    }

    fn join(&mut self, tid: Tid) -> Result<u32> {
        if self.instance(tid).is_ok() {
            return Err(Error::DupGroup);
        } else if self.frozen.is_some() {
            return Err(Error::NotInGroup);
        }
        let free =
            self.members.keys().zip(0..).take_while(|(taken, at)| *taken == at).count() as u32;
        self.members.insert(free, tid);
        if self.replacements.remove(&tid) {
            self.dead -= 1;
        }
        if self.dead == 0 {
            self.replacements.clear();
        }
        Ok(free)
    }

    fn remove(&mut self, tid: Tid, departure: Departure) -> Result<()> {
        self.members.remove(&self.instance(tid)?);
        // One whose barrier has failed often leaves, and those who come later must fail too.
        self.dead += usize::from(departure == Departure::Died || self.dead > 0);
        self.ahead
            .retain(|(root, _, member), ahead| *root != tid && (*member != tid || *ahead > 0));
        for waiters in [&mut self.barrier, &mut self.freezing] {
            waiters.waiting.retain(|(waiter, _)| *waiter != tid);
        }
        Ok(())
    }

    fn contribute(&mut self, tid: Tid, root: u32) -> Result<Members> {
        let instance = self.instance(tid).map_err(|_| Error::NoInst)?;
        let root = (root, *self.members.get(&root).ok_or(Error::NoInst)?);
        if root.1 != tid {
            *self.ahead.entry((root.1, instance, tid)).or_default() += 1;
            return Ok(vec![root]);
        }
        let mut members = self.members.clone();
        let have_sent = self.ahead.iter().filter(|((to, ..), ahead)| *to == tid && **ahead > 0);
        members.extend(have_sent.map(|((_, instance, member), _)| (*instance, *member)));
        members.insert(root.0, tid);
        for (instance, member) in members.iter().filter(|(_, member)| **member != tid) {
            *self.ahead.entry((tid, *instance, *member)).or_default() -= 1;
        }
        self.ahead.retain(|_, ahead| *ahead != 0);
        Ok(members.into_iter().collect())
    }

    /// Answers those whose wait is over. Returns whether the group still exists.
    fn settle(&mut self, clients: &mut Clients) -> bool {
        let size = self.members.len();
        if self.frozen.is_some_and(|frozen| size < frozen) {
            self.barrier.release::<()>(clients, || Err(Error::NoGroup));
        }
        if self.barrier.is_complete() {
            self.barrier.release(clients, || Ok(()));
            self.dead = 0;
            self.replacements.clear();
        }
        if self.freezing.is_complete() {
            self.freezing.release(clients, || Ok(size as u32));
            self.frozen = Some(size);
        }
        // A larger count than this waits for tasks that have yet to join.
        let short_by_the_dead = size + self.replacements.len() + 1..=size + self.dead;
        for waiters in [&mut self.barrier, &mut self.freezing] {
            if short_by_the_dead.contains(&waiters.count) {
                waiters.release::<()>(clients, || Err(Error::NoTask));
            }
        }
        size > 0
    }
}

impl Waiters {
    fn enter(&mut self, count: usize, tid: Tid, caller: Caller) -> Result<()> {
        if count == 0 {
            return Err(Error::BadParam);
        } else if !self.waiting.is_empty() && count != self.count {
            return Err(Error::Mismatch);
        }
        self.count = count;
        self.waiting.push((tid, caller));
        Ok(())
    }

    fn is_complete(&self) -> bool {
        !self.waiting.is_empty() && self.waiting.len() >= self.count
    }

    fn release<T: serde::Serialize>(
        &mut self,
        clients: &mut Clients,
        answer: impl Fn() -> Result<T>,
    ) {
        self.waiting.drain(..).for_each(|(_, caller)| clients.answer(caller, answer()));
    }
}
