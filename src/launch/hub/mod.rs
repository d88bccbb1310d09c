//! The launcher's side of the conversation with all the ranks of a job.
//!
//! It holds the channels of the ranks on this host. For the others, the caller carries the bytes.
//! What is queued for a rank is bounded by the job's size.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::{io, mem};

use farside_dsm::Key;
use farside_runtime::check::{Analyser, Report};
use farside_runtime::control::codec::{self, Message};
use farside_runtime::control::{ToLauncher, ToRank, Welcome};
use farside_runtime::meter::Collector;
use serde::{Deserialize, Serialize};

use super::channels::Channels;
use super::source::Poller;

pub(super) struct Hub {
    channels: Channels,
    post: Vec<Parcel>,
    key: Key,
    crowded: bool,
    members: Vec<RankState>,
    /// How many have come for the exchange that is under way.
    cards: usize,
    /// The first rank that can no longer send its card.
    absent: Option<usize>,
    failed: Vec<usize>,
    /// Made when the first event comes from a rank that is being checked.
    analyser: Option<Analyser>,
    /// Takes the ranks' statistics and traces. Set it before opening their channels.
    pub collector: Option<Collector>,
}

/// The same bytes for some ranks on other hosts.
#[derive(Serialize, Deserialize)]
pub(super) struct Parcel {
    /// Who gets them.
    pub ranks: Vec<usize>,
    /// None at all close the ranks' channels.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Location {
    #[default]
    Closed,
    Here,
    Elsewhere,
}

#[derive(Default)]
struct RankState {
    channel: Location,
    received: Vec<u8>,
    joined: bool,
    has_left: bool,
    has_ended: bool,
    /// A team has gone on without it.
    is_excluded: bool,
    card: Option<Vec<u8>>,
    blamed: BTreeSet<usize>,
}

impl Hub {
    /// A hub for `size` ranks that share `key`.
    pub fn new(size: usize, key: Key, crowded: bool, poller: &Poller) -> Self {
        let members = (0..size).map(|_| RankState::default()).collect();
        Self {
            channels: Channels::new(size, poller),
            post: Vec::new(),
            key,
            crowded,
            members,
            cards: 0,
            absent: None,
            failed: Vec::new(),
            analyser: None,
            collector: None,
        }
    }

    /// Opens `rank`'s channel and returns the end for it to inherit.
    pub fn open(&mut self, rank: usize) -> io::Result<OwnedFd> {
        self.members[rank].channel = Location::Here;
        let (size, key, crowded) = (self.members.len(), self.key.clone(), self.crowded);
        let collects = self.collector.is_some();
        self.channels.open(Welcome { rank, size, key, crowded, interface: None, collects })
    }

    /// Serves a rank whose channel is on another host, by [`Hub::hear`] and [`Hub::take_post`].
    pub fn open_elsewhere(&mut self, rank: usize) {
        self.members[rank].channel = Location::Elsewhere;
    }

    /// Serves the channel of a rank on this host.
    pub fn serve(&mut self, rank: usize) {
        self.channels.serve(rank).inspect(|bytes| self.hear(rank, bytes));
    }

    /// Takes what a rank has said. No bytes mean that it has closed its channel.
    pub fn hear(&mut self, rank: usize, bytes: &[u8]) {
        if self.members[rank].channel == Location::Closed {
            return;
        }
        self.members[rank].received.extend_from_slice(bytes);
        if bytes.is_empty() {
            self.close(rank);
        } else if self.handle_received(rank).is_err() {
            self.deliver(vec![rank], Arc::default());
            self.close(rank);
        }
    }

    /// What is to be carried to other hosts, in order.
    pub fn take_post(&mut self) -> Vec<Parcel> {
        mem::take(&mut self.post)
    }

    /// Takes the last words of a rank whose process has ended, and stops serving it.
    ///
    /// Dropping the result closes the channel, which kills a subprocess that joined as the rank.
    pub fn ended(&mut self, rank: usize) -> Option<OwnedFd> {
        let (last_words, kept) = self.channels.ended(rank);
        self.hear(rank, &last_words);
        self.members[rank].has_ended = true;
        self.close(rank);
        self.analyser.iter_mut().for_each(|analyser| analyser.end(rank));
        kept
    }

    /// Tells every rank, also those that join later, that `rank` has failed.
    pub fn announce_failure(&mut self, rank: usize) {
        self.failed.push(rank);
        self.analyser.iter_mut().for_each(Analyser::fail);
        self.broadcast(&ToRank::Failed(rank), |member| member.joined);
    }

    /// Whether `rank` has joined the job, and has not told its peers that it leaves.
    pub fn is_in_the_job(&self, rank: usize) -> bool {
        self.members[rank].joined && !self.members[rank].has_left
    }

    /// The ranks that `rank` has blamed for errors of its own.
    pub fn blamed_by(&self, rank: usize) -> impl Iterator<Item = usize> {
        self.members[rank].blamed.iter().copied()
    }

