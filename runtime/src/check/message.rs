//! What a rank tells the analyser of its messages and requests. A change here needs a new version
//! of the control protocol.
//!
//! The group of a step is a channel, or the team of a collective call. Ranks are the job's. A rank
//! numbers its messages, receives and requests with one counter, in the order in which it starts them.

#![allow(missing_docs, reason = "steps are named after the calls that make them")]

use serde::{Deserialize, Serialize};

use super::{ElementType, SiteId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageStep {
    Open {
        members: Vec<usize>,
        site: SiteId,
    },
    Close,
    Send {
        number: u64,
        to: usize,
        header: Header,
    },
    /// The send has failed or was cancelled, and delivers nothing.
    Withdraw {
        number: u64,
        to: usize,
    },
    /// The program has learned that one of its earlier sends failed, but not which.
    Excuse,
    /// A receive or a probe has matched a message.
    Match {
        sender: usize,
        number: u64,
        fate: Fate,
        /// What the program reads it as.
        element: Option<ElementType>,
        site: SiteId,
    },
    Start {
        number: u64,
        purpose: Purpose,
        site: SiteId,
    },
    End {
        number: u64,
        ending: Ending,
    },
}

/// All that is known of a message but its ranks and its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub kind: MessageKind,
    pub tag: u32,
    pub bytes: usize,
    pub element: Option<ElementType>,
    pub site: SiteId,
    /// A right program need not receive it.
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageKind {
    Tagged,
    Active,
    Stream,
}

/// The messages of a channel that a receive is for. `None` stands for any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub kind: MessageKind,
    pub sender: Option<usize>,
    pub tag: Option<u32>,
}

/// What becomes of a message that is matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// It stays queued.
    Left,
    /// A matched probe holds it.
    Claimed,
    Taken,
    /// A request had taken it, and was dropped before the program saw that.
    Dropped,
}

/// What a request is for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Send,
    /// It takes a message of at most `most` whole elements of `size` bytes, and leaves any other.
    Receive {
        filter: Filter,
        size: usize,
        most: usize,
    },
    /// Calls match if their `terms` are equal. None completes before all members have started it.
    Collective {
        call: String,
        terms: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The program has seen it succeed.
    Completed,
    /// It has failed or was cancelled.
    Failed,
    /// It goes on without a handle.
    Detached,
}
