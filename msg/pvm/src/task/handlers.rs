//! Functions that take messages in place of a receive.

use std::{collections::VecDeque, fmt};

use super::{Filter, Task};
use crate::{Buffer, Context, Error, Result};

type Function = Box<dyn FnMut(&mut Task, Buffer) + Send>;

/// Names a handler of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandlerId(u64);

#[derive(Debug, Default)]
pub(super) struct Handlers {
    all: Vec<Handler>,
    due: VecDeque<(HandlerId, Buffer)>,
    issued: u64,
}

struct Handler {
    id: HandlerId,
    filter: Filter,
    context: Option<Context>,
    /// `None` while it runs.
    function: Option<Function>,
}

impl Handlers {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Keeps the message if it is a handler's, or gives it back.
    pub(super) fn claim(&mut self, message: Buffer) -> Option<Buffer> {
        let header = message.header();
        let matches = |it: &&Handler| {
            it.filter.admits(header) && it.context.is_none_or(|context| context == header.context)
        };
        let Some(handler) = self.all.iter().rfind(matches) else { return Some(message) };
        self.due.push_back((handler.id, message));
        None
    }

    fn get(&mut self, id: HandlerId) -> Option<&mut Handler> {
        self.all.iter_mut().find(|handler| handler.id == id)
    }

    /// The place of the first message whose handler is not running.
    pub(super) fn first_due(&self) -> Option<usize> {
        let is_free = |id| self.all.iter().any(|it| it.id == id && it.function.is_some());
        self.due.iter().position(|(id, _)| is_free(*id))
    }

    fn next_due(&mut self) -> Option<(HandlerId, Function, Buffer)> {
        let (id, message) = self.due.remove(self.first_due()?)?;
        Some((id, self.get(id)?.function.take()?, message))
    }
}

/// Message handlers.
impl Task {
    /// Has `handler` take each later message that matches `filter` and `context` (`None` for any).
    ///
    /// It runs inside this task's receives, probes and barriers, in the message's context. Of two
    /// that match, the newer runs. A second one for the same messages gives [`Error::Exists`].
    ///
    /// ```
    /// # use farside_pvm::{Filter, Task};
    /// # let _site = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/site.in"));
    /// let mut task = Task::enrol()?;
    /// let private = task.new_context()?;
    /// let old = task.set_context(private);
    /// let handler = task.add_handler(Filter::ANY.tag(1), Some(private), |task, request| {
    ///     task.send(request.header().source, 2, &request).unwrap();
    /// })?;
    ///
    /// task.send_slice(task.tid(), 1, &[7])?;
    /// assert_eq!(task.receive(Filter::ANY.tag(2))?.unpack_one::<i32>()?, 7);
    ///
    /// task.remove_handler(handler)?;
    /// task.set_context(old);
    /// task.free_context(private)?;
    /// # task.halt()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn add_handler(
        &mut self,
        filter: Filter,
        context: Option<Context>,
        handler: impl FnMut(&mut Self, Buffer) + Send + 'static,
    ) -> Result<HandlerId> {
        let Handlers { all, issued, .. } = &mut self.handlers;
        if all.iter().any(|old| (old.filter, old.context) == (filter, context)) {
            return Err(Error::Exists);
        }
        *issued += 1;
        let id = HandlerId(*issued);
        all.push(Handler { id, filter, context, function: Some(Box::new(handler)) });
        Ok(id)
    }

    /// Removes a handler. Messages that it had yet to take can be received.
    pub fn remove_handler(&mut self, id: HandlerId) -> Result<()> {
        let Handlers { all, due, .. } = &mut self.handlers;
        all.remove(all.iter().position(|handler| handler.id == id).ok_or(Error::NotFound)?);
        for (owner, message) in std::mem::take(due) {
            if owner == id {
                self.queue.push(message, false)
            } else {
                due.push_back((owner, message))
            }
        }
        Ok(())
    }

    pub(super) fn run_handlers(&mut self) {
        // A handler that receives or probes can make more due.
        for _ in 0..self.handlers.due.len() {
            let Some((id, mut function, message)) = self.handlers.next_due() else { break };
            let context = self.set_context(message.header().context);
            function(self, message);
            self.context = context;
            if let Some(handler) = self.handlers.get(id) {
                handler.function = Some(function);
            }
        }
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handler({:?}, {:?})", self.filter, self.context)
    }
}
