//! Messages and requests, from their start to their end.
//!
//! A rank tells the analyser of a message before it sends it, and of a receive before it goes on.
//! So the inbox of a rank that is stuck holds every message that could yet end its wait.

use std::collections::{HashMap, HashSet};

use super::{Analyser, clock::Clock};
use crate::check::{ElementType, Ending, Fate, Filter, Header, MessageStep, Purpose, Site, SiteId};

#[derive(Debug)]
pub(super) struct Channel {
    pub(super) members: Vec<usize>,
    pub(super) made_at: Site,
    departures: usize,
}

/// A message's sender, and the number that it gave it.
pub(super) type MessageId = (usize, u64);

#[derive(Debug)]
pub(super) struct Message {
    channel: u64,
    pub(super) header: Header,
    /// What its sender knew.
    clock: Clock,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// On its way, queued, or in a request that the program has not seen complete.
    Unreceived,
    Claimed,
    /// With the request that was started here.
    Dropped(SiteId),
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) group: u64,
    pub(super) purpose: Purpose,
    pub(super) site: SiteId,
    /// For a collective call, how many its rank had started on the team before.
    pub(super) nth: u64,
}

impl Filter {
    fn admits(self, (sender, _): MessageId, header: &Header) -> bool {
        self.covers(Self { kind: header.kind, sender: Some(sender), tag: Some(header.tag) })
    }

    fn covers(self, other: Self) -> bool {
        self.kind == other.kind
            && (self.sender.is_none() || self.sender == other.sender)
            && (self.tag.is_none() || self.tag == other.tag)
    }
}

impl Request {
    /// Whether it is a receive that matches the message.
    fn matches(&self, id: MessageId, message: &Message) -> bool {
        self.group == message.channel
            && matches!(self.purpose, Purpose::Receive { filter, .. } if filter.admits(id, &message.header))
    }

    fn holds(&self, bytes: usize) -> bool {
        matches!(self.purpose, Purpose::Receive { size, most, .. }
            if bytes.is_multiple_of(size) && bytes / size.max(1) <= most)
    }
}

impl Analyser {
    /// A channel may be gone before a step on it: a matched message outlives it.
    pub(super) fn message_step(&mut self, rank: usize, name: u64, step: MessageStep) -> Option<()> {
        match step {
            MessageStep::Open { members, site } => {
                members.iter().all(|&member| member < self.ranks.len()).then_some(())?;
                let channel = Channel { members, made_at: self.site(rank, site), departures: 0 };
                self.channels.entry(name).or_insert(channel);
            }
            MessageStep::Close => self.close_channel(name)?,
            MessageStep::Send { number, to, header } => {
                let (clock, state) = (self.release(rank), State::Unreceived);
                let message = Message { channel: name, header, clock, state };
                self.ranks.get_mut(to)?.inbox.insert((rank, number), message);
            }
            MessageStep::Withdraw { number, to } => {
                self.ranks.get_mut(to)?.inbox.remove(&(rank, number));
            }
            MessageStep::Excuse => {
                let inboxes = self.ranks.iter_mut().map(|it| &mut it.inbox);
                let sent = inboxes.flat_map(|it| it.range_mut((rank, 0)..=(rank, u64::MAX)));
                sent.for_each(|(_, message)| message.header.is_optional = true);
            }
            MessageStep::Match { sender, number, fate, element, site } => {
                self.match_message(rank, (sender, number), fate, element, site);
            }
            MessageStep::Start { number, purpose, site } => {
                let nth = self.start_collective(rank, name, &purpose, site).unwrap_or(0);
                let request = Request { group: name, purpose, site, nth };
                self.ranks[rank].requests.insert(number, request);
            }
            MessageStep::End { number, ending } => self.end_request(rank, number, ending)?,
        }
        Some(())
    }

    /// What `rank` passes on to whoever hears from it now.
    pub(super) fn release(&mut self, rank: usize) -> Clock {
        self.strand(rank);
        let mut clock = Clock::default();
        self.ranks[rank].clock.release(rank, &mut clock);
        clock
    }

    fn close_channel(&mut self, name: u64) -> Option<()> {
        let channel = self.channels.get_mut(&name)?;
        channel.departures += 1;
        if channel.departures == channel.members.len() {
            for member in self.channels.remove(&name)?.members {
                self.ranks[member].inbox.retain(|_, it| {
                    it.channel != name || it.state == State::Claimed || !it.header.is_optional
                });
            }
        }
        Some(())
    }

