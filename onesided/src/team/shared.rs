//! What all handles on a team share, and what becomes of its memory when they are dropped.
//!
//! A team that has been shrunk makes no more collective calls. So the team of its survivors, its
//! successor, takes over its deferred-free list.

use std::sync::{Arc, Mutex, Weak};

use farside_dsm::{Broken, Segment};
use farside_os::opaque::{Opaque, opaque};
use farside_runtime::Name;

use super::{
    alarm::Alarm,
    channel::{Channel, ChannelLock},
    context::TeamContext,
    free_list::{FreeList, Retired},
    members::Members,
    survivors::board::Board,
};
use crate::unpoisoned;

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) members: Members,
    pub(super) name: Name,
    pub(super) segment: Arc<Segment>,
    pub(super) channel: Opaque<ChannelLock>,
    pub(super) alarm: Arc<Alarm>,
    pub(super) context: Opaque<TeamContext>,
    pub(super) free_list: Opaque<FreeList>,
    /// The team whose deferred-free list has this one.
    parent: Option<Arc<Self>>,
    successor: Mutex<Weak<Self>>,
}

impl Drop for Shared {
    /// Windows and teams keep alive the team that made them. So once all members have dropped this
    /// one, nobody can reach what is left in its deferred-free list either.
    fn drop(&mut self) {
        if self.members.owner.is_elsewhere() {
            return;
        }
        self.members.report_dropped(self.name);
        match self.members.leave(&mut self.channel.get_mut().barrier) {
            Some(lost) => _ = self.alarm.raise(Broken::Lost(lost), self.alarm.next_call()),
            None => self.alarm.leave(),
        }
        self.members.board.iter().for_each(|board| board.leave());
        if let Some(parent) = &self.parent {
            self.hand_back(parent);
            let segments = self.free_list.drain().chain([self.segment.clone()]);
            parent.retire(self.name, segments.collect());
        }
    }
}

impl Shared {
    pub(super) fn new(
        mut members: Members,
        name: Name,
        segment: Segment,
        channel: Channel,
        context: TeamContext,
        parent: Option<Arc<Self>>,
    ) -> Arc<Self> {
        members.report_made(name, None);
        let alarm = channel.alarm.clone();
        let (segment, channel) = (Arc::new(segment), ChannelLock::new(channel));
        let parents_board = parent.as_ref().and_then(|parent| parent.members.board.clone());
        members.board = Some(Arc::new(Board::new(segment.clone(), members.size(), parents_board)));
        let (free_list, successor) = Default::default();
        Arc::new(Self {
            members,
            name,
            segment,
            channel: opaque(channel),
            alarm,
            context: opaque(context),
            free_list: opaque(free_list),
            parent,
            successor,
        })
    }

    /// Asks the earlier teams too, as a loss may have kept one from handing the name over here.
    pub(super) fn uses(&self, name: Name) -> bool {
        self.free_list.is_in_use(name) || self.parent.as_ref().is_some_and(|it| it.uses(name))
    }

    /// Whether this team or a later one lists the name.
    fn inherits(&self, name: Name) -> bool {
        let successor = unpoisoned(self.successor.lock()).upgrade();
        self.free_list.names().contains(&name)
            || successor.is_some_and(|successor| successor.inherits(name))
    }

    pub(super) fn hand_over(&self, successor: &Arc<Self>, names: &[Name]) {
        // Held throughout, so that no other thread retires a name in between.
        let mut slot = unpoisoned(self.successor.lock());
        *slot = Arc::downgrade(successor);
        for &name in names {
            successor.free_list.add(name);
            if !self.uses(name) {
                successor.free_list.retire(name, self.free_list.take(name).unwrap_or_default());
            }
        }
    }

    /// Keeps what a dropped window or team leaves behind, until every rank has dropped it too.
    pub(super) fn retire(&self, name: Name, segments: Retired) {
        let slot = unpoisoned(self.successor.lock());
        let successor = slot.upgrade();
        match successor.as_ref().filter(|successor| successor.inherits(name)) {
            Some(successor) => {
                self.free_list.retire(name, Retired::new());
                successor.retire(name, segments);
            }
            None => self.free_list.retire(name, segments),
        }
        // This may be the successor's last handle, whose drop comes back here.
        drop(slot);
    }

    /// Other ranks may use what a dropped successor has inherited for longer than they use the successor.
    fn hand_back(&self, parent: &Self) {
        for name in self.free_list.names() {
            if let Some(earlier) = parent.free_list.take(name) {
                let inherited = self.free_list.take(name).into_iter().flatten();
                parent.free_list.retire(name, inherited.chain(earlier).collect());
            }
        }
    }
}
