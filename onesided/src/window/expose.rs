//! Windows on the user's own memory.
//!
//! The part is a segment of the window's control words and then the user's elements, so every epoch
//! works as it does over a network. Two things keep it sound. The scope, not the window, closes the
//! segment, so forgetting the window changes nothing. And the window's type names the scope, so
//! neither it nor a guard can leave, or trade places with another.

use std::{marker::PhantomData, ptr::NonNull, sync::Arc};

use bytemuck::Pod;
use farside_dsm::{Node, Op, Segment};
use farside_runtime::{Error, Name, Result};

use super::{
    Window, check_element,
    failure::{self, Failure},
    origin::Origin,
    own_part::OwnPart,
    raw::RawWindow,
};
use crate::{
    element::Element,
    team::{Call, Tag, Team},
};

/// Marks a [`Window`] whose memory the library has allocated. It is the default.
#[derive(Debug)]
pub enum Allocated {}

/// Marks a [`Window`] on memory that is borrowed for `'scope`, by [`Team::expose`].
#[derive(Debug)]
pub struct Borrowed<'scope>(PhantomData<&'scope mut &'scope ()>);

/// Takes the user's memory back when it is dropped, whoever else still holds the segment.
struct Scope<'a> {
    team: &'a Team,
    part: Option<(Name, Arc<Segment>)>,
    /// Why other ranks may still be using the part. It is `None` once none is.
    failure: Option<Failure>,
}

impl Scope<'_> {
    /// Waits until no rank uses the window any more.
    #[track_caller]
    fn end(mut self, has_failed: bool) -> Result<()> {
        let team = self.team;
        let mut collective = team.begin(Call::new(Tag::EndExpose)).map_err(|it| self.fail(it))?;
        collective.round(Tag::EndExpose, &mut ()).map_err(|it| self.fail(it))?;
        self.failure = None;
        let own = Error::Aborted { rank: team.members().in_job(team.rank()) };
        match collective.agree("finish", 0, if has_failed { Err(own) } else { Ok(()) }) {
            Err(Error::Refused { rank, .. }) => Err(Error::Aborted { rank }),
            agreed => agreed,
        }
    }

    fn fail(&mut self, error: Error) -> Error {
        self.failure = Some(Failure::of(self.team.members(), Some(&error)));
        error
    }

    /// Leaves a word that says why the part has gone, for as long as the window would have lasted.
    fn leave_note(&self, window: Name, failure: Failure) -> farside_dsm::Result<()> {
        let (node, name) = (&self.team.processes().node, failure::note_of(window));
        // SAFETY: it exposes no bytes. Unlike an export, that needs no descriptor.
        let note = unsafe { node.expose_raw_as(Some(name.0), 8, NonNull::from(&mut [][..])) }?;
        note.signal(0, Op::Replace, Failure::encode(Some(failure)))?;
        self.team.retire(window, note.into());
        Ok(())
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let Some((name, segment)) = &self.part else { return };
        if let Some(failure) = self.failure.filter(|_| !self.team.members().owner.is_elsewhere()) {
            // It cannot fail: the name is free, and the word is there.
            let _ = self.leave_note(*name, failure);
        }
        segment.close();
    }
}

impl Team {
    /// Runs `body` with a window in which this rank's part is `elements`, as `MPI_Win_create` would
    /// make it. Collective, at its start and at its end. Nothing is copied.
    ///
    /// Other ranks reach the part until all have finished `body`, and their completed accesses are
    /// then in `elements`. If `body` fails on one rank, the others get [`Error::Aborted`]. If it
    /// panics, the memory is taken back at once. Nothing touches it after this has returned.
    ///
    /// No rank can map the part, so even on one host each access is a request to its owner's
    /// service thread. A window from [`Team::window`] is much faster there.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let mut cells = vec![1.0; 4];
    /// let right = (job.rank() + 1) % job.size();
    /// job.expose(&mut cells, |mut window| window.fence(|epoch| epoch.put(right, 0, &[0.5])))?;
    /// assert_eq!(cells, [0.5, 1.0, 1.0, 1.0]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    ///
    /// As in any window, an element has at least one byte, and an alignment of at most 4,096:
    ///
    /// ```compile_fail,E0080
    /// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    /// #[repr(C, align(8192))]
    /// struct Pages([u8; 8192]);
    ///
    /// # let job = farside_onesided::Job::join()?;
    /// job.expose(&mut [Pages([0; 8192])], |window| window.attach(1))?;
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn expose<T: Pod + Send + Sync, R>(
        &self,
        elements: &mut [T],
        body: impl for<'scope> FnOnce(Window<T, Borrowed<'scope>>) -> Result<R>,
    ) -> Result<R> {
        const { check_element::<T>() };
        let (len, bytes) = (elements.len(), NonNull::from(bytemuck::cast_slice_mut(elements)));
        let panicked = Failure::Aborted(self.members().in_job(self.rank()));
        let mut scope = Scope { team: self, part: None, failure: Some(panicked) };
        let mut export = |node: &Node, name: Name, control: usize| {
            // SAFETY: the elements are plain data, and stay borrowed until `scope` has closed the
            // segment. The window makes references to them only as it does to any part.
            let segment = unsafe { node.expose_raw_as(Some(name.0), control, bytes) }?;
            Ok(scope.part.insert((name, segment.into())).1.clone())
        };
        let made =
            OwnPart::with_segment(self, Tag::Expose, len, Element::of::<T>(), true, &mut export);
        let (own, imports) = made.map_err(|it| scope.fail(it))?;
        let result = body(Window::of(RawWindow::of(Origin::new(own, imports))));
        let ended = scope.end(result.is_err());
        result.and_then(|value| ended.map(|()| value))
    }
}
