//! Non-blocking sends and receives: scopes, futures, layouts and cancelling.

use std::{
    mem,
    panic::{self, AssertUnwindSafe},
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake},
    thread::{self, Thread},
    time::Duration,
};

use farside::{
    Error, Job, Layout, Messages, Result,
    messages::{AnyRequest, wait_all, wait_any},
    within,
};

use crate::{neighbours, pattern, support::Fabric};

/// Inline, in one fragment, in several, longer than any ring, and in several pulls.
const LENGTHS: [usize; 6] = [0, 1, 6, 500, 20_000, 400_000];

/// An executor that knows nothing of farside, and sleeps until it is woken.
fn block_on<R>(future: impl Future<Output = R>) -> R {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (waker, mut future) = (Arc::new(Unpark(thread::current())).into(), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => thread::park(),
        }
    }
}

fn a_scope_completes_what_was_dropped_or_forgotten(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    let sent = LENGTHS.map(|len| pattern(len, job.rank()));
    let mut received = LENGTHS.map(|len| vec![0_u64; len]);
    farside::scope(|scope| {
        for (tag, out) in (0..LENGTHS.len() as u32).zip(&mut received).rev() {
            mem::forget(messages.start_receive(left, tag, scope.lend_mut(out))?);
        }
        (0..)
            .zip(&sent)
            .try_for_each(|(tag, it)| messages.start_send(right, tag, scope.lend(it)).map(drop))
    })?;
    assert!(received == LENGTHS.map(|len| pattern(len, left)));
    job.barrier()
}

fn a_request_gives_its_buffer_back_for_double_buffering(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    let sends: Result<Vec<_>> =
        (0..9).map(|step| messages.start_send(right, 0, pattern(9000, step))).collect();
    let (mut first, mut second) = (vec![0_u64; 9001], vec![0_u64; 9001]);
    farside::scope(|scope| {
        let mut spare = scope.lend_mut(&mut first);
        let mut next = messages.start_receive(left, 0, scope.lend_mut(&mut second))?;
        for step in 0..9 {
            let (full, status) = next.wait()?;
            next = messages.start_receive(left, 0, spare)?;
            assert!(full[..status.count::<u64>().unwrap()] == pattern(9000, step));
            spare = full;
        }
        next.cancel().map(|(_, status)| assert_eq!(status, None))
    })?;
    assert!(wait_all(sends?)?.into_iter().eq((0..9).map(|step| pattern(9000, step))));
    job.barrier()
}

fn an_error_or_a_panic_cancels_a_scopes_receives(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    let (data, mut out) = (pattern(400_000, 0), [0_u64]);
    for panics in [false, true] {
        let fail = AssertUnwindSafe(|| {
            farside::scope(|scope| {
                mem::forget(messages.start_receive(left, 0, scope.lend_mut(&mut out))?);
                messages.start_send(right, 1, scope.lend(&data))?;
                if panics {
                    panic::resume_unwind(Box::new(()))
                } else {
                    Err::<(), _>(Error::other("no"))
                }
            })
        });
        assert_eq!(panic::catch_unwind(fail).map(|it| it.is_err()).ok(), (!panics).then_some(true));
        job.barrier()?;
        messages.send(right, 0, &[7_u64])?;
        assert_eq!((messages.receive::<u64>(left, 0)?.0, out), (vec![7], [0]));
        assert!(messages.receive::<u64>(left, 1)?.0 == data);
    }
    job.barrier()
}

fn owned_requests_are_futures_on_any_thread(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    for len in LENGTHS {
        let receive = messages.start_receive(left, 0, vec![0_u64; len])?;
        let any_size = messages.start_matched_probe(None, 1)?;
        let waiter = thread::spawn(|| {
            block_on(async { Ok::<_, Error>((receive.await?.0, any_size.await?)) })
        });
        job.barrier()?;
        let data: Arc<[u64]> = pattern(len, job.rank()).into();
        block_on(async {
            messages.start_send(right, 1, messages.start_send(right, 0, data)?.await?)?.await
        })?;
        let (received, matched) = waiter.join().unwrap()?;
        assert_eq!((matched.status().rank, matched.status().tag), (left, 1));
        assert!(received == pattern(len, left) && matched.receive::<u64>()? == received);
    }
    job.barrier()
}

fn a_dropped_receive_is_cancelled_and_a_dropped_send_goes_on(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    drop(messages.start_receive(left, 0, vec![0_u64; 400_000])?);
    job.barrier()?;
    drop(messages.start_send(right, 0, pattern(400_000, 0))?);
    mem::forget(messages.start_send(right, 0, pattern(400_000, 1))?);
    messages.flush()?;
    job.barrier()?;
    for seed in 0..2 {
        assert!(messages.receive::<u64>(left, 0)?.0 == pattern(400_000, seed));
    }
    job.barrier()
}

