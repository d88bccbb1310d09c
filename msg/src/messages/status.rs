//! What a receive tells of its message.

use std::any::type_name;

use bytemuck::{Pod, Zeroable};
use farside_os::cpu::copy;
use farside_runtime::{Error, Result, error::argument};

use super::observer::{self, Call};
use crate::{Choice, Destination, Envelope, Message};

/// Describes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender, in the team.
    pub rank: usize,
    /// As sent.
    pub tag: u32,
    /// The size of the data.
    pub bytes: usize,
}

impl Status {
    /// How many elements of `T` the message has, if it is a whole number of them.
    pub fn count<T>(&self) -> Option<usize> {
        Elements::of::<T>(usize::MAX).count(self.bytes)
    }
}

/// The room that a receive has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Elements {
    name: fn() -> &'static str,
    pub(super) size: usize,
    pub(super) most: usize,
}

impl Elements {
    #[inline(always)]
    pub(super) fn of<T>(most: usize) -> Self {
        Self { name: type_name::<T>, size: size_of::<T>(), most }
    }

    #[inline(always)]
    pub(super) fn count(self, bytes: usize) -> Option<usize> {
        bytes.is_multiple_of(self.size).then(|| bytes / self.size.max(1))
    }

    #[inline(always)]
    pub(super) fn hold(self, bytes: usize) -> bool {
        self.count(bytes).is_some_and(|count| count <= self.most)
    }

    /// Passes on the status of a message that they hold.
    #[inline(always)]
    pub(super) fn check(self, status: Status) -> Result<Status> {
        if self.hold(status.bytes) { Ok(status) } else { Err(self.misfit(status)) }
    }

    #[cold]
    pub(super) fn misfit(self, Status { rank, tag, bytes }: Status) -> Error {
        let (name, most) = ((self.name)(), self.most);
        let problem = match self.count(bytes) {
            Some(count) => format!("{count} elements, but the buffer has {most}; use a longer one"),
            None => format!(
                "{bytes} bytes, which are no whole number of `{name}`; use the sender's type"
            ),
        };
        argument(format!("the message from rank {rank} with tag {tag} has {problem}"))
    }
}

/// Unlike `bytemuck::cast_slice`, these accept elements of no size.
#[inline(always)]
pub(super) fn bytes_of<T: Pod>(data: &[T]) -> &[u8] {
    bytemuck::try_cast_slice(data).unwrap_or_default()
}

#[inline(always)]
pub(super) fn bytes_of_mut<T: Pod>(data: &mut [T]) -> &mut [u8] {
    bytemuck::try_cast_slice_mut(data).unwrap_or_default()
}

/// An element that another thread may fill in.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Plain<T>(T);

// SAFETY: any bytes are a valid `Pod`, and nothing but its bytes is touched on the other thread.
unsafe impl<T: Pod> Send for Plain<T> {}

/// A message that a matched probe has taken out of the queue, so that no other receive gets it.
#[derive(Debug)]
pub struct Matched {
    pub(super) status: Status,
    pub(super) message: Box<Message>,
}

impl Matched {
    /// Describes it.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Its elements. It gives [`Error::Argument`] unless it is a whole number of them.
    #[track_caller]
    pub fn receive<T: Pod>(mut self) -> Result<Vec<T>> {
        Elements::of::<T>(usize::MAX).check(self.status)?;
        observer::reading_claimed(Call::of::<T>(), &self.message.envelope);
        let (Message { envelope, data }, mut out) = (&mut *self.message, Vec::<Plain<T>>::new());
        if !out.adopt(envelope, data) {
            let lacking = || Error::Library(crate::Error::OutOfMemory { len: data.len() }.into());
            copy::slice(out.prepare(envelope).ok_or_else(lacking)?, data);
        }
        Ok(bytemuck::cast_vec(out))
    }

    /// Copies its elements to the start of `out`. If they do not fit, it gives [`Error::Argument`]
    /// and can be tried again.
    #[track_caller]
    pub fn receive_into<T: Pod>(&self, out: &mut [T]) -> Result<Status> {
        let status = Elements::of::<T>(out.len()).check(self.status)?;
        observer::reading_claimed(Call::of::<T>(), &self.message.envelope);
        copy::slice(&mut bytes_of_mut(out)[..status.bytes], &self.message.data);
        Ok(status)
    }
}

impl Drop for Matched {
    fn drop(&mut self) {
        observer::dropping_claimed(&self.message.envelope);
    }
}

/// Takes a message that `room` holds, and stops at any other.
#[inline(always)]
pub(super) fn take_if_fits(room: Elements) -> impl Fn(&Envelope) -> Choice {
    move |envelope| if room.hold(envelope.len) { Choice::Take } else { Choice::Leave }
}
