//! Non-blocking collectives, against the blocking ones.

use std::{
    pin::pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake},
    thread::{self, Thread},
};

use farside::{
    Error, Job, Messages, Op, Result, Team,
    messages::{OwnedBuffer, Request, wait_all, wait_any},
    scope,
};

use super::{MANY_CHUNKS, MEDIUM, in_both_orders, noise};
use crate::support::Fabric;

fn floats(rank: usize, len: usize) -> Vec<f64> {
    (0..len).map(|at| noise(rank, at) as i32 as f64 / 3.0).collect()
}

/// It does not commute, and rounds differently in each order of folding.
fn blend(low: f64, high: f64) -> f64 {
    low / 3.0 + high
}

/// Waits for a started call, and compares its result with the blocking one's.
type Check = Box<dyn FnOnce() -> Result<()>>;

#[track_caller]
fn expect<B: OwnedBuffer>(
    request: Request<B>,
    result: fn(B) -> Vec<f64>,
    expected: Vec<f64>,
) -> Check {
    let caller = std::panic::Location::caller();
    Box::new(move || {
        assert!(result(request.wait()?) == expected, "{} elements at {caller}", expected.len());
        Ok(())
    })
}

/// Starts every call, each followed by its blocking twin, and then waits for them backwards.
pub fn calls_in_flight(team: &Team) -> Result<()> {
    let (rank, size) = (team.rank(), team.size());
    let mut checks: Vec<Check> = Vec::new();
    for (turn, len) in
        [0, 3, MEDIUM / 8, MEDIUM / 8 + 1, MANY_CHUNKS / 8 / size].into_iter().enumerate()
    {
        macro_rules! in_place {
            ($start:ident $call:ident ($($before:expr)?; $($after:expr),*)) => {
                let mut values = floats(rank, len);
                let request = team.$start($($before,)? values.clone(), $($after),*)?;
                team.$call($($before,)? &mut values, $($after),*)?;
                checks.push(expect(request, |it| it, values));
            };
        }
        macro_rules! apart {
            ($start:ident $call:ident ($($root:expr)?; $from:expr $(, $to:expr)?; $into:expr $(, $counts:expr)?)) => {
                let (source, mut target) = (floats(rank, $from), vec![0.0; $into]);
                let request = team.$start($($root,)? source.clone(), $($to,)? target.clone(), $($counts)?)?;
                team.$call($($root,)? &source, $($to,)? &mut target, $($counts)?)?;
                checks.push(expect(request, |it| it.1, target));
            };
        }
        let root = turn % size;
        in_place!(start_broadcast broadcast (root;));
        in_place!(start_allreduce allreduce (; Op::Sum));
        in_place!(start_allreduce_with allreduce_with (; blend));
        in_place!(start_reduce reduce (root; Op::Sum));
        in_place!(start_reduce_with reduce_with (root; blend));
        in_place!(start_scan scan (; Op::Sum));
        in_place!(start_scan_with scan_with (; blend));
        in_place!(start_exclusive_scan exclusive_scan (; 0.1, Op::Sum));
        in_place!(start_exclusive_scan_with exclusive_scan_with (; 0.1, blend));
        apart!(start_gather gather (root; len; len * size));
        apart!(start_scatter scatter (root; len * size; len));
        apart!(start_allgather allgather (; len; len * size));
        apart!(start_all_to_all all_to_all (; len * size; len * size));

        let counts = &Vec::from_iter((0..size).map(|rank| (rank + turn) % 3 * len));
        let (own, total) = (counts[rank], counts.iter().sum());
        apart!(start_gather_uneven gather_uneven (root; own; total, counts));
        apart!(start_scatter_uneven scatter_uneven (root; total, counts; own));
        apart!(start_allgather_uneven allgather_uneven (; own; total, counts));
        apart!(start_all_to_all_uneven all_to_all_uneven (; total, counts; own * size, &vec![own; size]));
    }
    checks.into_iter().rev().try_for_each(|check| check())
}

fn started_calls_give_the_bits_of_blocking_ones(job: &Job) -> Result<()> {
    in_both_orders(job, calls_in_flight)
}

