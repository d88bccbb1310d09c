//! The kinds of call that are counted or timed.

use std::fmt;

/// What a rank is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after its call")]
pub enum Activity {
    Put,
    Get,
    StartGet,
    Accumulate,
    GetAccumulate,
    Update,
    Atomic,
    Signal,
    Send,
    Receive,
    Collective(&'static str),
    Fence,
    /// Any other wait, by its name on the timeline.
    Wait(&'static str),
}

impl Activity {
    pub(super) const COUNTED: usize = Self::COLUMNS.len();
    pub(super) const COLUMNS: [&'static str; 6] =
        ["puts", "gets", "accumulates", "atomics", "messages", "collectives"];

    pub(super) fn column(self) -> Option<usize> {
        match self {
            Self::Put => Some(0),
            Self::Get | Self::StartGet => Some(1),
            Self::Accumulate | Self::GetAccumulate => Some(2),
            Self::Update | Self::Atomic | Self::Signal => Some(3),
            Self::Send => Some(4),
            Self::Collective(_) | Self::Fence => Some(5),
            Self::Receive | Self::Wait(_) => None,
        }
    }

    pub(super) fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::StartGet | Self::GetAccumulate)
    }

    /// Whether the call returns only with an answer from another rank, or from its memory.
    pub(super) fn waits(self) -> bool {
        use Activity::{Accumulate, Put, Send, Signal, StartGet, Update};
        !matches!(self, Put | StartGet | Accumulate | Update | Signal | Send)
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::StartGet => "start_get",
            Self::Accumulate => "accumulate",
            Self::GetAccumulate => "get_accumulate",
            Self::Update => "update",
            Self::Atomic => "atomic",
            Self::Signal => "signal",
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Fence => "fence",
            Self::Collective(name) | Self::Wait(name) => name,
        })
    }
}
