//! Sends a link's batches through the socket, and keeps up with what the kernel knows of its route.
//!
//! The kernel refuses a datagram that is too large for the route. That counts as a loss, and the
//! stream is told the new limit. Only below the stream's least size is IP left to fragment.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use farside_os::udp::Socket;

use crate::transport::driver::LEAST_DATAGRAM;

/// How often a link that carries bulk data looks at its route again.
const RECHECK_PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct PathState {
    next_check: Option<Instant>,
    /// The kernel has refused a batch of datagrams that it took singly. Each check tries again.
    lacks_offload: bool,
}

impl PathState {
    /// Sends datagrams of `stride` bytes. Returns the route's largest datagram, if it looked.
    #[inline]
    pub(super) fn send(
        &mut self,
        now: Instant,
        socket: &Socket,
        to: SocketAddr,
        batch: &[u8],
        stride: usize,
    ) -> Option<usize> {
        let is_bulk = batch.len() > stride;
        let is_due = is_bulk && self.next_check.is_none_or(|at| now >= at);
        let mut fits = true;
        let tries_offload = is_due || is_bulk && !self.lacks_offload;
        if tries_offload && socket.send_batch(to, batch, stride) {
            self.lacks_offload = false;
        } else {
            for datagram in batch.chunks(stride) {
                fits &= send_one(socket, to, datagram);
            }
            self.lacks_offload |= tries_offload && fits;
        }
        if fits && !is_due {
            return None;
        }
        self.next_check = Some(now + RECHECK_PERIOD);
        socket.largest_datagram(to).ok()
    }
}

/// Returns false if the datagram was dropped for its size.
#[inline]
fn send_one(socket: &Socket, to: SocketAddr, datagram: &[u8]) -> bool {
    if socket.send(to, datagram) {
        return true;
    }
    let is_least = datagram.len() <= LEAST_DATAGRAM;
    if is_least {
        socket.send_in_fragments(to, datagram);
    }
    is_least
}