/// Rank 0 starts all its calls before any other rank starts one.
fn hundreds_of_calls_start_without_the_other_ranks(job: &Job) -> Result<()> {
    let team = job.duplicate()?;
    let len = |nth| if nth % 50 == 0 { 5000 } else { 1 };
    if job.rank() != 0 {
        job.barrier()?;
    }
    let mut barrier = team.start_barrier()?;
    let start = |nth| team.start_allreduce(vec![nth; len(nth)], Op::Sum);
    let requests = (0..300).map(start).collect::<Result<Vec<_>>>()?;
    if job.rank() == 0 {
        assert_eq!(barrier.test(), job.size() == 1);
        job.barrier()?;
    }
    // The calls keep the team.
    drop(team);
    for (nth, sums) in wait_all(requests)?.into_iter().enumerate() {
        assert_eq!(sums, vec![nth * job.size(); len(nth)]);
    }
    barrier.wait()
}

fn a_scope_completes_calls_on_borrowed_slices(job: &Job) -> Result<()> {
    let (own, mut all, mut sums) = ([job.rank()], vec![0; job.size()], vec![1; 50_000]);
    scope(|scope| {
        std::mem::forget(job.start_allreduce(scope.lend_mut(&mut sums), Op::Sum)?);
        let mut gathers = [job.start_allgather(scope.lend(&own), scope.lend_mut(&mut all))?];
        assert_eq!(wait_any(&mut gathers)?, Some(0));
        Ok(())
    })?;
    assert_eq!(all, Vec::from_iter(0..job.size()));
    assert_eq!(sums, vec![job.size(); 50_000]);
    Ok(())
}

fn a_call_goes_on_without_its_request(job: &Job) -> Result<()> {
    let request = job.start_allreduce(vec![1; 50_000], Op::Sum)?;
    if job.rank() == 0 {
        drop(request);
    } else {
        assert_eq!(request.wait()?, vec![job.size(); 50_000]);
    }
    job.barrier()
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn a_request_is_a_future(job: &Job) -> Result<()> {
    let mut sums = pin!(job.start_allreduce(vec![1; 50_000], Op::Sum)?);
    let waker = Arc::new(Unpark(thread::current())).into();
    loop {
        match sums.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(sums) => {
                return sums.map(|sums| assert_eq!(sums, vec![job.size(); 50_000]));
            }
            Poll::Pending => thread::park(),
        }
    }
}

/// The call drops its closure when it ends, and only that wakes the rank.
fn an_allreduce_of_16_mib_ends_while_both_ranks_sleep(job: &Job) -> Result<()> {
    const LEN: usize = 2 << 20;
    let (in_closure, ended) = mpsc::channel::<()>();
    let add = move |a: usize, b| {
        let _ = &in_closure;
        a + b
    };
    let request = job.start_allreduce_with(Vec::from_iter(job.rank()..job.rank() + LEN), add)?;
    assert_eq!(ended.recv(), Err(mpsc::RecvError));
    assert!(request.wait()?.into_iter().eq((0..LEN).map(|at| 2 * at + 1)));
    Ok(())
}

fn calls_reach_a_rank_that_takes_no_more_messages(fabric: Fabric) {
    let case = |job: &Job| {
        let messages = Messages::new(job)?;
        let mut sent = [0];
        if job.rank() == 0 {
            let attempt = |nth| Some((nth, messages.send(1, 0, &[0_u8; 4096]).err()?));
            let (count, refusal) = (0..10_000).find_map(attempt).unwrap();
            assert!(matches!(refusal, Error::Full { rank: 1, .. }), "{refusal:?}");
            sent = [count];
        }
        job.broadcast(0, &mut sent)?;
        calls_in_flight(job)?;
        if job.rank() == 1 {
            (0..sent[0]).try_for_each(|_| messages.receive::<u8>(0, 0).map(drop))?;
        }
        job.barrier()
    };
    fabric.launch(3).env("FARSIDE_MESSAGE_LIMIT", "1").run(case).unwrap();
}

on_every_fabric!(
    started_calls_give_the_bits_of_blocking_ones,
    hundreds_of_calls_start_without_the_other_ranks,
    a_scope_completes_calls_on_borrowed_slices,
    a_call_goes_on_without_its_request,
    a_request_is_a_future,
);
on_every_fabric!(sizes [2]; an_allreduce_of_16_mib_ends_while_both_ranks_sleep);
with_every_fabric!(calls_reach_a_rank_that_takes_no_more_messages);
