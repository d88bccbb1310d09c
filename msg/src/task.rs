//! Futures that are made of requests, such as the schedule of a collective call.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    task::{self, Poll, Wake, Waker},
};

use crate::{
    Endpoint, Request, Wait,
    shared::{Mode, Shared, State},
    table::{Operation, RequestId, Task},
};

struct TaskWaker {
    shared: Weak<Shared>,
    id: RequestId,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.shared.upgrade().inspect(|shared| shared.lock().matcher.requests.wake_task(self.id));
    }
}

impl Endpoint {
    /// Starts a task. It is polled now, and then by whichever thread makes progress, the progress
    /// thread among them. It must neither block nor panic. Cancelling it drops it.
    pub fn spawn(&self, body: impl Future<Output = ()> + Send + 'static) -> Request<'_> {
        let mut state = self.shared.lock();
        let task = Task { body: None, is_woken: false, is_cancelled: false };
        let id = state.matcher.requests.insert(Operation::Task(task));
        if let Some(Operation::Task(task)) = state.matcher.requests.operation(id) {
            let waker = Arc::new(TaskWaker { shared: Arc::downgrade(&self.shared), id });
            task.body = Some((Box::pin(body), waker.into()));
        }
        state.leave_to_background(Mode::Ticking);
        state.run_task(id);
        Request::started(&self.shared, id, None)
    }

    /// Runs a future on this thread, and makes progress whenever that waits. It may wait only for
    /// this endpoint's requests. Once `wait` is over it is dropped, and this gives `None`.
    pub fn block_on<R>(&self, body: impl Future<Output = R>, wait: Wait<'_>) -> Option<R> {
        let (mut body, mut context) = (pin!(body), task::Context::from_waker(Waker::noop()));
        self.wait_until(wait, || match body.as_mut().poll(&mut context) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        })
    }

    /// Makes progress until `ready` answers, or gives `None` once `wait` is over. It is asked first,
    /// and again whenever a request has ended.
    pub fn wait_until<R>(&self, wait: Wait<'_>, mut ready: impl FnMut() -> Option<R>) -> Option<R> {
        let mut state = self.shared.lock_to(wait);
        loop {
            let seen = state.matcher.requests.completed;
            if let answer @ Some(_) = state.unlocked(&mut ready) {
                return answer;
            }
            state.note_call(wait);
            let has_ended =
                |state: &mut State| (state.matcher.requests.completed != seen).then_some(());
            state.drive(wait, has_ended)?;
            // Other requests that keep ending must not put the end off.
            if wait.is_over() {
                return state.unlocked(ready);
            }
        }
    }
}
