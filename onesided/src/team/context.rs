//! A team's share of the process's endpoint. Closing it drops the messages that nobody will receive.

use std::{
    sync::{Mutex, OnceLock},
    time::Duration,
};

use farside_msg::{self as msg, Contact, Context, Endpoint, messages::open_endpoint};
use farside_runtime::{Error, Result, within};

use super::members::{Members, Owner};
use crate::unpoisoned;

#[derive(Debug)]
pub(super) struct TeamContext {
    pub(super) endpoint: &'static Endpoint,
    /// Where this member receives.
    pub(super) own: Context,
    /// Set before the first transfer, unless the team is broken by then.
    members: OnceLock<Box<[Member]>>,
    usage: Mutex<Usage>,
    owner: Owner,
    /// This member's neighbours in the barrier's tree: children first.
    pub(super) neighbours: Box<[usize]>,
    pub(super) children: usize,
    pub(super) is_root: bool,
}

#[derive(Debug)]
struct Member {
    context: Context,
    contact: OnceLock<Contact>,
}

#[derive(Debug, Default)]
struct Usage {
    transfers: usize,
    is_closing: bool,
}

impl TeamContext {
    /// That of the job's team is the same at every rank.
    pub(super) fn of_job(members: &Members) -> Result<Self> {
        let context = Self::new(members, open_endpoint(&members.processes)?, Context::COLLECTIVE);
        context.connect((0..members.size()).map(|_| Context::COLLECTIVE.0));
        Ok(context)
    }

    pub(super) fn open(members: &Members) -> Result<Self> {
        let endpoint = open_endpoint(&members.processes)?;
        let own = endpoint.open_context().map_err(|error| Error::Library(error.into()))?;
        Ok(Self::new(members, endpoint, own))
    }

    fn new(members: &Members, endpoint: &'static Endpoint, own: Context) -> Self {
        let (children, is_root) = members.topology.children_of(members.rank);
        let neighbours = members.topology.neighbours(members.rank).collect();
        let owner = members.owner;
        let (members, usage) = Default::default();
        Self { endpoint, own, members, usage, owner, neighbours, children, is_root }
    }

    /// Takes the number of each member's context.
    pub(super) fn connect(&self, contexts: impl IntoIterator<Item = u32>) {
        let member = |number| Member { context: Context(number), contact: OnceLock::new() };
        self.members.get_or_init(|| contexts.into_iter().map(member).collect());
    }

    /// Where a member receives. It does not wait for one that is stopped.
    pub(super) fn reach(&self, members: &Members, rank: usize) -> msg::Result<(Contact, Context)> {
        let member = &self.members.get().expect("the team is connected")[rank];
        let contact = match member.contact.get() {
            Some(&contact) => contact,
            None => within(Duration::ZERO, || self.endpoint.contact(members.address(rank)))?,
        };
        Ok((*member.contact.get_or_init(|| contact), member.context))
    }

    /// Keeps it open for a transfer, unless it is closed already.
    pub(super) fn hold(&self) {
        unpoisoned(self.usage.lock()).transfers += 1;
    }

    pub(super) fn release(&self) {
        self.change(|usage| usage.transfers -= 1);
    }

    /// For a team that is broken.
    pub(super) fn close_when_idle(&self) {
        self.change(|usage| usage.is_closing = true);
    }

    fn change(&self, change: impl FnOnce(&mut Usage)) {
        let mut usage = unpoisoned(self.usage.lock());
        change(&mut usage);
        let must_close = usage.is_closing && usage.transfers == 0;
        // Closing may wake a future, which may use the team.
        drop(usage);
        if must_close {
            self.endpoint.close_context(self.own);
        }
    }
}

impl Drop for TeamContext {
    fn drop(&mut self) {
        if !self.owner.is_elsewhere() {
            self.endpoint.close_context(self.own);
        }
    }
}
