//! What a task asks of its daemon, and what the daemon tells it.

use std::{ffi::OsString, net::IpAddr, time::Duration};

use farside_dsm::Key;

use super::{Buffer, Context, Result, Tag, Tid, wire::wire};

/// Raise it with any change to this file. [`Request::Hello`] and its place stay as they are.
pub(super) const VERSION: u32 = 4;
/// A task returns [`Request::Credit`] in steps of at least this.
pub(super) const CREDIT_STEP: usize = 1 << 20;
/// Tells a spawned process which task it is.
pub(super) const TASK_VARIABLE: &str = "FARSIDE_PVM_TASK";

wire! {
    /// Each is answered once, with a `Result` of the type in its comment, or of `()`.
    #[derive(Debug)]
    pub(super) enum Request {
        /// [`Welcome`]
        Hello(version: u32, claim: Option<Tid>),
        /// The messages that were parked for the task: `Vec<Buffer>`
        Ready(address: Vec<u8>),
        Leave,
        /// [`Whereabouts`]. A patient caller gives a new task a moment to enrol.
        Locate(tid: Tid, patient: bool),
        /// [`Whereabouts`]. The message is kept only if the answer is `Starting`.
        Park(message: Buffer),
        /// `Vec<Result<Tid>>`
        Spawn(order: Order),
        Signal(tid: Tid, signal: i32),
        /// `Vec<TaskInfo>`, of a task, a host or everything.
        Tasks(scope: Option<Tid>),
        /// `Vec<HostInfo>`
        Hosts,
        /// The host's time of day, in microseconds: `u64`
        Clock(host: Tid),
        /// `Vec<Tid>`
        Siblings,
        Notify(subjects: Vec<Tid>, tag: Tag, context: Context, cancel: bool),
        /// `Context`
        NewContext,
        FreeContext(context: Context),
        RedirectOutput(sink: Option<Sink>),
        SurviveReset(survives: bool),
        Stay,
        Reset,
        Halt,
        Group(name: String, request: GroupRequest),
        Mailbox(name: String, request: MailboxRequest),
        /// `Vec<Result<Tid>>`
        AddHosts(lines: Vec<String>),
        /// `Vec<Result<Tid>>`
        DeleteHosts(names: Vec<String>),
        NotifyAdditions(times: Option<u32>, tag: Tag, context: Context, cancel: bool),
        /// Why hosts of the host file were not added: `Vec<String>`
        Troubles,
        /// The reply to [`News::Ping`], which gets no answer.
        Pong,
        /// The task has found room for messages of the daemon's with this
        /// [cost](farside_msg::cost). It gets no answer.
        Credit(cost: usize),
    }
}

wire! {
    /// What a task is told without asking.
    #[derive(Debug)]
    pub(super) enum News {
        Message(message: Buffer),
        /// The task at this address, on another host, is gone.
        Lost(address: Vec<u8>),
        /// From now on there may be other hosts.
        Networked,
        /// Asks for a [`Request::Pong`].
        Ping,
        /// The task at this address, on another host, exists but is not running.
        Paused(address: Vec<u8>),
    }
}

wire! {
    #[derive(Debug)]
    pub(super) enum GroupRequest {
        /// The instance: `u32`
        Join,
        Leave,
        /// [`Members`]
        Members,
        /// [`Members`], as they count for data that flows to the root.
        Converge(root: u32),
        Barrier(count: Option<u32>),
        /// The size: `u32`
        Freeze(size: Option<u32>),
    }
}

/// Instances and their tasks, in the order of the instances.
pub(super) type Members = Vec<(u32, Tid)>;

wire! {
    #[derive(Debug)]
    pub(super) enum MailboxRequest {
        /// The index: `u32`
        Put(message: Buffer, how: Put),
        /// The index and the message: `(u32, Buffer)`
        Get(how: Get),
        Delete(index: u32),
        /// `Vec<MailboxEntry>`. The name is a pattern.
        List,
        /// Deletes an entry if its owner is gone.
        Purge(index: u32),
    }
}

