//! Active messages: each names the handler that its receiver runs on it.

mod aggregator;
mod answers;
mod batch;
mod data;
mod flusher;
mod handler;
mod link;
mod queue;
mod receive;
mod reply;
mod server;
mod table;
mod termination;
mod wire;

use std::{
    any::type_name_of_val,
    cell::{RefCell, RefMut},
    fmt,
    marker::PhantomData,
    sync::Arc,
};

use bytemuck::Pod;
pub use data::{Decode, Encode, Raw, RawVec};
use farside_runtime::{Communicator, Result, error::argument};
pub(super) use flusher::send_waiting_calls;
pub use handler::{Handler, ReplyHandler, RequestHandler, Token};
pub use reply::Reply;
pub(super) use wire::holds_calls;

use self::{
    aggregator::Origin, answers::CallId, handler::Body, link::Link, reply::Serve, server::Server,
    table::Description, wire::Label,
};
use super::{channel::Channel, status::bytes_of};

/// Calls among the ranks of a team, handled on a state `S` of the receiver.
///
/// Every rank must register the same handlers in the same order, before it first polls or waits.
/// Handlers run only inside [`Active::poll`], [`Active::wait_until`], [`Active::quiesce`] and the
/// wait for a [`Reply`], one at a time, and in the order in which each rank sent to this one. A
/// handler's error goes to the rank that awaits its result, or else is returned by the call that ran
/// it.
pub struct Active<'a, S, C> {
    link: Link,
    server: RefCell<Server<'a, S>>,
    team: PhantomData<C>,
}

impl<'a, S, C: Communicator + Clone> Active<'a, S, C> {
    /// Opens a channel among the ranks of `team`, with no handlers yet. Collective.
    #[track_caller]
    pub fn new(team: &C, state: S) -> Result<Self> {
        let link = Link::new(Arc::new(Channel::open(Box::new(team.clone()))?));
        Ok(Self { server: Server::new(state, &link).into(), link, team: PhantomData })
    }
}

