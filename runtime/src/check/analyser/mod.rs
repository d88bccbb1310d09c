//! Turns the events of all ranks into reports. It has no input, output or clock of its own.

mod clock;
mod collectives;
mod deadlock;
mod flight;
mod messages;
mod part;
mod record;
mod shadow;
#[cfg(test)]
mod tests;
mod window;
mod wording;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem,
};

use self::{
    clock::Clock,
    collectives::Collectives,
    messages::{Channel, Message, MessageId, Request},
    record::Hazard,
    window::{Actor, Window},
};
use super::{
    Fault, Report, Site, SiteId, Step,
    event::{Event, Wait},
};
use crate::control::codec;

/// Faults other than a deadlock beyond this many are not reported.
const MAX_REPORTS: usize = 100;

/// Finds the faults of one job.
#[derive(Debug)]
pub struct Analyser {
    ranks: Vec<Rank>,
    groups: HashMap<u64, Group>,
    channels: HashMap<u64, Channel>,
    /// What every rank knew after the last meeting of them all.
    known_to_all: Clock,
    /// Counts the events that may have ended a wait.
    generation: u64,
    /// After a rank's failure, waits end in ways that no event shows.
    has_failure: bool,
    is_deadlocked: bool,
    seed: u64,
    reports: Vec<Report>,
    warnings: Vec<String>,
    warned: HashSet<Vec<String>>,
    /// Each pair of lines is reported once, whichever ranks run them.
    reported: HashSet<(Fault, Vec<String>)>,
}

#[derive(Debug, Default)]
struct Rank {
    clock: Clock,
    sites: Vec<Site>,
    /// The windows in which it has staged a put since its last collective call or send.
    staging: HashSet<u64>,
    /// The messages to it that it has not been seen to take.
    inbox: BTreeMap<MessageId, Message>,
    /// Those that have not ended, by number.
    requests: BTreeMap<u64, Request>,
    /// Empty unless it is stuck.
    waits: Vec<Wait>,
    /// A generation since which all of those have looked in vain.
    looked_since: Option<u64>,
    has_succeeded: bool,
    has_ended: bool,
}

/// A team or a window.
#[derive(Debug)]
struct Group {
    members: Vec<usize>,
    departures: usize,
    /// The members that are at the next meeting, by rank in the job.
    arrivals: BTreeMap<usize, Arrival>,
    is_broken: bool,
    window: Option<Window>,
    collectives: Collectives,
}

impl Group {
    /// Whether a collective call waits for a late member, instead of ending with an error.
    fn can_meet(&self) -> bool {
        !self.is_broken && !self.collectives.is_broken && self.departures == 0
    }
}

#[derive(Clone, Debug)]
struct Arrival {
    call: String,
    terms: String,
    site: SiteId,
    has_deadline: bool,
}

impl Analyser {
    /// For a job of `size` ranks.
    pub fn new(size: usize) -> Self {
        let rank = |rank| Rank { clock: Clock::at_start(rank), ..Rank::default() };
        Self {
            ranks: (0..size).map(rank).collect(),
            groups: HashMap::new(),
            channels: HashMap::new(),
            known_to_all: Clock::default(),
            generation: 0,
            has_failure: false,
            is_deadlocked: false,
            seed: 0,
            reports: Vec::new(),
            warnings: Vec::new(),
            warned: HashSet::new(),
            reported: HashSet::new(),
        }
    }

    /// Takes a batch of `rank`'s events, and gives the generation. `None` if they are malformed.
    pub fn take(&mut self, rank: usize, mut batch: &[u8]) -> Option<u64> {
        while !batch.is_empty() {
            self.event(rank, codec::split_off(&mut batch)?)?;
        }
        Some(self.generation)
    }

    /// The process of `rank` has ended.
    pub fn end(&mut self, rank: usize) {
        self.ranks[rank].has_ended = true;
        self.resume(rank);
    }

    /// Some rank has failed.
    pub fn fail(&mut self) {
        self.has_failure = true;
    }

    /// What it has found so far.
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    /// What it has found since the last call that is suspect, and no fault.
    pub fn take_warnings(&mut self) -> Vec<String> {
        mem::take(&mut self.warnings)
    }

    /// Whether some ranks can never go on.
    pub fn is_deadlocked(&self) -> bool {
        self.is_deadlocked
    }

    fn event(&mut self, rank: usize, event: Event) -> Option<()> {
        match event {
            Event::Stuck { waits, generation } => {
                if self.ranks[rank].waits != waits {
                    self.generation += 1;
                }
                (self.ranks[rank].waits, self.ranks[rank].looked_since) = (waits, generation);
                self.look_for_deadlock(rank);
                return Some(());
            }
            Event::Begin { seed } => self.seed = seed,
            Event::Site { file, line, column, call } => {
                self.ranks[rank].sites.push(Site { rank, file, line, column, call });
            }
            Event::In { group, step } => self.step(rank, group, step)?,
            Event::Message { group, step } => self.message_step(rank, group, step)?,
            Event::Exit => self.exit(rank),
            Event::Resumed => {}
        }
        self.resume(rank);
        Some(())
    }

    fn resume(&mut self, rank: usize) {
        self.ranks[rank].waits.clear();
        self.generation += 1;
    }