wire! {
    #[derive(Debug)]
    pub(super) struct Welcome {
        pub(super) key: Key,
        pub(super) tid: Tid,
        pub(super) lineage: Lineage,
        /// After so long a silence, the daemon removes a host.
        pub(super) timeout: Duration,
        /// Whether the task's socket is to be of IPv6, which then takes IPv4 too.
        pub(super) has_ipv6: bool,
        pub(super) is_networked: bool,
        /// The first daemon's range, for a task that has none of its own.
        pub(super) ports: Option<(u16, u16)>,
    }
}

wire! {
    /// What a task has from the one that spawned it.
    #[derive(Clone, Copy, Debug, Default)]
    pub(super) struct Lineage {
        pub(super) parent: Parent,
        pub(super) context: Context,
        pub(super) output: Option<Sink>,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, Default)]
    pub(super) enum Parent {
        #[default]
        Nobody,
        Withheld,
        Task(tid: Tid),
    }
}

impl Parent {
    pub(super) fn tid(self) -> Result<Tid> {
        match self {
            Self::Nobody => Err(super::Error::NoParent),
            Self::Withheld => Err(super::Error::ParentNotSet),
            Self::Task(tid) => Ok(tid),
        }
    }
}

wire! {
    #[derive(Debug)]
    pub(super) enum Whereabouts {
        /// Spawned, and not enrolled yet.
        Starting,
        /// With a way, if it is on another host.
        At(address: Vec<u8>, way: Option<Way>),
        Gone,
    }
}

wire! {
    /// Where two tasks on different hosts find each other.
    #[derive(Clone, Copy, Debug)]
    pub(super) struct Way {
        /// The other's host, as the asker must address it.
        pub(super) there: IpAddr,
        /// The asker's host, as the other must address it.
        pub(super) here: IpAddr,
    }
}

wire! {
    #[derive(Clone, Debug)]
    pub(super) struct Order {
        pub(super) program: OsString,
        pub(super) arguments: Vec<OsString>,
        pub(super) environment: Vec<(OsString, OsString)>,
        pub(super) directory: Option<OsString>,
        pub(super) hosts: Hosts,
        pub(super) under_debugger: bool,
        pub(super) count: u32,
        pub(super) lineage: Lineage,
    }
}

wire! {
    /// Where tasks may be spawned. They are dealt out in turn to the hosts that qualify. The name
    /// `.` is the spawning task's host.
    ///
    /// [Example](crate::Spawn).
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Hosts {
        /// On any host.
        #[default]
        Any,
        /// On the host of this name.
        Named(name: String),
        /// On any host but the one of this name.
        NotNamed(name: String),
        /// On a host of this architecture, such as `LINUX64`.
        Architecture(name: String),
        /// On a host of any other architecture.
        NotArchitecture(name: String),
    }
}

wire! {
    /// Where the output of spawned tasks goes: to a task, in messages from [`Tid::DAEMON`].
    ///
    /// Each starts with two `i32`: the tid of the task that wrote, and a count. A positive count
    /// is followed by that many bytes. -2 says that the task was spawned and -1 that its output
    /// begins, and both are followed by its parent's tid. 0 says that the output has ended.
    /// [Example](crate::Task::notify).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Sink {
        /// The task that gets the messages.
        pub tid: Tid,
        /// Their tag.
        pub tag: Tag,
        /// Their context.
        pub context: Context,
    }
}

impl Sink {
    pub(super) const SPAWNED: i32 = -2;
    pub(super) const BEGUN: i32 = -1;
    pub(super) const ENDED: i32 = 0;
}

wire! {
    /// A task of the virtual machine.
    ///
    /// [Example](crate::Task::notify).
    #[derive(Clone, Debug)]
    #[non_exhaustive]
    pub struct TaskInfo {
        /// Its id.
        pub tid: Tid,
        /// The task that spawned it.
        pub parent: Option<Tid>,
        /// Its process.
        pub pid: u32,
        /// The program, as it was given to spawn. Empty for a task started by hand.
        pub program: OsString,
        /// False for a spawned process that has not enrolled yet, or has left.
        pub enrolled: bool,
        /// Whether [`Task::reset`](super::Task::reset) spares it.
        pub survives_reset: bool,
    }
}

