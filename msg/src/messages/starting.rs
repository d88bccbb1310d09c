//! Sends and receives that return at once, with a request.

use std::{panic::Location, ptr::NonNull, sync::Arc};

use bytemuck::Pod;
use farside_dsm::Layout;
use farside_runtime::{Communicator, Result};

use super::{
    buffer::{ReceiveBuffer, SendBuffer},
    channel::{Filter, Kind},
    observer::Call,
    operation::{Operation, Role},
    process,
    request::Request,
    status::{Elements, Matched, Status, bytes_of, bytes_of_mut},
    tagged::{Messages, filter, payload, target},
};
use crate::{Payload, Start, Target};

/// A message that is no longer than this fits any ring, so its send is no reason to post first.
const SENT_AT_ONCE: usize = 16 << 10;

/// Each takes a [buffer](super::Buffer), which its [`Request`] gives back. Requests and blocking
/// calls match in the order in which they were started.
impl<C: Communicator + Clone> Messages<C> {
    /// Starts a [`Messages::send`] of a buffer's elements.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn start_send<B: SendBuffer>(&self, rank: usize, tag: u32, data: B) -> Result<Request<B>> {
        // SAFETY: the buffer is at hand, and no request has it yet.
        let bytes = bytes_of(unsafe { data.elements().as_ref() });
        if self.channel.send_at_once(Kind::Tagged, rank, tag, bytes) {
            return Ok(Request::new(None, data, None));
        }
        self.start_send_along(rank, tag, data, None)
    }

    /// Starts a [`Messages::send_layout`].
    #[track_caller]
    pub fn start_send_layout<B: SendBuffer>(
        &self,
        rank: usize,
        tag: u32,
        data: B,
        layout: &Layout,
    ) -> Result<Request<B>> {
        self.start_send_along(rank, tag, data, Some(Arc::new(layout.clone())))
    }

    #[inline(never)]
    #[track_caller]
    fn start_send_along<B: SendBuffer>(
        &self,
        rank: usize,
        tag: u32,
        data: B,
        layout: Option<Arc<Layout>>,
    ) -> Result<Request<B>> {
        let (scope, along) = (data.scope()?, layout.as_deref().map(NonNull::from));
        // SAFETY: the operation keeps the layout, and its request or scope keeps the buffer.
        let operation = unsafe {
            let payload = payload(data.elements().as_ref(), along.map(|it| it.as_ref()))?;
            self.send_operation(
                Call::of::<B::Element>(),
                rank,
                tag,
                payload,
                layout,
                Start::Background,
            )?
        };
        Ok(Request::new(scope, data, operation))
    }

    /// Gives `None` if the send is complete, unless the job is checked.
    ///
    /// # Safety
    /// The operation must have ended, or be dropped, before the payload's borrows end.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn send_operation(
        &self,
        call: Call,
        rank: usize,
        tag: u32,
        payload: Payload<'_>,
        layout: Option<Arc<Layout>>,
        start: Start,
    ) -> Result<Option<Operation>> {
        let channel = &self.channel;
        // SAFETY: the caller's promise.
        let (request, sent) =
            unsafe { channel.start_send_as(call, Kind::Tagged, rank, tag, payload, start)? };
        let watch = sent.and_then(|sent| Some(channel.observer?.watch_send(call, sent)));
        Ok((!request.has_ended() || watch.is_some()).then(|| {
            process::finish_sends_first();
            Operation::new(request, Role::Send { channel: channel.clone(), rank }, layout, watch)
        }))
    }

    /// Starts a [`Messages::receive_into`] a buffer's elements. The buffer keeps its length, and the
    /// [`Status`] says how much of it the message fills.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub fn start_receive<B: ReceiveBuffer>(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        mut out: B,
    ) -> Result<Request<B, Status>> {
        // SAFETY: the buffer is at hand, and no request has it yet.
        let (filter, elements) = (filter(rank, tag), unsafe { out.elements_mut().as_mut() });
        let room = Elements::of::<B::Element>(elements.len());
        match self.channel.receive_at_once(filter, room, bytes_of_mut(elements), false) {
            Some(status) => Ok(Request::received(out, status)),
            None => self.start_receive_along(filter, out, None),
        }
    }

    /// Starts a [`Messages::receive_layout`].
    #[track_caller]
    pub fn start_receive_layout<B: ReceiveBuffer>(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        out: B,
        layout: &Layout,
    ) -> Result<Request<B, Status>> {
        self.start_receive_along(filter(rank, tag), out, Some(Arc::new(layout.clone())))
    }

    #[inline(never)]
    #[track_caller]
    fn start_receive_along<B: ReceiveBuffer>(
        &self,
        filter: Filter,
        mut out: B,
        layout: Option<Arc<Layout>>,
    ) -> Result<Request<B, Status>> {
        let (scope, along) = (out.scope()?, layout.as_deref().map(NonNull::from));
        // SAFETY: the operation keeps the layout, and its request or scope keeps the buffer.
        let operation = unsafe {
            let (target, room) = target(out.elements_mut().as_mut(), along.map(|it| it.as_ref()))?;
            self.receive_operation(
                Call::of::<B::Element>(),
                filter,
                target,
                room,
                layout,
                Start::Background,
            )?
        };
        Ok(Request::new(scope, out, Some(operation)))
    }

    /// Starts a [`Messages::matched_probe`]: a receive that needs no buffer, for a message of any size.
    #[track_caller]
    pub fn start_matched_probe(
        &self,
        rank: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<(), Matched>> {
        let (filter, room) = (filter(rank, tag), Elements::of::<u8>(usize::MAX));
        // SAFETY: the target borrows nothing.
        let operation = unsafe {
            self.receive_operation(
                Call::untyped(),
                filter,
                Target::claim(),
                room,
                None,
                Start::Background,
            )?
        };
        Ok(Request::new(None, (), Some(operation)))
    }

    /// # Safety
    /// The operation must have ended, or be dropped, before the target's borrows end.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn receive_operation(
        &self,
        call: Call,
        filter: Filter,
        target: Target<'_>,
        room: Elements,
        layout: Option<Arc<Layout>>,
        start: Start,
    ) -> Result<Operation> {
        let channel = &self.channel;
        // SAFETY: the caller's promise.
        let request = unsafe { channel.start_receive(filter, target, start)? };
        let watch = channel.observer.map(|it| it.watch_receive(call, &channel.group, filter, room));
        let role = Role::Receive { channel: channel.clone(), rank: filter.rank, room };
        Ok(Operation::new(request, role, layout, watch))
    }

    /// A [`Messages::send`] and a [`Messages::receive_into`] at once, so that neither message waits
    /// in a queue. After an error, one of the two may have been made.
    #[track_caller]
    pub fn send_receive<T: Pod, U: Pod>(
        &self,
        to: usize,
        send_tag: u32,
        data: &[T],
        from: impl Into<Option<usize>>,
        receive_tag: impl Into<Option<u32>>,
        into: &mut [U],
    ) -> Result<Status> {
        let filter = filter(from, receive_tag);
        self.channel.group.check(to)?;
        filter.rank.map_or(Ok(()), |from| self.channel.group.check(from))?;
        if size_of_val(data) <= SENT_AT_ONCE {
            self.send(to, send_tag, data)?;
            return self.receive_into(filter.rank, filter.tag, into);
        }
        let (room, payload) = (Elements::of::<U>(into.len()), payload(data, None)?);
        let target = Target::elements(bytes_of_mut(into), room.size);
        // SAFETY: both operations are completed or dropped here.
        let (mut receive, send) = unsafe {
            let receive = self.receive_operation(
                Call::of::<U>(),
                filter,
                target,
                room,
                None,
                Start::Awaited,
            )?;
            (
                receive,
                self.send_operation(Call::of::<T>(), to, send_tag, payload, None, Start::Awaited),
            )
        };
        let at = Location::caller();
        if let Err(error) = send.and_then(|send| send.map(|mut it| it.complete(at)).transpose()) {
            // Finished and not just dropped, so that the checker learns if it took a message.
            let _ = receive.finish();
            return Err(error);
        }
        Request::<(), Status>::new(None, (), Some(receive)).wait().map(|((), status)| status)
    }
}
