//! The thread that answers peers while the program is away.

use std::{
    mem::MaybeUninit,
    os::fd::AsFd,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{
    Error, Result,
    engine::{Engine, Sleep},
    host::Server,
    waker::{Waker, with_signals_blocked},
};

#[derive(Debug)]
pub(crate) struct Service {
    thread: JoinHandle<Server>,
    /// Needs no ordering of its own: the waker's system calls give one.
    stopping: Arc<AtomicBool>,
    waker: Waker,
}

impl Service {
    pub(crate) fn start(engine: Arc<Engine>) -> Result<Self> {
        let server = Server::open(engine.address.node, &engine.config.key)?;
        let (stopping, waker) = (Arc::new(AtomicBool::new(false)), engine.waker.clone());
        let is_stopping = stopping.clone();
        let body = move || {
            serve(&engine, &server, &is_stopping);
            server
        };
        let builder = thread::Builder::new().name("farside-service".into());
        let thread = with_signals_blocked(|| builder.spawn(body))
            .map_err(|cause| Error::os("start the service thread", cause))?;
        Ok(Self { thread, stopping, waker })
    }

    pub(crate) fn stop(self, note: u64) {
        self.stopping.store(true, Ordering::Relaxed);
        self.waker.wake();
        if let Ok(server) = self.thread.join() {
            server.close(note);
        }
    }
}

fn serve(engine: &Engine, server: &Server, is_stopping: &AtomicBool) {
    ask_for_short_turns();
    let always = [engine.waker.0.as_fd(), server.as_fd(), engine.lifelines.as_fd()];
    let events = engine.drivers.iter().filter_map(|driver| driver.event());
    let watch = |source| PollFd::from_borrowed_fd(source, PollFlags::IN);
    let mut listening: Vec<_> = always.into_iter().chain(events).map(watch).collect();
    let mut ticking: Vec<_> = always.into_iter().chain([engine.tick()]).map(watch).collect();
    while !is_stopping.load(Ordering::Relaxed) {
        let retry = engine.lifelines.retry(|peer, departure| engine.lose(peer, departure));
        let (sources, limit) = match engine.serve() {
            Sleep::UntilTick => (&mut ticking, retry),
            Sleep::Listening(limit) => (&mut listening, limit.into_iter().chain(retry).min()),
        };
        if poll(sources, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref()).is_err() {
            continue;
        }
        let [is_woken, is_asked, has_departure] =
            [0, 1, 2].map(|nth| !sources[nth].revents().is_empty());
        if is_woken {
            engine.waker.reset();
        }
        if is_asked {
            server.answer(|name| {
                engine.table.by_name(name).and_then(|it| Some((it.file?, it.memory.len())))
            });
        }
        if has_departure {
            engine.check_lifelines();
        }
    }
}

/// Since Linux 6.12, a thread that asks for short time slices preempts one that computes on the
/// same core as soon as it wakes. Older kernels ignore the request.
fn ask_for_short_turns() {
    const SLICE_NS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    let mut attributes = MaybeUninit::<libc::sched_attr>::zeroed();
    // SAFETY: the struct is all integers, and both calls get its address and true size.
    unsafe {
        let found = libc::syscall(libc::SYS_sched_getattr, 0, attributes.as_mut_ptr(), size, 0);
        let attributes = attributes.assume_init_mut();
        if found == 0 && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, ptr::from_mut(attributes), 0);
        }
    }
}
