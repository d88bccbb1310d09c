//! The shipped protocol as a state machine that stops before each of its operations.
//!
//! A call is run again from its start with the answers that it has had, and fails at the first
//! operation that has none. Each such step is worked out once.

use std::{
    hash::BuildHasher,
    {collections::HashMap, ops::Range, rc::Rc, slice},
};

use rustc_hash::FxBuildHasher;

use super::{
    BLOCK_LEN, Mutation,
    fabric::{Operation, Post},
};
use crate::cache::{Change, Memory, Place, Protocol};

/// An element is a rank and an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Load((usize, usize)),
    Store((usize, usize), u8),
    Release,
    Acquire,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateId(usize);

/// What moves a rank on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Call(Call),
    Answer(Vec<u64>),
}

/// The next state, and what the call returned if it was a load and is over.
type Outcome = (StateId, Option<u8>);

struct State {
    /// As it was when the call began.
    protocol: Rc<Protocol<u8>>,
    answers: Vec<Vec<u64>>,
    next: Option<(Call, Operation)>,
    outcomes: HashMap<Input, Outcome, FxBuildHasher>,
}

pub struct Rank {
    states: Vec<State>,
    ids: HashMap<u64, StateId>,
    mutation: Option<Mutation>,
}

impl Rank {
    pub const START: StateId = StateId(0);

    pub fn new(protocol: Protocol<u8>, mutation: Option<Mutation>) -> Self {
        let mut rank = Self { states: Vec::new(), ids: HashMap::new(), mutation };
        rank.intern(Rc::new(protocol), Vec::new(), None);
        rank
    }

    /// The call that it is in, and the operation that it makes next.
    pub fn next(&self, StateId(id): StateId) -> Option<&(Call, Operation)> {
        self.states[id].next.as_ref()
    }

    pub fn advance(&mut self, StateId(id): StateId, input: Input) -> Outcome {
        let state = &self.states[id];
        if let Some(&outcome) = state.outcomes.get(&input) {
            return outcome;
        }
        let (before, mut answers) = (state.protocol.clone(), state.answers.clone());
        let call = match &input {
            Input::Call(call) => *call,
            Input::Answer(answer) => {
                answers.push(answer.clone());
                state.next.as_ref().unwrap().0
            }
        };
        let mut protocol = Protocol::clone(&before);
        let memory =
            &mut Replay { answers: answers.iter(), call, mutation: self.mutation, held: None };
        let place = |(rank, index)| Place { rank, index };
        let result = match call {
            Call::Load(at) => protocol.read(memory, place(at)).map(Some),
            Call::Store(at, value) => protocol.write(memory, place(at), value).map(|()| None),
            Call::Release => protocol.release(memory).map(|()| None),
            Call::Acquire => protocol.acquire(memory).map(|()| None),
        };
        let outcome = match result {
            Ok(value) => (self.intern(Rc::new(protocol), Vec::new(), None), value),
            Err(operation) => (self.intern(before, answers, Some((call, operation))), None),
        };
        self.states[id].outcomes.insert(input, outcome);
        outcome
    }

    fn intern(
        &mut self,
        protocol: Rc<Protocol<u8>>,
        answers: Vec<Vec<u64>>,
        next: Option<(Call, Operation)>,
    ) -> StateId {
        let key =
            FxBuildHasher.hash_one((&protocol, &answers, next.as_ref().map(|(call, _)| call)));
        *self.ids.entry(key).or_insert_with(|| {
            self.states.push(State { protocol, answers, next, outcomes: HashMap::default() });
            StateId(self.states.len() - 1)
        })
    }
}

/// Mutations are made here, between the protocol and the fabric.
struct Replay<'a> {
    answers: slice::Iter<'a, Vec<u64>>,
    call: Call,
    mutation: Option<Mutation>,
    held: Option<Post>,
}

