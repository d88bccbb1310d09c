//! Completing a start epoch: the origin's side of [post and start](super::post).

use farside_dsm::Op;
use farside_runtime::{Error, Result};

use super::{
    failure::{Completion, Failure, is_refusal},
    origin::Origin,
};

/// `error` is that of this rank's closure.
#[inline]
pub(super) fn close(origin: &mut Origin, error: Option<&Error>) -> Result<()> {
    let closed = complete(origin, error);
    match &closed {
        Err(error) if !is_refusal(error) => origin.abort(Some(error)),
        _ => origin.targets.reset(),
    }
    closed
}

/// Tells every target that this rank is done there, after any staged puts.
#[inline]
fn complete(origin: &mut Origin, error: Option<&Error>) -> Result<()> {
    let deferred = match origin.close_deferred() {
        Err(error) if !is_refusal(&error) => return Err(error),
        deferred => deferred,
    };
    let Origin { own, targets, .. } = origin;
    let failure = error.or(deferred.as_ref().err()).map(|it| Failure::of(own.members(), Some(it)));
    let (completed, mut any_unmapped) = (own.offsets.counters(own.rank).completed, false);
    targets.try_for_each_used(|target| {
        if !target.is_mapped() {
            any_unmapped = true;
            return Ok(());
        }
        target.await_post(own)?;
        target.put_staged(own)?;
        let completion = Completion::new(target.starts, failure);
        Ok(target.remote.signal(completed, Op::Replace, completion.0)?)
    })?;
    if any_unmapped {
        targets.set_start_failure(failure);
        let mut unmapped = targets.used();
        unmapped.retain(|target| !target.is_mapped());
        targets.close(own, unmapped)?;
    }
    deferred
}
