//! Where an endpoint's operations are reported.

use std::sync::Arc;

use crate::{
    abi::*,
    counter::{Count, Counter},
    error::{Errno, Result, require},
    queue::{CompletionQueue, Entry},
};

/// The kinds of operation that a counter can be bound for.
const COUNTED: [u64; 6] = [FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE];

/// What the program gets back when an operation completes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) context: usize,
    /// The flags of its entry.
    pub(crate) kind: u64,
    pub(crate) notice: Notice,
}

/// When a success gets an entry. An error always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Never,
    UnlessSelective,
    Always,
}

impl Operation {
    #[inline]
    pub(crate) fn new(context: Unused, kind: u64, flags: u64) -> Self {
        let notice =
            if flags & FI_COMPLETION != 0 { Notice::Always } else { Notice::UnlessSelective };
        Self { context: context.expose_provenance(), kind, notice }
    }

    /// That of an inject call.
    #[inline]
    pub(crate) fn injected(kind: u64) -> Self {
        Self { context: 0, kind, notice: Notice::Never }
    }

    #[inline]
    pub(crate) fn entry(self) -> Entry {
        Entry::new(self.context, self.kind)
    }
}

#[derive(Clone)]
struct Binding {
    queue: Arc<CompletionQueue>,
    is_selective: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Completions {
    transmit: Option<Binding>,
    receive: Option<Binding>,
    counters: [Option<Arc<Counter>>; COUNTED.len()],
}

impl Completions {
    pub(crate) fn bind_queue(&mut self, queue: &Arc<CompletionQueue>, flags: u64) -> Result {
        let sides = flags & !FI_SELECTIVE_COMPLETION;
        require(sides != 0 && sides & !(FI_SEND | FI_RECV) == 0, FI_EBADFLAGS)?;
        let binding = Binding { queue: queue.clone(), is_selective: sides != flags };
        fill([(FI_SEND, &mut self.transmit), (FI_RECV, &mut self.receive)], flags, &binding)
    }

    pub(crate) fn bind_counter(&mut self, counter: &Arc<Counter>, flags: u64) -> Result {
        require(COUNTED.iter().fold(flags, |rest, kind| rest & !kind) == 0, FI_EBADFLAGS)?;
        fill(COUNTED.into_iter().zip(&mut self.counters), flags, counter)
    }

    /// Whether there is a queue or a counter.
    pub(crate) fn is_bound(&self) -> bool {
        self.transmit.is_some()
            || self.receive.is_some()
            || self.counters.iter().any(Option::is_some)
    }

    /// For an operation that brings nothing.
    #[inline]
    pub(crate) fn finish(&self, operation: Operation, result: Result) {
        self.report(operation, Entry { error: result.err(), ..operation.entry() });
    }

    /// The entry comes first, so whoever has seen the count finds it.
    #[inline]
    pub(crate) fn report(&self, operation: Operation, entry: Entry) {
        self.enter(operation.notice, entry);
        self.count(operation.kind, entry.error);
    }

    #[inline]
    pub(crate) fn enter(&self, notice: Notice, entry: Entry) {
        let is_incoming = entry.flags & (FI_RECV | FI_MULTI_RECV | FI_REMOTE_WRITE) != 0;
        if let Some(Binding { queue, is_selective }) =
            if is_incoming { &self.receive } else { &self.transmit }
            && (entry.error.is_some()
                || notice == Notice::Always
                || notice == Notice::UnlessSelective && !is_selective)
        {
            queue.push(entry);
        }
    }

    #[inline]
    pub(crate) fn count(&self, kind: u64, error: Option<Errno>) {
        let nth = COUNTED.iter().position(|counted| kind & counted != 0);
        if let Some(counter) = nth.and_then(|nth| self.counters[nth].as_ref()) {
            counter.add(if error.is_some() { Count::Errors } else { Count::Successes }, 1);
        }
    }
}

/// Puts `value` in each place whose flag is set, if all of those are empty.
fn fill<'a, T: Clone + 'a>(
    places: impl IntoIterator<Item = (u64, &'a mut Option<T>)>,
    flags: u64,
    value: &T,
) -> Result {
    let chosen: Vec<_> = places.into_iter().filter(|(flag, _)| flags & flag != 0).collect();
    require(chosen.iter().all(|(_, place)| place.is_none()), FI_EINVAL)?;
    chosen.into_iter().for_each(|(_, place)| *place = Some(value.clone()));
    Ok(())
}
