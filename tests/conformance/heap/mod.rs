//! Global pointers and their heap.
//!
//! Every case ends with a barrier, because a rank's memory goes when it exits.

mod accesses;
mod allocation;
mod mistakes;

use std::fmt::Debug;

use farside::{Error, GlobalPtr, Job, Pod, Result, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Node {
    next: GlobalPtr<Node>,
    value: u64,
    small: [u16; 4],
}

fn right(job: &Job) -> usize {
    (job.rank() + 1) % job.size()
}

fn left(job: &Job) -> usize {
    (job.rank() + job.size() - 1) % job.size()
}

/// Every rank's pointer.
fn gather<T: 'static>(job: &Job, own: GlobalPtr<T>) -> Result<Vec<GlobalPtr<T>>> {
    let mut all = vec![GlobalPtr::NULL; job.size()];
    job.allgather(&[own], &mut all).map(|()| all)
}

#[track_caller]
fn assert_bad<T: Debug>(result: Result<T>, text: &str) {
    let is_bad = matches!(result, Err(Error::BadPointer { problem, .. }) if problem.contains(text));
    assert!(is_bad, "expected a pointer that {text}, but got {result:?}");
}
