//! The text of reports. They name ranks by their numbers in the job.

use std::{collections::HashSet, ops::Range};

use super::{
    Analyser, Arrival,
    deadlock::{Knot, Obstacle},
    messages::{Message, Request, State},
    part::{Holder, Race},
    record::{Family, Hazard},
    window::{Identity, Kind},
};
use crate::check::{
    Awaited, ElementType, Fault, Filter, Indices, MessageKind, Purpose, Report, Right, Site, Verb,
    event::Wait,
};

const OPENSHMEM_REMEDY: &str = "Complete the first with `shmem_quiet`, then order the two by a \
                                barrier, a lock, a signal or a flag.";

/// The most waits, holders or ranks that one list shows.
const MOST_LISTED: usize = 16;

const SAME_CALLS: &str = "All ranks must make the same collective calls in the same order.";

impl Analyser {
    pub(super) fn race(
        &self,
        race: &Race,
        owner: usize,
        window: &Identity,
        indices: &[Indices],
    ) -> Report {
        let Race { earlier, later, elements, hazard } = race;
        let was_incomplete = *hazard == Hazard::Unordered { was_incomplete: true };
        let sites = [earlier, later].map(|deed| self.site(deed.rank, deed.site));
        let families = [earlier, later].map(|deed| deed.verb.family());
        let (state, remedy) = match (was_incomplete, earlier.verb.needs_flush()) {
            _ if *hazard == Hazard::NotAcquired => (
                "",
                "The load may get a stale copy. Call `acquire` before it, or use the cache's `barrier` or `lock`.",
            ),
            _ if *hazard == Hazard::OnlyGuard => (
                "",
                "Only the guard's lock orders the two, so either may come first. Put a barrier between them.",
            ),
            _ if !families.contains(&Family::Plain) => (
                "",
                "`read_local` is not atomic against accumulates; use `fetch_op` or `wait_until`.",
            ),
            (true, true) => (
                ", not yet flushed",
                "Flush it, and order the two by a barrier, a signal, a message or a lock if their ranks differ.",
            ),
            (true, false) => (", not yet waited for", "Wait for the request first."),
            _ if families.contains(&Family::Atomic) => (
                "",
                "Nothing orders the two. Make both atomic, or order them by a barrier or a signal.",
            ),
            _ => (
                "",
                "Nothing orders the two. Complete one, then use a barrier, a fence, a signal or a lock.",
            ),
        };
        let line =
            |verb: Verb, site: &Site| format!("rank {}: {} at {site}", site.rank, verb.name());
        let place = match window.kind {
            Kind::Window => format!("elements {elements:?}"),
            Kind::Array => array_elements(indices, elements),
            Kind::Heap(base) => {
                let [start, end] = [elements.start, elements.end].map(|at| at.wrapping_sub(base));
                format!("bytes {start:#x}..{end:#x}")
            }
        };
        let title = match hazard {
            Hazard::Unordered { .. } => "race on",
            Hazard::NotAcquired => "race, for lack of an acquire, on",
            Hazard::OnlyGuard => "warning: a barrier may be missing for",
        };
        let lines = [
            format!("{title} {place} of rank {owner}'s part of {window}"),
            line(earlier.verb, &sites[0]) + state,
            line(later.verb, &sites[1]),
        ];
        let remedy = if sites.iter().any(is_openshmem) { OPENSHMEM_REMEDY } else { remedy };
        self.compose(Fault::Race, sites.into(), &lines, remedy)
    }

    pub(super) fn mismatch(&self, calls: [(usize, &Arrival); 2]) -> Report {
        let sites = calls.map(|(rank, arrival)| self.site(rank, arrival.site));
        let mut lines = vec!["mismatched collective calls".to_owned()];
        for ((rank, Arrival { call, .. }), site) in calls.iter().zip(&sites) {
            lines.push(format!("rank {rank}: {call} at {site}"));
        }
        if calls[0].1.call == calls[1].1.call {
            lines.push(
                "They differ in their element types, or their lists of counts or ranks.".into(),
            );
        }
        self.compose(Fault::Mismatch, sites.into(), &lines, SAME_CALLS)
    }

    /// The send comes first in `sites` and `types`, and the receive second.
    pub(super) fn wrong_type(
        &self,
        tag: u32,
        sites: [Site; 2],
        types: [&ElementType; 2],
    ) -> Report {
        let lines = [
            format!("a message with tag {tag} was received as another type"),
            format!("rank {}: sent as {} at {}", sites[0].rank, types[0], sites[0]),
            format!("rank {}: received as {} at {}", sites[1].rank, types[1], sites[1]),
        ];
        let remedy = "Use one type on both sides, or `u8` on either.";
        self.compose(Fault::WrongType, sites.into(), &lines, remedy)
    }

