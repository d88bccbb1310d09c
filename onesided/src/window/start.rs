//! Completing a start epoch: the origin's side of [post and start](super::post).

use farside_dsm::Op;
use farside_runtime::{Error, Result};

use super::{
    failure::{Completion, Failure, is_refusal},
    origin::Origin,
};

/// `error` is that of this rank's closure.
#[inline]
pub(super) fn close(origin: &mut Origin, element_size: usize, error: Option<&Error>) -> Result<()> {
    let closed = complete(origin, element_size, error);
    match &closed {
        Err(error) if !is_refusal(error) => origin.abort(Some(error)),
        _ => origin.targets.reset(),
    }
    closed
}

/// Tells every target that this rank is done there, after any staged puts.
#[inline]
fn complete(origin: &mut Origin, element_size: usize, error: Option<&Error>) -> Result<()> {
    let is_mapped = |rank| origin.targets.get(rank).is_some_and(|it| it.is_mapped());
    let first_put = origin.targets.first_put().filter(|put| is_mapped(put.rank));
    if first_put.is_some() {
        origin.targets.close_first_put();
    }
    let deferred = match origin.close_deferred() {
        Err(error) if !is_refusal(&error) => return Err(error),
        deferred => deferred,
    };
    let Origin { own, targets, .. } = origin;
    let failure = error.or(deferred.as_ref().err()).map(|it| Failure::of(own.members(), Some(it)));
    let (completed, mut any_unmapped) = (own.offsets.counters(own.rank).completed, false);
    for target in targets.iter_used() {
        if !target.is_mapped() {
            any_unmapped = true;
            continue;
        }
        target.await_post(own)?;
        if let Some(put) = first_put.filter(|put| put.rank == target.rank) {
            target.remote.put(put.offset, put.bytes(element_size))?;
        }
        target.put_staged(own)?;
        target.remote.signal(completed, Op::Replace, Completion::new(target.starts, failure).0)?;
    }
    if any_unmapped {
        targets.set_start_failure(failure);
        let mut unmapped = targets.used();
        unmapped.retain(|target| !target.is_mapped());
        targets.close(own, unmapped)?;
    }
    deferred
}