    fn step(&mut self, rank: usize, name: u64, step: Step) -> Option<()> {
        if let Step::Join { members, made_at } = step {
            return self.join(rank, name, members, made_at);
        }
        let group = self.groups.get_mut(&name)?;
        match step {
            Step::Leave => {
                group.departures += 1;
                if group.departures == group.members.len() {
                    self.groups.remove(&name);
                }
            }
            _ if group.is_broken => {}
            Step::Break => group.is_broken = true,
            Step::Arrive { call, terms, site, has_deadline } => {
                self.arrive(rank, name, Arrival { call, terms, site, has_deadline })?;
            }
            step => self.step_in_window(rank, name, step)?,
        }
        Some(())
    }

    fn join(
        &mut self,
        rank: usize,
        name: u64,
        members: Vec<usize>,
        made_at: Option<SiteId>,
    ) -> Option<()> {
        members.iter().all(|&member| member < self.ranks.len()).then_some(())?;
        let window = made_at.map(|site| Window::new(self.site(rank, site)));
        let (arrivals, collectives) = Default::default();
        let group =
            Group { members, departures: 0, arrivals, is_broken: false, window, collectives };
        self.groups.entry(name).or_insert(group);
        Some(())
    }

    /// `rank` lets others go on, perhaps with puts that still wait for a lock.
    fn strand(&mut self, rank: usize) {
        for name in mem::take(&mut self.ranks[rank].staging) {
            if let Some(window) = self.groups.get_mut(&name).and_then(|it| it.window.as_mut()) {
                window.strand(rank, &self.ranks[rank].clock);
            }
        }
    }

    fn arrive(&mut self, rank: usize, name: u64, arrival: Arrival) -> Option<()> {
        self.strand(rank);
        let Group { arrivals, collectives, .. } = self.groups.get(&name)?;
        // A rank that comes twice to one meeting has failed in it.
        let mut is_broken = arrivals.contains_key(&rank);
        let first = arrivals.first_key_value().map(|(&other, earlier)| (other, earlier));
        let first = first.filter(|(_, earlier)| earlier.terms != arrival.terms);
        if let Some((other, earlier)) = first.or_else(|| collectives.skipped_by(rank))
            && !is_broken
        {
            self.report(self.mismatch([(other, earlier), (rank, &arrival)]));
            is_broken = true;
        }
        let group = self.groups.get_mut(&name)?;
        group.is_broken = is_broken;
        group.arrivals.insert(rank, arrival);
        if group.arrivals.len() == group.members.len() && !is_broken {
            group.arrivals.clear();
            let mut pooled = Clock::default();
            group.members.iter().for_each(|&it| self.ranks[it].clock.release(it, &mut pooled));
            group.members.iter().for_each(|&it| self.ranks[it].clock.learn(&pooled));
            if group.members.len() == self.ranks.len() {
                self.known_to_all = pooled;
            }
        }
        Some(())
    }

    fn step_in_window(&mut self, rank: usize, name: u64, mut step: Step) -> Option<()> {
        let Group { members, window, .. } = self.groups.get_mut(&name)?;
        let (window, in_job) = (window.as_mut()?, |member: usize| members.get(member).copied());
        let owner = target_of(&step).map_or(Some(rank), in_job)?;
        match &mut step {
            Step::Post { origins } => {
                *origins = origins.iter().map(|&it| in_job(it)).collect::<Option<_>>()?;
            }
            Step::Stage { .. } => _ = self.ranks[rank].staging.insert(name),
            _ => {}
        }
        let (clock, known_to_all) = (&mut self.ranks[rank].clock, &self.known_to_all);
        let races = window.step(Actor { rank, clock, known_to_all }, owner, step)?;

        if let Some(part) = window.parts.get_mut(&owner).filter(|part| part.is_due_for_sweep()) {
            let living = members.iter().map(|&it| &self.ranks[it]).filter(|it| !it.has_ended);
            part.sweep(&Clock::common(living.map(|rank| &rank.clock).chain(&window.horizon)));
        }
        if !races.is_empty() {
            let (identity, indices) =
                (window.identity.clone(), window.parts[&owner].indices.clone());
            for race in races {
                let report = self.race(&race, owner, &identity, &indices);
                if race.hazard == Hazard::OnlyGuard {
                    self.warn(report)
                } else {
                    self.report(report)
                }
            }
        }
        Some(())
    }

    fn site(&self, rank: usize, id: SiteId) -> Site {
        let unknown = || Site { rank, file: "?".into(), line: 0, column: 0, call: None };
        self.ranks[rank].sites.get(id.0 as usize).cloned().unwrap_or_else(unknown)
    }

    fn report(&mut self, report: Report) {
        if self.reports.len() < MAX_REPORTS && self.reported.insert((report.fault, lines(&report)))
        {
            self.reports.push(report);
        }
    }

    fn warn(&mut self, report: Report) {
        if self.warned.len() < MAX_REPORTS && self.warned.insert(lines(&report)) {
            self.warnings.push(report.text);
        }
    }
}

fn lines(report: &Report) -> Vec<String> {
    let mut lines: Vec<_> = report.sites.iter().map(Site::to_string).collect();
    lines.sort_unstable();
    lines
}

/// The member whose part a step concerns, unless that is the rank's own.
fn target_of(step: &Step) -> Option<usize> {
    match *step {
        Step::Grant { target, .. }
        | Step::Unlock { target }
        | Step::Access { target, .. }
        | Step::Stage { target, .. }
        | Step::Observe { target, .. }
        | Step::Signal { target, .. }
        | Step::StartFlush { target, .. }
        | Step::Finish { target, .. } => Some(target),
        Step::Flush { target } | Step::FlushLocal { target } => target,
        _ => None,
    }
}
