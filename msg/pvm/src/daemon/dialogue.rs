//! What the first host's daemon and the local daemon of each host say to each other.
//!
//! Any change to this file raises [`VERSION`](crate::protocol::VERSION).

use std::{fmt, net::IpAddr, time::Duration};

use farside_dsm::Key;

use crate::{
    Error, Result, Tid,
    protocol::{Order, Request},
    wire::{MAX_REQUEST, wire},
};

/// Another host's daemon starts with this, since a login script may have printed before it.
pub(super) const GREETING: &[u8] = b"\0farside pvmd\0";
/// A frame may hold all that was parked for a task.
pub(super) const MAX_FRAME: usize = 2 * MAX_REQUEST;

wire! {
    /// From the first host to another.
    #[derive(Debug)]
    pub(in crate) enum Down {
        Setup(setup: Setup),
        /// The host is in the virtual machine, and may take tasks.
        Admit(ends: Ends),
        Beat,
        Duty(duty: Duty),
    }
}

wire! {
    /// To the first host. `Hello` and its place stay as they are.
    #[derive(Debug)]
    pub(in crate) enum Up {
        Hello(version: u32),
        Ready(architecture: String, presence: Presence),
        Refusal(error: Error),
        Beat,
        Event(event: Event),
    }
}

wire! {
    #[derive(Debug)]
    pub(in crate) struct Setup {
        pub(super) key: Key,
        pub(super) timeout: Duration,
        pub(super) ports: Option<(u16, u16)>,
        /// As in `FARSIDE_INTERFACE`. A host's own setting comes first, as for the ports.
        pub(super) interfaces: String,
        pub(super) vmid: Option<String>,
        pub(super) paths: Paths,
        pub(super) first: Presence,
    }
}

wire! {
    /// A host's `ep=`, `wd=` and `bx=`, which its own daemon expands.
    #[derive(Debug)]
    pub(in crate) struct Paths {
        pub(super) search: Option<String>,
        pub(super) directory: Option<String>,
        pub(super) debugger: Option<String>,
    }
}

wire! {
    /// How a daemon may be reached by datagrams.
    #[derive(Clone, Debug)]
    pub(in crate) struct Presence {
        pub(super) node: Vec<u8>,
        pub(super) card: Vec<u8>,
        pub(super) has_ipv6: bool,
    }
}

wire! {
    /// The addresses at which the first host and another have reached each other.
    #[derive(Clone, Copy, Debug)]
    pub(in crate) struct Ends {
        pub(super) first: IpAddr,
        pub(super) far: IpAddr,
    }
}

wire! {
    /// What a local daemon is to do. A client is the number that it gave to a connection.
    pub(in crate) enum Duty {
        Pass(client: u32, serial: u64, body: Vec<u8>),
        Close(client: u32),
        /// Each is answered by [`Event::Started`].
        Spawn(tids: Vec<Tid>, order: Order),
        /// To the client's process, or else to the one that was spawned.
        Signal(tid: Tid, client: Option<u32>, signal: i32),
        /// Answered by [`Event::Time`].
        Clock,
        /// Ends every task but one, and then the daemon.
        End(spared: Option<u32>),
        /// Stops or resumes the reading of a task's output.
        Throttle(tid: Tid, is_paused: bool),
    }
}

/// A body may hold the key.
impl fmt::Debug for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Duty").field(&std::mem::discriminant(self)).finish()
    }
}

wire! {
    /// What a local daemon has seen.
    #[derive(Debug)]
    pub(in crate) enum Event {
        Request(client: u32, pid: u32, serial: u64, request: Request),
        /// The client has hung up, ended or stopped making sense.
        Hangup(client: u32),
        Started(tid: Tid, pid: Result<u32>),
        Ended(tid: Tid),
        /// No bytes mean that there will be no more.
        Output(tid: Tid, bytes: Vec<u8>),
        /// In microseconds.
        Time(now: u64),
        Note(text: String),
    }
}
