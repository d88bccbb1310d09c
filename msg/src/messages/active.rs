//! Active messages: each names the handler that its receiver runs on it.

use std::{any::type_name, fmt, marker::PhantomData};

use bytemuck::Pod;
use farside_dsm::Deadline;
use farside_runtime::{Communicator, Error, Result, error::argument};

use super::{
    channel::{Channel, Filter, Kind},
    status::{Elements, bytes_of},
};
use crate::{Choice, Envelope, Target};

const ANY: Filter = Filter { kind: Kind::Active, rank: None, tag: None };
/// Handlers that one [`Active::poll`] runs, so that it returns while messages keep coming.
const AT_A_TIME: usize = 4096;

type Handler<'a, S> = Box<dyn FnMut(&mut S, Token<'_>, &[u8]) -> Result<()> + Send + 'a>;

/// Requests and replies among the ranks of a team, handled on a state `S` of the receiver.
///
/// Every rank must register the same handlers in the same order, before it first polls or waits.
/// Handlers run only inside [`Active::poll`] and [`Active::wait_until`], one at a time, and in the
/// order in which each rank sent to this one. A handler's error is returned by that call.
pub struct Active<'a, S, C> {
    channel: Channel,
    state: S,
    handlers: Vec<Handler<'a, S>>,
    /// The message in hand.
    data: Vec<u8>,
    team: PhantomData<C>,
}

/// Names a handler of requests that carry elements of `T`, on every rank.
#[derive(Clone, Copy, Debug)]
pub struct RequestHandler<T>(u32, PhantomData<fn(T)>);

/// Names a handler of replies that carry elements of `T`, on every rank.
#[derive(Clone, Copy, Debug)]
pub struct ReplyHandler<T>(u32, PhantomData<fn(T)>);

/// Lets a request's handler reply, at most once.
#[derive(Debug)]
pub struct Token<'a> {
    channel: &'a Channel,
    rank: usize,
}

impl Token<'_> {
    /// The rank that asked.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Has that rank run `handler` on `data`.
    pub fn reply<T: Pod>(self, handler: ReplyHandler<T>, data: &[T]) -> Result<()> {
        self.channel.send(Kind::Active, self.rank, handler.0, bytes_of(data).into())
    }
}

impl<'a, S, C: Communicator + Clone> Active<'a, S, C> {
    /// Opens a channel among the ranks of `team`, with no handlers yet. Collective.
    #[track_caller]
    pub fn new(team: &C, state: S) -> Result<Self> {
        let channel = Channel::open(Box::new(team.clone()))?;
        Ok(Self { channel, state, handlers: Vec::new(), data: Vec::new(), team: PhantomData })
    }

    /// Registers a handler of requests.
    pub fn on_request<T: Pod>(
        &mut self,
        mut handler: impl FnMut(&mut S, Token<'_>, &[T]) -> Result<()> + Send + 'a,
    ) -> RequestHandler<T> {
        let number = self.handlers.len() as u32;
        self.handlers.push(Box::new(move |state, token, bytes| {
            if !Elements::of::<T>(usize::MAX).hold(bytes.len()) {
                let (rank, len, name) = (token.rank, bytes.len(), type_name::<T>());
                let what = format!("of {len} bytes for handler {number}, which takes `{name}`");
                return Err(disagreement(rank, &what));
            }
            match bytemuck::try_cast_slice(bytes) {
                Ok(data) => handler(state, token, data),
                Err(_) if bytes.is_empty() => handler(state, token, &[]),
                Err(_) => handler(state, token, &bytemuck::pod_collect_to_vec(bytes)),
            }
        }));
        RequestHandler(number, PhantomData)
    }

    /// Registers a handler of replies. It gets the rank that replied, and cannot reply itself.
    pub fn on_reply<T: Pod>(
        &mut self,
        mut handler: impl FnMut(&mut S, usize, &[T]) -> Result<()> + Send + 'a,
    ) -> ReplyHandler<T> {
        let request = self.on_request(move |state, token, data| handler(state, token.rank, data));
        ReplyHandler(request.0, PhantomData)
    }

    /// Has `rank`, which may be this one, run `handler` on `data`. It does not wait for that.
    pub fn request<T: Pod>(
        &self,
        rank: usize,
        handler: RequestHandler<T>,
        data: &[T],
    ) -> Result<()> {
        self.channel.send(Kind::Active, rank, handler.0, bytes_of(data).into())
    }

    /// Handles messages that have arrived, up to 4,096, and returns how many.
    pub fn poll(&mut self) -> Result<usize> {
        for handled in 0..AT_A_TIME {
            match self
                .channel
                .try_receive(ANY, Target::chosen(&mut |_| Choice::Take, &mut self.data))?
                .envelope()
            {
                Some(envelope) => self.handle(&envelope)?,
                None => return Ok(handled),
            }
        }
        Ok(AT_A_TIME)
    }

    /// Handles messages until the state is `done`. It learns of lost ranks as a
    /// [receive](super::Messages::receive) from any rank does.
    pub fn wait_until(&mut self, mut done: impl FnMut(&S) -> bool) -> Result<()> {
        while !done(&self.state) {
            let envelope = self.channel.receive(ANY, |_| Choice::Take, &mut self.data)?;
            self.handle(&envelope)?;
            if !done(&self.state) {
                Deadline::check()?;
            }
        }
        Ok(())
    }

    /// What the handlers work on.
    pub fn state(&mut self) -> &mut S {
        &mut self.state
    }

    /// Closes the channel. Messages that were not handled are dropped.
    pub fn into_state(self) -> S {
        self.state
    }

    fn handle(&mut self, envelope: &Envelope) -> Result<()> {
        let (rank, number) = (self.channel.sender(envelope), envelope.tag as u32);
        let missing =
            || disagreement(rank, &format!("for handler {number}, which this rank lacks"));
        let handler = self.handlers.get_mut(number as usize).ok_or_else(missing)?;
        handler(&mut self.state, Token { channel: &self.channel, rank }, &self.data)
    }
}

#[cold]
fn disagreement(rank: usize, what: &str) -> Error {
    let remedy = "register the same handlers in the same order on all ranks";
    argument(format!("rank {rank} sent a message {what}; {remedy}"))
}

impl<S: fmt::Debug, C> fmt::Debug for Active<'_, S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let handlers = self.handlers.len();
        f.debug_struct("Active").field("state", &self.state).field("handlers", &handlers).finish()
    }
}
