//! What spawned tasks print: it goes to a task, or else to the log.
//!
//! Output for a task that is far behind stays in its pipe, so that the one which prints waits.

use super::{Machine, clients::Clients};
use crate::{Sink, Tid, daemon::protocol::Action, protocol::CREDIT_STEP};

/// How far a task may be behind before output for it is paused.
const WINDOW: usize = 2 * CREDIT_STEP;

#[derive(Debug)]
pub(super) struct Stream {
    spawner: Tid,
    sink: Option<Sink>,
    is_paused: bool,
}

impl Stream {
    fn throttle(&mut self, tid: Tid, is_paused: bool, clients: &mut Clients) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            clients.actions.push((tid.host(), Action::Throttle { tid, is_paused }));
        }
    }
}

impl Machine {
    pub(super) fn open_output(&mut self, tid: Tid, spawner: Tid, sink: Option<Sink>) {
        self.outputs.insert(tid, Stream { spawner, sink: None, is_paused: false });
        self.redirect_output(tid, sink);
    }

    pub(super) fn redirect_output(&mut self, tid: Tid, sink: Option<Sink>) {
        let Some(stream) = self.outputs.get_mut(&tid).filter(|old| old.sink != sink) else {
            return;
        };
        stream.throttle(tid, false, &mut self.clients);
        let spawner = stream.spawner.raw();
        if let Some(old) = std::mem::replace(&mut stream.sink, sink) {
            self.post(old, &[tid.raw(), Sink::ENDED], &[]);
        }
        if let Some(new) = sink {
            self.post(new, &[tid.raw(), Sink::SPAWNED, spawner], &[]);
            self.post(new, &[tid.raw(), Sink::BEGUN, spawner], &[]);
        }
    }

    /// No bytes mean that the output has ended.
    pub(super) fn forward_output(&mut self, tid: Tid, bytes: &[u8]) {
        let Some(stream) = self.outputs.get_mut(&tid) else { return };
        let sink = stream.sink;
        if sink.and_then(|to| self.tasks.get(&to.tid)).is_some_and(|it| it.uncredited >= WINDOW) {
            stream.throttle(tid, true, &mut self.clients);
        }
        if bytes.is_empty() {
            self.redirect_output(tid, None);
            self.outputs.remove(&tid);
        } else if !sink.is_some_and(|to| self.post(to, &[tid.raw(), bytes.len() as i32], bytes)) {
            self.log.copy(tid, bytes);
        }
    }

    /// Resumes the output for `receiver`, if this credit lets it catch up.
    pub(super) fn credit(&mut self, receiver: Tid, cost: usize) {
        let Some(entry) = self.tasks.get_mut(&receiver) else { return };
        let was_behind = entry.uncredited >= WINDOW;
        entry.uncredited = entry.uncredited.saturating_sub(cost);
        if was_behind && entry.uncredited < WINDOW {
            for (tid, stream) in &mut self.outputs {
                if stream.sink.is_some_and(|sink| sink.tid == receiver) {
                    stream.throttle(*tid, false, &mut self.clients);
                }
            }
        }
    }
}
