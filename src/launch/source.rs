//! What the event loop of a launcher or an agent waits for.

/// The one poller of that loop.
pub(super) type Poller = farside_os::poll::Poller<Source>;

/// Something that is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// That rank's control channel.
    Channel(usize),
    /// A program has come to join.
    Listener,
    /// The nth rank that was started here has ended.
    Process(usize),
    /// The connection to the nth host, or its remote shell. In an agent, that to the launcher.
    Host(usize),
    /// A pipe that leads over that connection.
    Pipe(usize, PipeId),
    /// The nth forwarder of output has finished.
    Forwarder(usize),
    Signals,
}

/// A pipe between hosts. It is the same at both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) enum PipeId {
    /// That of the one rank which has any.
    Input,
    Output {
        rank: usize,
        stream: usize,
    },
}
