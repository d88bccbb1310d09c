//! What can go wrong.

use std::io;

use crate::Contact;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A send that fails delivers nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The other endpoint's node is gone. For a receive: and it left no message that matches.
    #[error("{contact} is gone")]
    #[non_exhaustive]
    PeerLost {
        /// The one that is gone.
        contact: Contact,
    },
    /// The receiver holds as many bytes of unreceived messages as it may, or as fit its memory.
    #[error(
        "{contact} has no room for {len} more bytes of unreceived messages; let it receive some, \
         or send less at a time"
    )]
    #[non_exhaustive]
    Full {
        /// The receiver.
        contact: Contact,
        /// The length of the message that was refused.
        len: usize,
    },
    /// The node has no endpoint, or none that can take another sender.
    #[error(
        "{contact} takes no messages: its endpoint is closed, or it is out of memory or of file \
         descriptors"
    )]
    #[non_exhaustive]
    NoEndpoint {
        /// The receiver.
        contact: Contact,
    },
    /// A [`Destination`](crate::Destination) could not grow, or a message that is in the way could
    /// not be set aside. The message stays queued.
    #[error("no memory for a message of {len} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The length of the message.
        len: usize,
    },
    /// A table of this endpoint is full.
    #[error("an endpoint can have at most {limit} {what}")]
    #[non_exhaustive]
    TooMany {
        /// What the table lists.
        what: &'static str,
        /// How many it holds.
        limit: usize,
    },
    /// The endpoint has no contact of that number. One made by another is not always noticed.
    #[error("{contact} is not of this endpoint; get contacts from the endpoint that uses them")]
    #[non_exhaustive]
    UnknownContact {
        /// The contact.
        contact: Contact,
    },
    /// The deadline of a send passed.
    #[error("the deadline passed")]
    TimedOut,
    /// The other endpoint does not keep to this version's protocol.
    #[error("{contact} speaks another protocol; build all programs with one farside")]
    #[non_exhaustive]
    Corrupt {
        /// The other endpoint.
        contact: Contact,
    },
    /// The endpoint's thread could not be started.
    #[error("could not start the endpoint's thread: {0}")]
    Thread(#[source] io::Error),
    /// A transport or the operating system refused.
    #[error(transparent)]
    Dsm(#[from] farside_dsm::Error),
}

impl Error {
    /// Names the contact in the failure of an operation on its memory.
    #[cold]
    pub(crate) fn at(self, contact: Contact) -> Self {
        match self {
            Self::Dsm(farside_dsm::Error::PeerLost { .. }) => Self::PeerLost { contact },
            Self::Dsm(farside_dsm::Error::Withdrawn { .. }) => Self::NoEndpoint { contact },
            Self::Dsm(farside_dsm::Error::TimedOut) => Self::TimedOut,
            other => other,
        }
    }
}