/// The cancel lands anywhere in the transfer.
fn a_cancelled_request_loses_and_doubles_nothing(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    let (everything, mut out) = (Layout::strided(0, 300_000, 1, 2), vec![0_u64; 600_000]);
    for round in 0..8 {
        let data = pattern(300_000, round);
        let mut receive = messages.start_receive_layout(left, 0, out, &everything)?;
        let mut send = messages.start_send(right, 0, data.clone())?;
        (0..round).for_each(|_| _ = (send.test(), receive.test()));
        let status;
        (out, status) = receive.cancel()?;
        if send.cancel()?.1.is_none() {
            messages.send(right, 0, &data)?;
        }
        match status {
            Some(_) => assert!(out.iter().step_by(2).eq(&data)),
            None => assert!(messages.receive::<u64>(left, 0)?.0 == data),
        }
        messages.flush()?;
        job.barrier()?;
        assert_eq!(messages.try_probe(None, None)?, None);
        job.barrier()?;
    }
    Ok(())
}

fn wait_any_finds_the_one_that_ends_and_cancels_nothing(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    let receives = (0..3).map(|tag| messages.start_receive(left, tag, vec![0_u32]).map(Some));
    let mut receives = receives.collect::<Result<Vec<_>>>()?;
    let late = within(Duration::from_millis(5), || wait_any(&mut receives));
    assert!(matches!(late, Err(Error::TimedOut { .. })), "{late:?}");
    for tag in [2, 0, 1] {
        job.barrier()?;
        messages.send(right, tag, &[tag + 10])?;
        assert_eq!(wait_any(&mut receives)?, Some(tag as usize));
        assert_eq!(receives[tag as usize].take().unwrap().wait()?.0, [tag + 10]);
    }
    assert_eq!(wait_any(&mut receives)?, None);

    let mut never = messages.start_receive(None, 8, vec![0_u8])?;
    let mut send = messages.start_send(right, 9, pattern(400_000, 0))?;
    assert_eq!(wait_any(&mut [&mut never as &mut dyn AnyRequest, &mut send])?, Some(1));
    assert!(send.test() && !never.test());
    assert!(matches!(within(Duration::ZERO, || never.wait()), Err(Error::TimedOut { .. })));
    messages.receive::<u64>(left, 9)?;
    job.barrier()
}

fn layouts_differ_on_the_two_sides(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    for count in [0, 1, 2, 50, 70_000] {
        // Three bytes, so that fragments end within elements.
        let array = |rank| {
            Vec::from_iter((0..5 * count).map(|at: usize| [at as u8, (at >> 8) as u8, rank as u8]))
        };
        let (pairs, backwards) =
            (Layout::strided(count.min(1), count, 2, 5), Layout::indexed((0..2 * count).rev()));
        let theirs = array(left);
        let expected = Vec::from_iter(theirs.chunks(5).flat_map(|it| [it[1], it[2]]).rev());

        let receive =
            messages.start_receive_layout(left, 0, vec![[9_u8; 3]; 2 * count], &backwards)?;
        job.barrier()?;
        let own = messages.start_send_layout(right, 0, array(job.rank()), &pairs)?.wait()?;
        assert!(receive.wait()?.0 == expected);

        let mut out = vec![[9_u8; 3]; 2 * count];
        messages.send_layout(right, 0, &own, &pairs)?;
        assert_eq!(messages.receive_layout(left, 0, &mut out, &backwards)?.bytes, 6 * count);
        assert!(out == expected);
    }
    let is_bad = |result: Result<_>| matches!(result, Err(Error::Argument { .. }));
    assert!(is_bad(messages.send_layout(right, 0, &[0_u8; 4], &Layout::strided(0, 2, 1, 4))));
    assert!(is_bad(
        messages.receive_layout(left, 0, &mut [0_u8; 4], &Layout::indexed([1, 1])).map(drop)
    ));
    job.barrier()
}

fn send_receive_exchanges_every_size(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    // Often enough for both ways of copying.
    for len in LENGTHS.into_iter().flat_map(|len| [len; 5]) {
        let mut out = vec![0_u64; len + 1];
        let status =
            messages.send_receive(right, 1, &pattern(len, job.rank()), left, 1, &mut out)?;
        assert!(status.count::<u64>() == Some(len) && out[..len] == pattern(len, left));
    }
    job.barrier()
}