impl<'a, S, C> Active<'a, S, C> {
    /// Registers a handler that takes its argument by value.
    #[track_caller]
    pub fn register<A: Decode, R: Encode>(
        &mut self,
        handler: impl FnMut(&mut S, Token<'_>, A) -> Result<R> + Send + 'a,
    ) -> Handler<A, R> {
        self.add(type_name_of_val(&handler), Some(handler::by_value(handler)))
    }

    /// Registers a handler that reads elements where they arrived.
    #[track_caller]
    pub fn register_slice<T: Pod, R: Encode>(
        &mut self,
        handler: impl FnMut(&mut S, Token<'_>, &[T]) -> Result<R> + Send + 'a,
    ) -> Handler<[T], R> {
        self.add(type_name_of_val(&handler), Some(handler::by_slice(handler)))
    }

    /// Registers a handler without its body, so that this and earlier ones can name it. A rank that
    /// only calls it need not [define](Active::define) it.
    #[track_caller]
    pub fn declare<A: ?Sized, R>(&mut self) -> Handler<A, R> {
        self.add("", None)
    }

    /// Gives a handler its body, in place of any that it had.
    pub fn define<A: Decode, R: Encode>(
        &mut self,
        name: Handler<A, R>,
        handler: impl FnMut(&mut S, Token<'_>, A) -> Result<R> + Send + 'a,
    ) -> Result<()> {
        self.set_body(name.number, handler::by_value(handler))
    }

    /// Like [`Active::define`], for a handler of elements.
    pub fn define_slice<T: Pod, R: Encode>(
        &mut self,
        name: Handler<[T], R>,
        handler: impl FnMut(&mut S, Token<'_>, &[T]) -> Result<R> + Send + 'a,
    ) -> Result<()> {
        self.set_body(name.number, handler::by_slice(handler))
    }

    /// Registers a handler of elements that has no result.
    #[track_caller]
    pub fn on_request<T: Pod>(
        &mut self,
        handler: impl FnMut(&mut S, Token<'_>, &[T]) -> Result<()> + Send + 'a,
    ) -> RequestHandler<T> {
        self.register_slice(handler)
    }

    /// Registers a handler for [`Token::reply`]. It gets the rank that replied, and cannot send.
    #[track_caller]
    pub fn on_reply<T: Pod>(
        &mut self,
        mut handler: impl FnMut(&mut S, usize, &[T]) -> Result<()> + Send + 'a,
    ) -> ReplyHandler<T> {
        ReplyHandler(self.on_request(move |state, token, data| handler(state, token.rank, data)))
    }

    #[track_caller]
    fn add<A: ?Sized, R>(&mut self, name: &str, body: Option<Body<'a, S>>) -> Handler<A, R> {
        let (server, description) = (self.server.get_mut(), Description::of::<A, R>(name));
        let encoded = postcard::to_stdvec(&description).expect("strings can be encoded");
        self.link.aggregator.get_mut().add_handler(&encoded);
        server.tables.add(description);
        server.bodies.push(body);
        Handler::new(server.bodies.len() as u32 - 1)
    }

    fn set_body(&mut self, number: u32, body: Body<'a, S>) -> Result<()> {
        let foreign = || argument(format!("handler {number} was declared on another `Active`"));
        *self.server.get_mut().bodies.get_mut(number as usize).ok_or_else(foreign)? = Some(body);
        Ok(())
    }

    /// Has `rank`, which may be this one, run `handler` on `argument`. It does not wait for that.
    ///
    /// A small call may wait for others to the same rank: until this rank polls, waits or flushes,
    /// or else for a few milliseconds. After an error this call is not made, and earlier ones are kept.
    #[inline(always)]
    #[track_caller]
    pub fn send<A: Encode + ?Sized, R>(
        &self,
        rank: usize,
        handler: Handler<A, R>,
        argument: &A,
    ) -> Result<()> {
        self.link.submit(rank, Label::Send(handler.number), argument, Origin::Program)
    }

    /// Like [`Active::send`], and gives the future of the handler's result.
    #[inline]
    #[track_caller]
    pub fn call<A: Encode + ?Sized, R: Decode>(
        &self,
        rank: usize,
        handler: Handler<A, R>,
        argument: &A,
    ) -> Result<Reply<'_, R>> {
        self.link.submit(rank, Label::Call(handler.number), argument, Origin::Program)?;
        Ok(Reply::new(self, &self.link, self.link.answers.borrow_mut().expect(rank)))
    }

    /// Like [`Active::send`], but it has been sent when this returns, as a message of its own.
    #[inline]
    #[track_caller]
    pub fn request<T: Pod>(
        &self,
        rank: usize,
        handler: RequestHandler<T>,
        data: &[T],
    ) -> Result<()> {
        let label = Label::Send(handler.number);
        self.link.aggregator.borrow_mut().submit_now(rank, label, bytes_of(data))
    }

    /// Sends the calls that wait, and returns once all that was sent has arrived. Those that a rank
    /// has no room for are kept, and give [`Full`](farside_runtime::Error::Full).
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        self.link.aggregator.borrow_mut().flush(|_, _| true)?;
        self.link.channel.flush()
    }

    /// Handles calls and replies that have arrived, up to 4,096, and returns how many.
    #[track_caller]
    pub fn poll(&self) -> Result<usize> {
        let served = self.server()?.poll(&self.link);
        self.flush_after(served, |_| true).map(|(handled, _)| handled)
    }

    /// Handles calls until the state is `done`. It learns of lost ranks as a
    /// [receive](super::Messages::receive) from any rank does.
    #[track_caller]
    pub fn wait_until(&self, done: impl FnMut(&S) -> bool) -> Result<()> {
        let served = self.server()?.wait_until(&self.link, done);
        self.flush_after(served, |_| true)
    }

    /// Handles calls until all ranks are in here and no call is left, those that handlers send
    /// included. Calls that a rank makes after its return run only after their receiver's. Collective.
    ///
    /// It gives [`PeerLost`](farside_runtime::Error::PeerLost) once a member is gone. After a
    /// deadline or a handler's error it can be repeated.
    #[track_caller]
    pub fn quiesce(&self) -> Result<()> {
        let served = self.server()?.quiesce(&self.link);
        self.flush_after(served, |_| false)
    }

    /// What the handlers work on.
    pub fn state(&mut self) -> &mut S {
        &mut self.server.get_mut().state
    }

    /// Closes the channel, as a drop does. Calls that wait are sent, and those that have arrived
    /// and were not handled are dropped.
    pub fn into_state(self) -> S {
        self.server.into_inner().state
    }

    #[inline(always)]
    fn server(&self) -> Result<RefMut<'_, Server<'a, S>>> {
        let nested = |_| argument("a wait's condition cannot poll or wait itself".into());
        let mut server = self.server.try_borrow_mut().map_err(nested)?;
        server.stop_holding_back();
        Ok(server)
    }

    /// Sends what handlers have sent. An error that is not returned now is met by a later flush.
    #[inline(always)]
    #[track_caller]
    fn flush_after<T>(&self, served: Result<T>, matters: impl Fn(usize) -> bool) -> Result<T> {
        self.link.flush(|rank| served.is_ok() && matters(rank)).and(served)
    }
}

impl<S, C> Serve for Active<'_, S, C> {
    fn poll_for(&self, call: CallId) -> Result<bool> {
        let served = self.server()?.poll(&self.link).map(|(_, is_all)| is_all);
        if served.is_ok() && !self.link.answers.borrow().has(call) {
            self.link.flush_for(call.rank).and(served)
        } else {
            self.flush_after(served, |_| false)
        }
    }

    fn wait_for(&self, call: CallId) -> Result<()> {
        let served = self.server()?.wait_for(&self.link, call);
        self.flush_after(served, |_| false)
    }
}

impl<S: fmt::Debug, C> fmt::Debug for Active<'_, S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Active");
        if let Ok(server) = self.server.try_borrow() {
            fields.field("state", &server.state).field("handlers", &server.bodies.len());
        }
        fields.finish()
    }
}
