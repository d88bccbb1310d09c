//! An operation that has started and may not have finished.

use crate::{
    Result,
    engine::{Operation, Outcome},
};

/// An operation under way. Dropping it forgets the result, but does not undo the operation.
///
/// ```
/// # use farside_dsm::{Config, Key, Node};
/// # let config = Config::new(Key::random()?);
/// # let (owner, importer) = (Node::new(config.clone())?, Node::new(config)?);
/// let segment = owner.export(64)?;
/// let remote = importer.import(&segment.handle())?;
/// remote.put(0, b"hello")?;
/// let flush = remote.start_flush();
/// assert_eq!(importer.drive(None, || flush.is_done().then_some("done")), Some("done"));
/// flush.wait()?;
/// # Ok::<(), farside_dsm::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "only `wait` tells whether the operation succeeded"]
pub struct Pending<R>(State<R>);

#[derive(Debug)]
enum State<R> {
    Ready(Result<R>),
    Started(Operation, fn(Outcome) -> R),
}

impl<R> Pending<R> {
    #[inline]
    pub(crate) fn ready(result: Result<R>) -> Self {
        Self(State::Ready(result))
    }

    pub(crate) fn started(operation: Result<Operation>, decode: fn(Outcome) -> R) -> Self {
        Self(
            operation
                .map_or_else(|error| State::Ready(Err(error)), |it| State::Started(it, decode)),
        )
    }

    /// Whether [`Pending::wait`] would return at once. To wait for any of several, ask this from
    /// [`Node::drive`](crate::Node::drive).
    #[inline]
    pub fn is_done(&self) -> bool {
        match &self.0 {
            State::Ready(_) => true,
            State::Started(operation, _) => operation.is_done(),
        }
    }

    /// Waits for the result.
    #[inline]
    pub fn wait(self) -> Result<R> {
        match self.0 {
            State::Ready(result) => result,
            State::Started(operation, decode) => operation.wait().map(decode),
        }
    }
}