impl Replay<'_> {
    fn make(&mut self, operation: Operation) -> Result<Vec<u64>, Operation> {
        self.answers.next().cloned().ok_or(operation)
    }
}

impl Memory<u8> for Replay<'_> {
    type Error = Operation;

    fn get(&mut self, at: Place, out: &mut [u8]) -> Result<(), Operation> {
        let values = self.make(Operation::Get(at, out.len()))?;
        out.iter_mut().zip(values).for_each(|(out, value)| *out = value as u8);
        Ok(())
    }

    fn put(&mut self, at: Place, data: &[u8]) -> Result<(), Operation> {
        if self.mutation != Some(Mutation::WritesBackWholeBlocks) {
            return self.make(Operation::Put(at, data.to_vec())).map(drop);
        }
        let start = Place { index: at.index - at.index % BLOCK_LEN, ..at };
        let copy = self.make(Operation::Get(start, BLOCK_LEN))?;
        let mut block: Vec<_> = copy.into_iter().map(|value| value as u8).collect();
        block[at.index % BLOCK_LEN..][..data.len()].copy_from_slice(data);
        self.make(Operation::Put(start, block))?;
        self.flush_puts(&[at.rank])
    }

    fn flush_puts(&mut self, ranks: &[usize]) -> Result<(), Operation> {
        match (self.mutation, self.call) {
            (Some(Mutation::ReusesABlockBeforeItsPutsLand), Call::Load(_) | Call::Store(..)) => {
                Ok(())
            }
            (Some(Mutation::ReadsTheListBeforeItsPutsLand), Call::Release) => Ok(()),
            _ => self.make(Operation::FlushPuts(ranks.to_vec())).map(drop),
        }
    }

    fn post(&mut self, target: usize, word: usize, change: Change) -> Result<(), Operation> {
        let post = Post { target, word, change };
        match (self.mutation, change) {
            (Some(Mutation::StaysOnTheList), Change::Clear(_)) => Ok(()),
            (Some(Mutation::TakesOthersOffTheList), Change::Clear(_)) => {
                self.make(Operation::Post(Post { change: Change::Clear(!0), ..post })).map(drop)
            }
            (Some(Mutation::SetsTheSummaryFirst), Change::Set(_)) => {
                let Some(first) = self.held.take() else {
                    self.held = Some(post);
                    return Ok(());
                };
                self.make(Operation::Post(post))?;
                self.make(Operation::Post(first)).map(drop)
            }
            _ => self.make(Operation::Post(post)).map(drop),
        }
    }

    fn fetch(
        &mut self,
        rank: usize,
        words: &[Range<usize>],
        change: Change,
    ) -> Result<Vec<u64>, Operation> {
        let fetch = |change| Operation::Fetch(rank, words.to_vec(), change);
        match (self.mutation, change) {
            (Some(Mutation::FetchesBeforeItHasJoined), Change::Set(_)) => {
                self.make(Operation::Post(Post { target: rank, word: words[0].start, change }))
            }
            (Some(Mutation::WriterEmptiesTheList), Change::Keep) => {
                self.make(fetch(Change::Clear(!0)))
            }
            (Some(Mutation::ReadsTheListBeforeItsPutsLand), Change::Keep) => {
                let lists = self.make(fetch(change))?;
                self.make(Operation::FlushPuts(vec![rank])).and(Ok(lists))
            }
            (Some(Mutation::ClearsNoticesAfterReadingThem), Change::Clear(_)) => {
                let notices = self.make(fetch(Change::Keep))?;
                self.make(fetch(change)).and(Ok(notices))
            }
            _ => self.make(fetch(change)),
        }
    }

    fn flush_posts(&mut self, ranks: &[usize]) -> Result<(), Operation> {
        if self.mutation == Some(Mutation::ReleasesBeforeItsNoticesLand) {
            return Ok(());
        }
        self.make(Operation::FlushPosts(ranks.to_vec())).map(drop)
    }
}