    /// What the checker has found so far.
    pub fn reports(&self) -> &[Report] {
        self.analyser.as_ref().map_or(&[], Analyser::reports)
    }

    /// Whether the checker has found ranks that can never go on.
    pub fn is_deadlocked(&self) -> bool {
        self.analyser.as_ref().is_some_and(Analyser::is_deadlocked)
    }

    fn handle_received(&mut self, rank: usize) -> io::Result<()> {
        let size = self.members.len();
        let received = mem::take(&mut self.members[rank].received);
        let mut rest = &received[..];
        while let Some(message) = codec::take(&mut rest)? {
            let member = &mut self.members[rank];
            match message {
                ToLauncher::Joined if !member.joined => {
                    member.joined = true;
                    let notices = self.failed.iter().map(|&rank| ToRank::Failed(rank));
                    self.send(rank, notices.flat_map(|notice| codec::frame(&notice)).collect());
                }
                ToLauncher::Card(card) if member.card.is_none() => {
                    member.card = Some(card);
                    self.answer_card(rank);
                }
                ToLauncher::Blame(other) => {
                    member.blamed.extend((other < size && other != rank).then_some(other));
                }
                ToLauncher::Events { batch, wants_reply } => {
                    let generation = self.analyse(rank, &batch).ok_or_else(codec::malformed)?;
                    if wants_reply {
                        self.reply(rank, &ToRank::Analysed(generation));
                    }
                }
                ToLauncher::Records(batch) => {
                    self.collector.iter_mut().for_each(|collector| collector.take(rank, &batch));
                }
                ToLauncher::Exclude(others) => {
                    let reply = self.exclude(rank, others);
                    self.reply(rank, &reply);
                }
                ToLauncher::Left => member.has_left = true,
                ToLauncher::Joined | ToLauncher::Card(_) => return Err(codec::malformed()),
            }
        }
        self.members[rank].received = rest.to_vec();
        Ok(())
    }

    /// Of two sides that would each go on without the other, the first to ask does.
    fn exclude(&mut self, rank: usize, others: Vec<usize>) -> ToRank {
        if self.members[rank].is_excluded {
            return ToRank::Excluded;
        }
        for other in others {
            self.members.get_mut(other).into_iter().for_each(|member| member.is_excluded = true);
        }
        ToRank::Ended((0..self.members.len()).filter(|&it| self.members[it].has_ended).collect())
    }

    fn analyse(&mut self, rank: usize, batch: &[u8]) -> Option<u64> {
        let start = || {
            let mut analyser = Analyser::new(self.members.len());
            let gone =
                self.members.iter().enumerate().filter(|(_, it)| it.channel == Location::Closed);
            gone.for_each(|(rank, _)| analyser.end(rank));
            self.failed.iter().for_each(|_| analyser.fail());
            analyser
        };
        self.analyser.get_or_insert_with(start).take(rank, batch)
    }

    fn answer_card(&mut self, rank: usize) {
        self.cards += 1;
        if let Some(absent) = self.absent {
            self.send(rank, codec::frame(&ToRank::Absent(absent)).into());
        } else if self.cards == self.members.len() {
            let cards = self.members.iter_mut().filter_map(|member| member.card.take()).collect();
            self.broadcast(&ToRank::Cards(cards), |_| true);
            self.cards = 0;
            self.absent = self.members.iter().position(|member| member.channel == Location::Closed);
        }
    }

    fn close(&mut self, rank: usize) {
        let member = &mut self.members[rank];
        if mem::take(&mut member.channel) == Location::Closed {
            return;
        }
        self.channels.close(rank);
        if member.card.is_none() && self.absent.is_none() {
            self.absent = Some(rank);
            self.broadcast(&ToRank::Absent(rank), |member| member.card.is_some());
        }
    }

    fn broadcast(&mut self, message: &ToRank, wanted: impl Fn(&RankState) -> bool) {
        let ranks = (0..self.members.len()).filter(|&rank| wanted(&self.members[rank]));
        self.deliver(ranks.collect(), codec::frame(message).into());
    }

    /// A rank reads each reply before it asks again, so one that lets them pile up gets no more.
    fn reply(&mut self, rank: usize, message: &ToRank) {
        if self.channels.backlog(rank) <= ToRank::LIMIT {
            self.send(rank, codec::frame(message).into());
        }
    }

    fn send(&mut self, rank: usize, frames: Arc<[u8]>) {
        if !frames.is_empty() {
            self.deliver(vec![rank], frames);
        }
    }

    fn deliver(&mut self, mut ranks: Vec<usize>, bytes: Arc<[u8]>) {
        ranks.iter().for_each(|&rank| self.channels.send(rank, Arc::clone(&bytes)));
        ranks.retain(|&rank| self.members[rank].channel == Location::Elsewhere);
        if !ranks.is_empty() {
            self.post.push(Parcel { ranks, bytes: bytes.to_vec() });
        }
    }
}

#[cfg(test)]
mod tests;