    /// `message` is one of `count` that `sender` sent from one line.
    pub(super) fn unreceived(
        &self,
        sender: usize,
        to: usize,
        message: &Message,
        count: usize,
    ) -> Report {
        let (tag, mut sites) = (message.header.tag, vec![self.site(sender, message.header.site)]);
        let (title, deed, mut remedy) = match message.header.kind {
            MessageKind::Tagged => (
                "a message was never received",
                format!("sent to rank {to} with tag {tag}"),
                "Receive it, and check the rank, the tag and the channel on both sides.",
            ),
            MessageKind::Active => (
                "active messages were never handled",
                format!("sent to rank {to}"),
                "Have every rank call `quiesce` before it drops its `Active`.",
            ),
            MessageKind::Stream => (
                "a stream was not read to its end",
                format!("written to rank {to} with tag {tag}"),
                "Read all that is written.",
            ),
        };
        let mut lines = vec![title.to_owned(), format!("rank {sender}: {deed} at {}", sites[0])];
        if let State::Dropped(site) = message.state {
            sites.push(self.site(to, site));
            lines.push(format!("rank {to}: dropped with the request started at {}", sites[1]));
            remedy = "Wait for the request, or `cancel` it, which tells if it has a message.";
        }
        if count > 1 {
            lines.push(format!("and there are {} more from that rank and line", count - 1));
        }
        self.compose(Fault::Unreceived, sites, &lines, remedy)
    }

    pub(super) fn unfinished(&self, rank: usize, request: &Request) -> Report {
        let site = self.site(rank, request.site);
        let what = match &request.purpose {
            Purpose::Send => "send",
            Purpose::Receive { .. } => "receive",
            Purpose::Collective { call, .. } => call,
        };
        let lines = [
            "a request was never completed".to_owned(),
            format!("rank {rank}: {what} started at {site}"),
        ];
        let remedy = "Wait for it, cancel it or drop it before the process exits.";
        self.compose(Fault::Unfinished, vec![site], &lines, remedy)
    }

    pub(super) fn deadlock(&self, knot: &Knot) -> Report {
        let mut waits: Vec<_> =
            knot.iter().flat_map(|(&rank, waits)| waits.iter().map(move |it| (rank, it))).collect();
        let is_collective = |rank: usize, wait: &Wait| match self.awaited_request(rank, wait) {
            Some(request) => matches!(request.purpose, Purpose::Collective { .. }),
            None => matches!(
                wait.awaited,
                Awaited::Meeting | Awaited::Grant { right: Right::Fence, .. }
            ),
        };
        let (fault, title, remedy) = match waits
            .iter()
            .all(|(rank, (wait, _))| is_collective(*rank, wait))
        {
            true => (Fault::Mismatch, "deadlock in mismatched collective calls", SAME_CALLS),
            false => (Fault::Deadlock, "deadlock", "No other rank or thread can end these waits."),
        };
        let count = waits.len();
        if count > MOST_LISTED {
            // One rank at each line says more than the first few ranks do.
            let mut seen = HashSet::new();
            waits.retain(|(rank, (wait, _))| seen.insert(self.site(*rank, wait.site).to_string()));
            waits.truncate(MOST_LISTED);
        }
        let (mut sites, mut lines) = (Vec::new(), vec![title.to_owned()]);
        for &(rank, (wait, obstacle)) in &waits {
            let site = self.site(rank, wait.site);
            lines.push(format!("rank {rank} at {site} waits {}", self.aim(rank, wait, obstacle)));
            sites.push(site);
            if let Some(request) =
                self.awaited_request(rank, wait).filter(|it| it.site != wait.site)
            {
                let site = self.site(rank, request.site);
                lines.push(format!("  in the request started at {site}"));
                sites.push(site);
            }
            lines.extend(self.unmatched(rank, wait));
            let Obstacle::Held { holders, behind } = obstacle else { continue };
            lines.extend(behind.map(|rank| format!("  behind rank {rank}, which wants it alone")));
            for &Holder { rank, right, site } in holders.iter().take(MOST_LISTED) {
                let site = self.site(rank, site);
                lines.push(format!("  rank {rank} holds {} there, from {site}", lock_name(right)));
                sites.push(site);
            }
        }
        if count > waits.len() {
            lines.push(format!("and there are {} more waits", count - waits.len()));
        }
        self.compose(fault, sites, &lines, remedy)
    }

    /// What a wait is for. Its group and ranks are valid, or it would have no obstacle.
    fn aim(&self, rank: usize, wait: &Wait, obstacle: &Obstacle) -> String {
        let purpose = self.awaited_request(rank, wait).map(|request| &request.purpose);
        match (wait.awaited, purpose, obstacle) {
            (Awaited::Message { filter, .. }, ..)
            | (_, Some(&Purpose::Receive { filter, .. }), _) => {
                let made_at = &self.channels[&wait.group].made_at;
                format!("for {} on the channel made at {made_at}", wanted(filter))
            }
            (_, Some(Purpose::Collective { call, .. }), Obstacle::Absent(late)) => {
                format!("for {} to start {call}", list(late))
            }
            _ => self.aim_in_group(rank, wait, obstacle),
        }
    }

