//! Keeping the ranks in step through a collective call on arrays.

use std::{
    fmt::{self, Write},
    hash::Hasher,
};

use farside_runtime::{Error, Result};
use fnv::FnvHasher;

use crate::team::{Team, Vote};

/// The most of another rank's words that an error quotes.
const TEXT_BYTES: usize = 900;

/// Succeeds on all ranks or on none, and is a barrier. The team can carry on after either.
///
/// `call` completes "could not ...", and has every fact that the ranks must agree on. A rank whose
/// `checked` is an error keeps that, and gives the others [`Error::Refused`]. The caller
/// [reserves](Team::reserve) the team.
#[track_caller]
pub(crate) fn agree<R>(team: &Team, call: fmt::Arguments<'_>, checked: Result<R>) -> Result<R> {
    debug_assert!(
        team.is_reserved_by_caller(),
        "another thread could come between the steps of: {call}"
    );
    vote(team, call, checked.as_ref().err()).and(checked)
}

#[track_caller]
fn vote(team: &Team, call: fmt::Arguments<'_>, error: Option<&Error>) -> Result<()> {
    let mut vote = [Vote::new(team.rank(), digest(call), error.is_some())];
    team.allreduce_with(&mut vote, Vote::merge)?;
    let in_job = |rank| team.members().in_job(rank);
    if let Some([(one, _), (other, _)]) = vote[0].mismatch() {
        let (first, second) = (one.min(other), one.max(other));
        let expected = quote(team, first, call)?;
        let found = quote(team, second, call)?;
        let subject =
            format!("a call: it would {found}, but rank {} would {expected}", in_job(first));
        return Err(Error::Mismatch { rank: in_job(second), subject });
    }
    if let Some(refuser) = vote[0].refuser() {
        let problem = error.map(Error::to_string).unwrap_or_default();
        let reason = quote(team, refuser, format_args!("could not {call}: {problem}"))?;
        if error.is_none() {
            return Err(Error::Refused { rank: in_job(refuser), reason });
        }
    }
    Ok(())
}

/// Gives every rank the text that `root` has.
#[track_caller]
fn quote(team: &Team, root: usize, text: fmt::Arguments<'_>) -> Result<String> {
    let mut bytes = text.to_string().into_bytes();
    bytes.resize(TEXT_BYTES, 0);
    team.broadcast(root, &mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
}

/// The same in every process and build, however `text` was put together.
pub(super) fn digest(text: fmt::Arguments<'_>) -> u64 {
    struct Digest(FnvHasher);

    impl Write for Digest {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.write(text.as_bytes());
            Ok(())
        }
    }

    let mut digest = Digest(FnvHasher::default());
    // It cannot fail.
    let _ = digest.write_fmt(text);
    digest.0.finish()
}

/// Covers a rank's local work between two collective steps. If an error or a panic drops it, it
/// breaks the team, so that the others do not wait for this rank.
#[must_use]
pub(crate) struct AbortGuard<'a>(Option<&'a Team>);

impl<'a> AbortGuard<'a> {
    pub(crate) fn begin(team: &'a Team) -> Self {
        Self(Some(team))
    }

    /// Begins once the ranks [`agree`].
    #[track_caller]
    pub(super) fn after(
        team: &'a Team,
        call: fmt::Arguments<'_>,
        checked: Result<()>,
    ) -> Result<Self> {
        agree(team, call, checked).map(|()| Self::begin(team))
    }

    /// For a rank that has reached the next collective step.
    pub(crate) fn end(mut self) {
        self.0 = None;
    }

    /// Ends with a barrier.
    #[track_caller]
    pub(super) fn barrier(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), Team::barrier)
    }
}

impl Drop for AbortGuard<'_> {
    fn drop(&mut self) {
        self.0.inspect(|team| team.abort());
    }
}