    fn match_message(
        &mut self,
        rank: usize,
        id: MessageId,
        fate: Fate,
        element: Option<ElementType>,
        site: SiteId,
    ) {
        // A send that was withdrawn because its peer seemed lost may still have arrived.
        let Some(mut message) = self.ranks[rank].inbox.remove(&id) else { return };
        let header = &message.header;
        if let (Some(sent), Some(read)) = (&header.element, &element)
            && header.bytes > 0
            && !sent.agrees_with(read)
        {
            let sites = [self.site(id.0, header.site), self.site(rank, site)];
            self.report(self.wrong_type(header.tag, sites, [sent, read]));
        }
        if fate != Fate::Dropped {
            self.ranks[rank].clock.learn(&message.clock);
        }
        match fate {
            Fate::Taken => return,
            Fate::Left => {}
            Fate::Claimed => message.state = State::Claimed,
            Fate::Dropped => message.state = State::Dropped(site),
        }
        self.ranks[rank].inbox.insert(id, message);
    }

    fn end_request(&mut self, rank: usize, number: u64, ending: Ending) -> Option<()> {
        let request = self.ranks[rank].requests.remove(&number)?;
        self.end_collective(rank, &request, ending);
        Some(())
    }

    /// Whether a message that has been sent may be for the receive that `rank` gave this `number`.
    pub(super) fn may_match(&self, rank: usize, channel: u64, filter: Filter, number: u64) -> bool {
        let unreceived = self.ranks[rank].inbox.iter();
        let unreceived =
            unreceived.filter(|(_, it)| it.channel == channel && it.state == State::Unreceived);
        if !unreceived.clone().any(|(&id, it)| filter.admits(id, &it.header)) {
            return false;
        }
        // An older request that matches all that it does is served first, so each of those needs a
        // message of its own before this receive gets one.
        let covers = |request: &&Request| {
            request.group == channel
                && matches!(request.purpose, Purpose::Receive { filter: it, .. } if it.covers(filter))
        };
        let older = self.ranks[rank].requests.range(..number).map(|(_, request)| request);
        let older: Vec<_> = older.filter(covers).collect();
        let mut wanted = 0;
        for (&id, message) in unreceived {
            let mut takers = older.iter().filter(|it| it.matches(id, message)).peekable();
            wanted += usize::from(takers.peek().is_some() || filter.admits(id, &message.header));
            if wanted > older.len() || takers.any(|it| !it.holds(message.header.bytes)) {
                return true;
            }
        }
        false
    }

    /// `rank` exits with success.
    pub(super) fn exit(&mut self, rank: usize) {
        self.ranks[rank].has_succeeded = true;
        if self.has_failure {
            return;
        }
        let requests = self.ranks[rank].requests.values();
        let mut lines = HashSet::new();
        let firsts = requests.filter(|it| lines.insert(it.site));
        let mut reports: Vec<_> = firsts.map(|it| self.unfinished(rank, it)).collect();
        // Any sooner, a message may be left over only because a rank is about to fail.
        if self.ranks.iter().all(|it| it.has_succeeded) {
            let by_line = self.unreceived_by_line().into_iter();
            reports.extend(
                by_line.map(|(sender, to, first, count)| self.unreceived(sender, to, first, count)),
            );
        }
        reports.into_iter().for_each(|report| self.report(report));
    }

    /// For each sender and line: the sender, a message's receiver, the message, and how many there are.
    fn unreceived_by_line(&self) -> Vec<(usize, usize, &Message, usize)> {
        let (mut places, mut by_line) = (HashMap::new(), Vec::new());
        for (to, rank) in self.ranks.iter().enumerate() {
            for (&id, message) in &rank.inbox {
                // Such a request has been reported already.
                let has_request = rank.requests.values().any(|it| it.matches(id, message));
                if !message.header.is_optional && message.state != State::Claimed && !has_request {
                    let place = *places.entry((id.0, message.header.site)).or_insert_with(|| {
                        by_line.push((id.0, to, message, 0));
                        by_line.len() - 1
                    });
                    by_line[place].3 += 1;
                }
            }
        }
        by_line
    }
}
