//! Handlers: their names, their bodies, and what they are given.

use std::{fmt, marker::PhantomData};

use bytemuck::{Pod, Zeroable};
use farside_runtime::Result;

use super::{
    aggregator::Origin,
    data::{Decode, Encode, count},
    link::Link,
    wire::{Label, Run},
};
use crate::messages::status::{Plain, bytes_of_mut};

/// Names a handler that takes an `A` and gives an `R`, on every rank.
pub struct Handler<A: ?Sized, R = ()> {
    pub(super) number: u32,
    types: PhantomData<fn(&A) -> R>,
}

/// Names a handler of requests that carry elements of `T`, on every rank.
pub type RequestHandler<T> = Handler<[T]>;

/// Names a handler of replies that carry elements of `T`, on every rank.
#[derive(Clone, Copy, Debug)]
pub struct ReplyHandler<T>(pub(super) RequestHandler<T>);

impl<A: ?Sized, R> Handler<A, R> {
    pub(super) fn new(number: u32) -> Self {
        Self { number, types: PhantomData }
    }
}

impl<A: ?Sized, R> Clone for Handler<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A: ?Sized, R> Copy for Handler<A, R> {}

impl<A: ?Sized, R> fmt::Debug for Handler<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handler").field(&self.number).finish()
    }
}

/// Tells a handler who called it, and lets it send.
pub struct Token<'a> {
    pub(super) link: &'a Link,
    pub(super) rank: usize,
}

impl Token<'_> {
    /// The rank that called.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Like [`Active::send`](super::Active::send). If the receiver is full or a deadline passes, the
    /// call is kept and sent later, so a handler need never stop halfway.
    #[inline(always)]
    #[track_caller]
    pub fn send<A: Encode + ?Sized, R>(
        &self,
        rank: usize,
        handler: Handler<A, R>,
        argument: &A,
    ) -> Result<()> {
        self.link.submit(rank, Label::Send(handler.number), argument, Origin::Handler)
    }

    /// Has the rank that called run `handler` on `data`.
    #[inline]
    #[track_caller]
    pub fn reply<T: Pod>(self, handler: ReplyHandler<T>, data: &[T]) -> Result<()> {
        self.send(self.rank, handler.0, data)
    }
}

impl fmt::Debug for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("rank", &self.rank).finish()
    }
}

/// Runs a handler on each argument until one fails. With `true` there is one, and its result is
/// sent back.
pub(super) type Body<'a, S> =
    Box<dyn FnMut(&mut S, Token<'_>, Run<'_>, bool) -> Result<()> + Send + 'a>;

pub(super) fn by_value<'a, S, A: Decode, R: Encode>(
    mut handler: impl FnMut(&mut S, Token<'_>, A) -> Result<R> + Send + 'a,
) -> Body<'a, S> {
    by_bytes(move |state, token, bytes| handler(state, token, A::decode(bytes)?))
}

pub(super) fn by_slice<'a, S, T: Pod, R: Encode>(
    mut handler: impl FnMut(&mut S, Token<'_>, &[T]) -> Result<R> + Send + 'a,
) -> Body<'a, S> {
    let mut aligned = Vec::<Plain<T>>::new();
    by_bytes(move |state, token, bytes| {
        let elements = match bytemuck::try_cast_slice(bytes) {
            Ok(elements) => elements,
            Err(_) => {
                aligned.resize(count::<T>(bytes)?, Plain::zeroed());
                bytes_of_mut(&mut aligned).copy_from_slice(bytes);
                bytemuck::cast_slice(&aligned)
            }
        };
        handler(state, token, elements)
    })
}

fn by_bytes<'a, S, R: Encode>(
    mut handler: impl FnMut(&mut S, Token<'_>, &[u8]) -> Result<R> + Send + 'a,
) -> Body<'a, S> {
    Box::new(move |state, token, run, is_awaited| {
        for bytes in run {
            let result = handler(state, Token { ..token }, bytes)?;
            if is_awaited {
                return answer(token, &result);
            }
        }
        Ok(())
    })
}

fn answer(token: Token<'_>, result: &impl Encode) -> Result<()> {
    token.link.submit(token.rank, Label::Answer, result, Origin::Handler)
}