    /// A message that a stuck receive has passed over. Its tag is often the mistake.
    fn unmatched(&self, rank: usize, wait: &Wait) -> Option<String> {
        let purpose = self.awaited_request(rank, wait).map(|request| &request.purpose);
        let ((Awaited::Message { filter, .. }, _) | (_, Some(&Purpose::Receive { filter, .. }))) =
            (wait.awaited, purpose)
        else {
            return None;
        };
        let (&(sender, _), Message { header, .. }) =
            self.ranks[rank].inbox.iter().find(|((sender, _), it)| {
                (it.state, it.header.kind) == (State::Unreceived, filter.kind)
                    && filter.sender.is_none_or(|wanted| wanted == *sender)
                    && filter.tag.is_some_and(|wanted| wanted != it.header.tag)
            })?;
        let (tag, site) = (header.tag, self.site(sender, header.site));
        Some(format!(
            "  it has not received one with tag {tag}, which rank {sender} sent at {site}"
        ))
    }

    fn awaited_request(&self, rank: usize, wait: &Wait) -> Option<&Request> {
        let Awaited::Request { number } = wait.awaited else { return None };
        self.ranks[rank].requests.get(&number)
    }

    fn aim_in_group(&self, rank: usize, wait: &Wait, obstacle: &Obstacle) -> String {
        let group = &self.groups[&wait.group];
        let window = group.window.as_ref().map(|it| it.identity.to_string());
        let window = window.unwrap_or_default();
        let in_job = |member: usize| group.members[member];
        let from = |sender: Option<usize>| {
            sender.map(|sender| format!(" from rank {}", in_job(sender))).unwrap_or_default()
        };
        match (wait.awaited, obstacle) {
            (Awaited::Meeting, Obstacle::Absent(late)) if group.window.is_none() => {
                format!("in {} for {}", group.arrivals[&rank].call, list(late))
            }
            (Awaited::Meeting, Obstacle::Absent(late)) => {
                format!("for {} to close a fence on {window}", list(late))
            }
            (Awaited::Meeting, _) => "in a collective call".to_owned(),
            (Awaited::Grant { target, right }, _) => match (in_job(target), right) {
                (owner, Right::Fence) => format!("for rank {owner} to enter a fence on {window}"),
                (owner, Right::Start) => format!("for rank {owner} to post {window}"),
                (owner, _) => {
                    format!("for {} on rank {owner}'s part of {window}", lock_name(right))
                }
            },
            (Awaited::Completion { origin }, _) => {
                format!("for rank {} to complete a start epoch on {window}", in_job(origin))
            }
            (Awaited::Signal { signal, sender }, _) => {
                format!("for signal {signal}{} on {window}", from(sender))
            }
            // It sleeps on a word of the library's, whatever it waits for.
            (Awaited::Element { .. }, _) if is_openshmem(&self.site(rank, wait.site)) => {
                "for another rank to write to its memory, or to pass a lock".to_owned()
            }
            (Awaited::Element { index, sender }, _) => {
                let place = match group.window.as_ref().map(|it| it.identity.kind) {
                    Some(Kind::Heap(base)) => {
                        format!("at byte {:#x} of rank {rank}'s part", index.wrapping_sub(base))
                    }
                    _ => format!("of element {index}"),
                };
                format!("for an update{} {place} of {window}", from(sender))
            }
            (Awaited::Message { .. } | Awaited::Request { .. }, _) => "for a message".to_owned(),
        }
    }

    fn compose(&self, fault: Fault, sites: Vec<Site>, lines: &[String], remedy: &str) -> Report {
        let text =
            format!("{}\n  {remedy}\n  (FARSIDE_CHECK_SEED={})", lines.join("\n  "), self.seed);
        Report { fault, sites, text }
    }
}

/// Elements of a rank's storage, by their indices in the array.
fn array_elements(indices: &[Indices], stored: &Range<usize>) -> String {
    let name = |at| match Indices::locate(indices, at) {
        Some(index) => format!("{index:?}"),
        None => "a ghost cell".to_owned(),
    };
    match stored.len() {
        ..=1 => format!("element {}", name(stored.start)),
        _ => format!("elements {} to {}", name(stored.start), name(stored.end - 1)),
    }
}

fn wanted(Filter { kind, sender, tag }: Filter) -> String {
    let sender = sender.map_or("any rank".to_owned(), |sender| format!("rank {sender}"));
    let tag = tag.map_or("any tag".to_owned(), |tag| format!("tag {tag}"));
    match kind {
        MessageKind::Tagged => format!("a message from {sender} with {tag}"),
        MessageKind::Active => format!("active messages from {sender}"),
        MessageKind::Stream => format!("a stream from {sender} with {tag}"),
    }
}

fn is_openshmem(site: &Site) -> bool {
    site.call.as_ref().is_some_and(|name| name.starts_with("shmem_"))
}

fn lock_name(right: Right) -> &'static str {
    match right {
        Right::Guard | Right::ReadGuard => "a guard",
        Right::ReadOnly => "a read-only lock",
        Right::Shared | Right::LockAll => "a shared lock",
        _ => "the exclusive lock",
    }
}

fn list(ranks: &[usize]) -> String {
    let listed: Vec<_> = ranks.iter().take(MOST_LISTED).map(usize::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", listed[0]),
        ..=MOST_LISTED => format!("ranks {}", listed.join(", ")),
        all => format!("ranks {} and {} more", listed.join(", "), all - MOST_LISTED),
    }
}
