//! A process's membership of the virtual machine.

mod connection;
mod control;
mod exit;
mod group;
mod handlers;
mod kind;
mod mailbox;
mod output;
mod queue;
mod readiness;
mod receive;
mod send;
mod spawn;

use std::{
    collections::BTreeMap, env, os::unix::net::UnixStream, process, sync::Arc, thread,
    time::Duration,
};

use farside_dsm::{Config, Deadline, Node};
use farside_msg::{Contact, Endpoint};
use serde::de::DeserializeOwned;

pub use group::Group;
pub use handlers::HandlerId;
pub use output::Output;
pub use queue::{Filter, Ticket};
pub use spawn::Spawn;

use self::{
    connection::DaemonConnection, handlers::Handlers, output::Collector, queue::Queue,
    readiness::Readiness,
};
use super::{
    Buffer, Context, Error, Result, Sink, Tid, daemon,
    location::Location,
    protocol::{Parent, Request, TASK_VARIABLE, Welcome},
};

/// A member of the virtual machine. Dropping it leaves, as [`Task::exit`] does.
///
/// A process may hold several. A child made by `fork` must not use its parent's.
///
/// ```
/// # use farside_pvm::{Buffer, Encoding, Filter, InPlace, Task};
/// # use std::time::Duration;
/// # let _site = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/site.in"));
/// // The two tasks would normally be in two processes.
/// let (mut task, mut other) = (Task::enrol()?, Task::enrol()?);
/// let (to, from) = (task.tid(), Filter::from(other.tid()));
/// other.send(to, 1, Buffer::new(Encoding::Xdr).pack_str("one")?)?;
/// other.multicast(&[to], 2, Buffer::new(Encoding::Xdr).pack(&[2])?)?;
/// other.send_slice(to, 3, &[3.0, 3.5])?;
/// other.send_in_place(to, 4, InPlace::new().pack_str("four")?.pack_strided(&[4], 1)?.pack(&[4]))?;
/// other.flush()?;
///
/// let (mut message, mut values) = (Buffer::default(), [0.0; 2]);
/// assert!(task.receive_into(from.tag(4), &mut message, None)?);
/// assert_eq!(message.unpack_str()?, "four");
/// assert_eq!(task.receive(from)?.unpack_str()?, "one");
/// assert_eq!(task.receive(from)?.unpack_one::<i32>()?, 2);
/// task.receive_slice(from, &mut values)?;
/// assert_eq!(values, [3.0, 3.5]);
/// assert!(task.receive_timeout(Filter::ANY, Duration::ZERO)?.is_none());
/// other.exit()?;
/// # task.halt()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Task {
    tid: Tid,
    parent: Parent,
    context: Context,
    /// The task that was last sent to or heard from.
    recent: (Tid, Contact),
    contacts: BTreeMap<Tid, Contact>,
    queue: Queue,
    handlers: Handlers,
    collector: Collector,
    own_output: Option<Sink>,
    children_output: Option<Sink>,
    /// It has spawned a task whose failure would be reported.
    has_workers: bool,
    /// Those that no receive has told of yet.
    failures: BTreeMap<Tid, String>,
    daemon_is_gone: bool,
    has_left: bool,
    process: u32,
    // Dropped in this order: the threads of the first two use the endpoint.
    readiness: Option<Readiness>,
    daemon: DaemonConnection,
    endpoint: Arc<Endpoint>,
}

impl Task {
    /// Joins the virtual machine of this user, `PVM_TMP` and `PVM_VMID`, and starts its daemon if
    /// none runs. `FARSIDE_TRANSPORT` and the like say how messages travel.
    pub fn enrol() -> Result<Self> {
        let (stream, Welcome { key, tid, inherited, timeout, has_ipv6, is_networked, ports }) =
            greet_daemon()?;
        let mut config = Config::from_env(key)?;
        config.ports = config.ports.or(ports);
        // Twice the daemon's time-out, so that the daemon reports a lost host first.
        daemon::configure_node(&mut config, has_ipv6, 2 * timeout);
        let node = Arc::new(Node::new(config)?);
        if is_networked {
            node.remove_filter();
        }
        let endpoint = Arc::new(Endpoint::open(node.clone(), tid.raw() as u64)?);
        endpoint.set_limit(Endpoint::limit_from_env()?);
        exit::flush_at_exit(&endpoint);
        let own = endpoint.contact(node.address())?;
        let mut daemon = DaemonConnection::open(stream, endpoint.clone(), own)?;
        // They were sent before anybody had this address, so they come first.
        let parked: Vec<Buffer> = daemon.call(&Request::Ready(node.address().to_bytes().into()))?;
        let mut queue = Queue::default();
        parked.into_iter().for_each(|message| queue.push(message, false));
        Ok(Self {
            tid,
            parent: inherited.parent,
            context: inherited.context,
            recent: (tid, own),
            contacts: [(tid, own)].into(),
            queue,
            handlers: Handlers::default(),
            collector: Collector::default(),
            own_output: inherited.output,
            children_output: inherited.output,
            has_workers: false,
            failures: BTreeMap::new(),
            daemon_is_gone: false,
            has_left: false,
            process: process::id(),
            readiness: None,
            daemon,
            endpoint,
        })
    }

