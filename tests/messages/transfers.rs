//! Long messages go straight to their receives, while the programs do something else.

use std::{
    fs,
    os::unix::fs::FileExt,
    pin::Pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake},
    thread,
    time::Duration,
};

use farside::{Job, Messages, Result};

use crate::{
    aside::{Aside, await_exit},
    pattern,
    pauses::Stopped,
    support::Fabric,
};

const WORDS: usize = 2 << 20;

/// The receiver waits outside the library until the last word is in its buffer. Nothing but the
/// ranks' progress threads can have put it there.
fn sixteen_mebibytes_are_exchanged_while_both_sleep(job: &Job) -> Result<()> {
    let (messages, aside, peer) = (Messages::new(job)?, Aside::open(job)?, 1 - job.rank());
    // Often enough for both ways of copying.
    for round in 0..3 {
        let (data, expected) = (pattern(WORDS, round + job.rank()), pattern(WORDS, round + peer));
        let out = vec![0_u64; WORDS];
        let last = &raw const out[WORDS - 1];
        let receive = messages.start_receive(peer, 0, out)?;
        let send = messages.start_send(peer, 0, data)?;
        while peek(last) != expected[WORDS - 1] {
            thread::sleep(Duration::from_millis(2));
        }
        aside.meet(0..2);
        assert!(receive.wait()?.0 == expected);
        send.wait()?;
    }
    job.barrier()
}

/// Reads by way of the kernel, as another thread may be writing the word.
fn peek(word: *const u64) -> u64 {
    let mut bytes = [0; 8];
    fs::File::open("/proc/self/mem")
        .unwrap()
        .read_exact_at(&mut bytes, word.addr() as u64)
        .unwrap();
    u64::from_ne_bytes(bytes)
}

fn a_future_is_woken_while_nobody_calls_the_library(job: &Job) -> Result<()> {
    struct Notify(mpsc::Sender<()>);

    impl Wake for Notify {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }

    let (messages, (sender, woken)) = (Messages::new(job)?, mpsc::channel());
    let (waker, peer) = (Arc::new(Notify(sender)).into(), 1 - job.rank());
    let mut receive = messages.start_receive(peer, 0, vec![0_u64])?;
    let mut poll = || Pin::new(&mut receive).poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending());
    job.barrier()?;
    messages.send(peer, 0, &[7_u64])?;
    // A waker may be woken early.
    let ready =
        woken.iter().find_map(|()| if let Poll::Ready(it) = poll() { Some(it) } else { None });
    assert_eq!(ready.unwrap()?.0, [7]);
    job.barrier()
}

/// The limit leaves the heap no room for it.
fn a_long_message_never_touches_the_heap(fabric: Fabric) {
    let case = |job: &Job| {
        let (messages, peer, data) = (Messages::new(job)?, 1 - job.rank(), pattern(WORDS / 2, 0));
        for is_blocking in [true, false, false] {
            let receive = messages.start_receive(None, None, vec![0_u64; WORDS / 2])?;
            job.barrier()?;
            match is_blocking {
                true => messages.send(peer, 0, &data)?,
                false => drop(messages.start_send(peer, 0, data.clone())?.wait()?),
            }
            assert!(receive.wait()?.0 == data);
        }
        job.barrier()
    };
    fabric.launch(2).env("FARSIDE_MESSAGE_LIMIT", "1").run(case).unwrap();
}

/// Whether this process may read the memory of its sibling `pid`.
fn may_read(pid: u32) -> bool {
    let mut byte = 0_u8;
    let here = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let nowhere = libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 1 };
    // SAFETY: `here` is one writable byte.
    unsafe { libc::process_vm_readv(pid as i32, &here, 1, &nowhere, 1, 0) };
    std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)
}

/// Lets a sibling read this process, where Yama would allow only an ancestor.
fn allow_reading() {
    // SAFETY: no memory is involved. Without Yama it fails, and is not needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
}

/// Makes every thread's `process_vm_readv` fail, as a container's filter does.
fn forbid_reading() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_process_vm_readv as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program is valid for the length of the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        let (mode, all_threads) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
        assert_eq!(libc::syscall(libc::SYS_seccomp, mode, all_threads, &raw const program), 0);
    }
}

