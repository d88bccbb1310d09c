//! Decides when a link sends from a socket of its own, which is faster but has another port.
//!
//! A firewall or address translator may pass only the first port. So a connected socket is given up
//! unless its first chunk arrives without repair. Datagrams without data never use it: they keep
//! the link alive, and the first port's way open.

use std::{
    net::SocketAddr,
    sync::{Arc, Weak},
};

use farside_os::udp::Socket;

use crate::transport::driver::Delivery;

/// How often a link sends before it asks for a connected socket. It doubles with each failure.
const FIRST_THRESHOLD: u32 = 200;
/// Enough for the neighbours of a node in a three-dimensional grid, and in a barrier.
const MAX_CONNECTED: usize = 8;

#[derive(Debug, Default)]
pub(super) struct ConnectedSocket {
    /// Each open socket has a clone, which counts them. `None` if there must be none.
    counter: Option<Weak<()>>,
    open: Option<Box<Open>>,
    sends: u32,
    failures: u8,
}

#[derive(Debug)]
struct Open {
    socket: Socket,
    _count: Arc<()>,
    /// The counts from when it was opened, until its first chunk has arrived.
    probation: Option<Delivery>,
}

impl ConnectedSocket {
    pub(super) fn new(counter: Option<&Arc<()>>) -> Self {
        Self { counter: counter.map(Arc::downgrade), ..Self::default() }
    }

    /// The socket for a batch of data.
    #[inline]
    pub(super) fn choose<'a>(
        &'a mut self,
        main: &'a Socket,
        to: SocketAddr,
        delivery: Delivery,
    ) -> &'a Socket {
        match self.open.as_ref().map(|open| open.probation) {
            None => {
                self.count(main, to, delivery);
                return main;
            }
            Some(Some(probation)) => self.judge(probation, delivery),
            Some(None) => {}
        }
        self.open.as_ref().map_or(main, |open| &open.socket)
    }

    /// Only a peer that has been heard from knows where to answer, whichever port it hears from.
    #[inline]
    fn count(&mut self, main: &Socket, to: SocketAddr, delivery: Delivery) {
        self.sends += u32::from(delivery.is_established);
        if self.sends == FIRST_THRESHOLD << self.failures {
            let probation = Some(delivery);
            let counter = self.counter.as_ref().filter(|it| it.strong_count() <= MAX_CONNECTED);
            self.open = counter.and_then(Weak::upgrade).and_then(|_count| {
                Some(Box::new(Open { socket: main.connected(to).ok()?, _count, probation }))
            });
            self.sends = 0;
        }
    }

    #[cold]
    fn judge(&mut self, probation: Delivery, delivery: Delivery) {
        if delivery.retransmitted > probation.retransmitted {
            (self.open, self.failures) = (None, (self.failures + 1).min(20));
        } else if let Some(open) = &mut self.open
            && delivery.delivered > probation.sent
        {
            open.probation = None;
        }
    }
}