    /// Leaves the virtual machine, once all that it sent has arrived and all output that it is
    /// [catching](Task::catch_output) has ended. The process carries on.
    ///
    /// It gives [`Error::HostFail`] if a task that still runs could not be reached with its last
    /// messages.
    pub fn exit(mut self) -> Result<()> {
        self.leave()
    }

    /// This task's id.
    #[inline]
    pub fn tid(&self) -> Tid {
        self.tid
    }

    /// The task that spawned this one, or [`Error::NoParent`] or [`Error::ParentNotSet`].
    pub fn parent(&self) -> Result<Tid> {
        self.parent.tid()
    }

    /// The context in which it sends, receives and spawns.
    #[inline]
    pub fn context(&self) -> Context {
        self.context
    }

    /// Changes the context, and returns the old one.
    pub fn set_context(&mut self, context: Context) -> Context {
        std::mem::replace(&mut self.context, context)
    }

    /// A context that no other task has been given. It is freed when this task leaves.
    pub fn new_context(&mut self) -> Result<Context> {
        self.daemon.call(&Request::NewContext)
    }

    /// Lets a context be given out again.
    pub fn free_context(&mut self, context: Context) -> Result<()> {
        self.daemon.call(&Request::FreeContext(context))
    }

    /// Returns once all that was sent has arrived, which takes time only on a network.
    pub fn flush(&self) -> Result<()> {
        Ok(self.endpoint.flush()?)
    }

    /// Asks something that the daemon may answer much later, and runs handlers meanwhile.
    fn call_with_handlers<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        const PAUSE: Duration = Duration::from_millis(2);
        // A task that this call releases may look for what was sent before it.
        self.flush()?;
        let serial = self.daemon.ask(request)?;
        loop {
            if let Some(answer) =
                self.daemon.answer(serial, self.inspects_arrivals().then_some(PAUSE))
            {
                return answer;
            }
            self.collect()?;
        }
    }

    /// [`Task::exit`] for a handler, which only borrows the task. Later calls give
    /// [`Error::SysErr`].
    pub fn leave(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_left, true) {
            return Ok(());
        }
        let mut settled =
            self.await_output().and(self.endpoint.await_arrival().map_err(Error::from));
        if self.endpoint.take_unreachable_losses() {
            settled = settled.and(Err(Error::HostFail));
        }
        // The node's leave waits for tasks on other hosts. Only an enrolled task hears if one dies.
        if self.endpoint.has_remote_contacts() {
            exit::leave_node(&self.endpoint);
        }
        settled.and(self.daemon.call(&Request::Leave))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if process::id() != self.process {
            std::mem::forget(self.readiness.take());
            return self.daemon.disown();
        }
        if !self.has_left {
            exit::deliver(&self.endpoint);
        }
        // Unless it leaves, it counts as dead, which fails the barriers that need it.
        if !thread::panicking() {
            let _ = Deadline::unlimited(|| self.leave());
        }
        exit::leave_node(&self.endpoint);
    }
}

/// It can take several tries: a daemon may be leaving, or another task may be starting one.
fn greet_daemon() -> Result<(UnixStream, Welcome)> {
    let location = Location::from_env()?;
    let claim = env::var(TASK_VARIABLE).ok().and_then(|tid| tid.parse().ok()).map(Tid::from_raw);
    for pause in (0..11).map(|doublings| Duration::from_millis(1 << doublings)) {
        if let Some(stream) = daemon::connect(&location)? {
            match DaemonConnection::greet(&stream, claim) {
                Err(Error::SysErr) => {}
                welcome => return Ok((stream, welcome?)),
            }
        }
        thread::sleep(pause);
    }
    Err(Error::SysErr)
}