/// A sender that is stopped cannot refill its ring, so only the receiver can have copied it all.
#[test]
fn a_receiver_copies_by_itself_where_it_may() {
    Fabric::Shm.run(&[2], |job| {
        let (messages, aside, data) = (Messages::new(job)?, Aside::open(job)?, pattern(WORDS, 0));
        allow_reading();
        messages.send_receive(1 - job.rank(), 0, &[0_u8], None, 0, &mut [0_u8])?;
        if job.rank() == 1 {
            let send = messages.start_send(0, 0, data)?;
            aside.nudge(0);
            job.barrier()?;
            return send.wait().map(drop);
        }
        aside.await_nudges(1);
        let stopped = may_read(aside.pid(1)).then(|| Stopped::new(aside.pid(1)));
        assert!(messages.receive::<u64>(1, 0)?.0 == data);
        drop(stopped);
        job.barrier()
    });
}

#[test]
fn the_ring_takes_over_when_that_is_forbidden() {
    for forbidden_from in [0, 1] {
        Fabric::Shm.run(&[2], |job| {
            let (messages, aside, peer) = (Messages::new(job)?, Aside::open(job)?, 1 - job.rank());
            allow_reading();
            // Each length is the first of its class, and so is offered.
            for (round, len) in [4 << 10, WORDS, 40_000].into_iter().enumerate() {
                if round == forbidden_from && job.rank() == 0 {
                    forbid_reading();
                    assert!(!may_read(aside.pid(1)));
                }
                let mut out = vec![0_u64; len];
                messages.send_receive(peer, 0, &pattern(len, round), peer, 0, &mut out)?;
                assert!(out == pattern(len, round));
            }
            job.barrier()
        });
    }
}

#[test]
fn a_start_does_not_wait_for_a_stopped_receiver() {
    for fabric in [Fabric::Shm, Fabric::Udp] {
        fabric.run(&[2], |job| {
            let (messages, aside) = (Messages::new(job)?, Aside::open(job)?);
            job.barrier()?;
            // The first time there is no ring yet.
            for _ in 0..2 {
                if job.rank() == 0 {
                    assert!(messages.receive::<u64>(1, 0)?.0 == pattern(WORDS / 2, 0));
                    assert_eq!(messages.receive::<u8>(1, 0)?.0, [7]);
                    aside.nudge(1);
                    continue;
                }
                let stopped = Stopped::new(aside.pid(0));
                let mut long = messages.start_send(0, 0, pattern(WORDS / 2, 0))?;
                let short = messages.start_send(0, 0, vec![7_u8])?;
                assert!(!long.test());
                drop(stopped);
                aside.await_nudges(1);
                long.wait().and(short.wait())?;
            }
            job.barrier()
        });
    }
}

fn a_send_whose_request_was_dropped_outlives_its_sender(job: &Job) -> Result<()> {
    let (messages, aside) = (Messages::new(job)?, Aside::open(job)?);
    if job.rank() == 1 {
        return messages.start_send(0, 0, pattern(WORDS / 2, 0)).map(drop);
    }
    await_exit(aside.pid(1));
    assert!(messages.receive::<u64>(1, 0)?.0 == pattern(WORDS / 2, 0));
    Ok(())
}

fn a_dropped_channel_keeps_nothing_now_or_later(fabric: Fabric) {
    let case = |job: &Job| {
        let data = pattern(1 << 16, 0);
        for is_dropped_first in [true, false].repeat(12) {
            let mut messages =
                Some(Messages::new(job)?).filter(|_| job.rank() == 1 || !is_dropped_first);
            job.barrier()?;
            if let Some(messages) = messages.as_ref().filter(|_| job.rank() == 1) {
                (0..3)
                    .try_for_each(|_| messages.start_send(0, 0, data.clone())?.wait().map(drop))?;
                (0..2000).try_for_each(|_| messages.send::<u8>(0, 0, &[]))?;
            }
            job.barrier()?;
            messages.take();
        }
        job.barrier()
    };
    fabric.launch(2).env("FARSIDE_MESSAGE_LIMIT", "8").run(case).unwrap();
}

on_every_fabric!(sizes [2];
    sixteen_mebibytes_are_exchanged_while_both_sleep,
    a_future_is_woken_while_nobody_calls_the_library,
    a_send_whose_request_was_dropped_outlives_its_sender,
);
with_every_fabric!(
    a_long_message_never_touches_the_heap,
    a_dropped_channel_keeps_nothing_now_or_later
);
