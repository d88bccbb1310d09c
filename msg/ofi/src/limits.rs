//! What the provider offers.

use crate::abi::*;

pub(crate) const TRANSMIT_CAPS: u64 =
    FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_READ | FI_WRITE;
pub(crate) const RECEIVE_CAPS: u64 = (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
    | (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
    | (FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE | FI_RMA_EVENT);
pub(crate) const DOMAIN_CAPS: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
pub(crate) const CAPS: u64 = TRANSMIT_CAPS | RECEIVE_CAPS | DOMAIN_CAPS;

/// A read's bytes leave the region after the requests that follow it have been applied.
pub(crate) const ORDERS: u64 = (FI_ORDER_SAS | FI_ORDER_RAW | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);

const LEVELS: u64 = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
pub(crate) const TRANSMIT_FLAGS: u64 = FI_COMPLETION | FI_INJECT | FI_MORE | LEVELS;
pub(crate) const RECEIVE_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV | FI_MORE | LEVELS;

/// The bytes of a message, a read or a write.
pub(crate) const TRANSFER: usize = 1 << 38;
pub(crate) const INJECT: usize = 8 << 10;
/// The bytes of each array of an atomic operation. The target holds a copy of them.
pub(crate) const ATOMIC: usize = 16 << 20;
/// The pieces of a local buffer.
pub(crate) const PIECES: usize = 4;
/// The operations that may wait their turn for one peer, unless the program asks for more.
pub(crate) const BACKLOG: usize = 1024;
/// The messages that may be deferred for one peer.
pub(crate) const DEFERRED: usize = 1 << 16;
/// The endpoints in a process's life.
pub(crate) const ENDPOINTS: usize = 1 << 16;
/// Stated for what only memory limits.
pub(crate) const PLENTY: usize = 1 << 24;