fn a_misfit_fails_the_request_and_goes_to_the_next(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    for len in [2, 400_000] {
        let short = messages.start_receive(left, 0, vec![0_u64; len - 1])?;
        let long = messages.start_receive(left, 0, vec![0_u64; len])?;
        job.barrier()?;
        messages.send(right, 0, &pattern(len, 0))?;
        assert!(matches!(short.wait(), Err(Error::Argument { .. })));
        assert!(long.wait()?.0 == pattern(len, 0));
    }
    job.barrier()
}

fn a_matched_probe_keeps_its_message_from_other_threads(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    (0..300).try_for_each(|len| messages.send(right, 0, &pattern(len, 0)))?;
    let take = || -> Result<usize> {
        let matched = messages.matched_probe(left, None)?;
        let mut out = vec![0_u64; matched.status().count::<u64>().unwrap()];
        matched.receive_into(&mut out)?;
        assert!(out == pattern(out.len(), 0));
        Ok(out.len())
    };
    let total: usize = thread::scope(|scope| {
        let threads =
            [(); 3].map(|()| scope.spawn(|| (0..100).map(|_| take()).sum::<Result<usize>>()));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum::<Result<_>>()
    })?;
    assert_eq!(total, (0..300).sum());
    assert!(messages.try_matched_probe(None, None)?.is_none());
    job.barrier()
}

fn cancelled_sends_hide_nothing_behind_them(job: &Job) -> Result<()> {
    let (messages, (left, right)) = (Messages::new(job)?, neighbours(job));
    let mut delivered = [0];
    for _ in 0..5 {
        delivered[0] +=
            messages.start_send(right, 0, pattern(400_000, 0))?.cancel()?.1.iter().count();
    }
    messages.send(right, 1, &delivered)?;
    messages.flush()?;
    job.barrier()?;
    let (delivered, _) = messages.try_receive::<usize>(left, 1)?.unwrap();
    assert_eq!(
        std::iter::from_fn(|| messages.try_receive::<u64>(left, 0).unwrap()).count(),
        delivered[0]
    );
    job.barrier()
}

#[test]
fn only_its_own_channel_reports_the_failure_of_a_dropped_send() {
    let case = |job: &Job| {
        let (messages, other) = (Messages::new(job)?, Messages::new(job)?);
        if job.rank() == 1 {
            drop(messages.start_send(0, 0, pattern(400_000, 0))?);
            other.flush()?;
            assert!(matches!(messages.flush(), Err(Error::Full { rank: 0, .. })));
            messages.flush()?;
        }
        job.barrier()
    };
    Fabric::Shm.launch(2).env("FARSIDE_MESSAGE_LIMIT", "1").run(case).unwrap();
}

fn requests_fail_when_their_peer_has_gone(job: &Job) -> Result<()> {
    let messages = Messages::new(job)?;
    if job.rank() == 1 {
        return messages.receive::<u8>(0, 0).map(drop);
    }
    let start = |rank| messages.start_receive(rank, 0, vec![0_u8]);
    let (named, any, mut tested, mut several) =
        (start(Some(1))?, start(None)?, start(Some(1))?, [start(None)?]);
    messages.send::<u8>(1, 0, &[])?;
    let is_lost = |result: Result<_>| matches!(result, Err(Error::PeerLost { rank: 1 }));
    assert!(is_lost(block_on(any)) && is_lost(block_on(named)));
    assert!(tested.test() && is_lost(tested.wait()));
    assert_eq!(wait_any(&mut several)?, Some(0));
    assert!(is_lost(start(Some(1))?.wait()));
    let [any] = several;
    for mut hopeless in [start(Some(1))?, any] {
        assert!(hopeless.test());
        assert_eq!(hopeless.cancel()?, (vec![0], None));
    }
    let mut awaited = start(Some(1))?;
    assert!(is_lost(block_on(&mut awaited)));
    assert!(matches!(awaited.cancel(), Err(Error::Argument { .. })));
    assert!(matches!(messages.start_send(1, 0, vec![0_u8]), Err(Error::PeerLost { rank: 1 })));
    Ok(())
}

on_every_fabric!(
    a_scope_completes_what_was_dropped_or_forgotten,
    a_request_gives_its_buffer_back_for_double_buffering,
    an_error_or_a_panic_cancels_a_scopes_receives,
    owned_requests_are_futures_on_any_thread,
    a_dropped_receive_is_cancelled_and_a_dropped_send_goes_on,
    a_cancelled_request_loses_and_doubles_nothing,
    cancelled_sends_hide_nothing_behind_them,
    wait_any_finds_the_one_that_ends_and_cancels_nothing,
    layouts_differ_on_the_two_sides,
    send_receive_exchanges_every_size,
    a_misfit_fails_the_request_and_goes_to_the_next,
    a_matched_probe_keeps_its_message_from_other_threads,
);
on_every_fabric!(sizes [2]; requests_fail_when_their_peer_has_gone);