impl TaskInfo {
    /// Its state as PVM's flags: 2 if it was spawned, and 4 if it is enrolled.
    #[doc(hidden)]
    pub fn flags(&self) -> i32 {
        i32::from(!self.program.is_empty()) << 1 | i32::from(self.enrolled) << 2
    }
}

wire! {
    /// A host of the virtual machine.
    ///
    /// [Example](crate::Task::hosts).
    #[derive(Clone, Debug)]
    #[non_exhaustive]
    pub struct HostInfo {
        /// Its id.
        pub tid: Tid,
        /// Its name.
        pub name: String,
        /// PVM's name for its architecture.
        pub architecture: String,
        /// Its relative speed, from the host file. 1000 by default.
        pub speed: u32,
        /// Equal for hosts that lay out data alike.
        pub data_signature: i32,
    }
}

wire! {
    /// Which entry of a name a message is put in.
    ///
    /// [Example](crate::Task::put_entry).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Slot {
        /// The one at this index, in place of any that is there and may be overwritten.
        At(index: u32),
        /// The one at this index, which must be free.
        Vacant(index: u32),
        /// The lowest that is free.
        Next,
    }
}

wire! {
    /// How a message is put in the mailbox. By default it is entry 0, which only its owner may
    /// change, and which goes when its owner does.
    ///
    /// [Example](crate::Task::put_entry).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Put {
        /// Which entry it becomes.
        pub slot: Slot,
        /// It outlives its owner, and keeps the daemon running.
        pub persistent: bool,
        /// Other tasks may overwrite or delete it.
        pub overwritable: bool,
    }
}

/// PVM's flags, for the C library and the console.
#[doc(hidden)]
impl Put {
    const PERSISTENT: u32 = 1;
    const MULTI_INSTANCE: u32 = 2;
    const OVERWRITABLE: u32 = 4;
    /// The bits from here up hold an index.
    const INDEX_SHIFT: u32 = 10;

    pub fn from_flags(flags: u32) -> Self {
        let slot = match flags >> Self::INDEX_SHIFT {
            0 if flags & Self::MULTI_INSTANCE != 0 => Slot::Next,
            index => Slot::At(index),
        };
        let [persistent, overwritable] =
            [Self::PERSISTENT, Self::OVERWRITABLE].map(|bit| flags & bit != 0);
        Self { slot, persistent, overwritable }
    }

    pub fn flags(self) -> u32 {
        let slot = match self.slot {
            Slot::At(index) => index << Self::INDEX_SHIFT,
            Slot::Vacant(_) | Slot::Next => Self::MULTI_INSTANCE,
        };
        slot | (Self::PERSISTENT * u32::from(self.persistent))
            | (Self::OVERWRITABLE * u32::from(self.overwritable))
    }
}

impl Default for Put {
    fn default() -> Self {
        Self { slot: Slot::At(0), persistent: false, overwritable: false }
    }
}

wire! {
    /// How a message is got from the mailbox. By default entry 0 is copied.
    ///
    /// [Example](crate::Task::put_entry).
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Get {
        /// The entry.
        pub index: u32,
        /// If that one is free, the next that is not will do.
        pub or_later: bool,
        /// Delete the entry in the same step.
        pub delete: bool,
        /// Wait until there is such an entry.
        pub wait: bool,
    }
}

wire! {
    /// A message in the mailbox.
    ///
    /// [Example](crate::Task::put_entry).
    #[derive(Clone, Debug)]
    #[non_exhaustive]
    pub struct MailboxEntry {
        /// The name that it is under.
        pub name: String,
        /// Its index under that name.
        pub index: u32,
        /// The task that put it, unless that is gone.
        pub owner: Option<Tid>,
        /// How it was put.
        pub how: Put,
    }
}
