//! The datagrams that nodes on one host exchange.

use std::num::NonZeroU64;

use bytemuck::{Pod, Zeroable};
use farside_os::memory::SharedMemory;
use ring::hmac;

use crate::{Key, NodeId};

/// What another process on this host needs to map a segment.
#[derive(Debug)]
pub(crate) struct SharedFile {
    pub(crate) file: SharedMemory,
    /// Where the segment's header starts.
    pub(crate) offset: u64,
}

/// How another process on this host reaches a segment.
pub(crate) enum Source<F> {
    /// It has no file.
    Requests,
    File {
        file: F,
        len: u64,
    },
    /// It is listed in the pool that has this file.
    Pool(F),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct RequestKind(u64);

impl RequestKind {
    pub(super) const LIFELINE: Self = Self(1);
    pub(super) const SEGMENT: Self = Self(2);
    /// Has no answer: it only wakes the service thread.
    pub(super) const NUDGE: Self = Self(3);
    pub(super) const CHANNEL: Self = Self(4);
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Request {
    pub(super) kind: RequestKind,
    pub(super) name: u64,
    /// Shows that the sender has the key, and is good for this one node only.
    pub(super) proof: [u8; 32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct AnswerKind(u64);

impl AnswerKind {
    pub(super) const GRANTED: Self = Self(1);
    pub(super) const NO_SUCH_SEGMENT: Self = Self(2);
    pub(super) const REFUSED: Self = Self(3);
    /// The segment has no file, or the node can make no channel.
    pub(super) const NO_DESCRIPTOR: Self = Self(4);
    /// The descriptor is that of the node's pool.
    pub(super) const POOLED: Self = Self(5);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Answer {
    pub(super) status: AnswerKind,
    pub(super) len: u64,
    /// Where in the file the segment is.
    pub(super) offset: u64,
}

/// Signs and checks the right to ask one node's descriptor server.
#[derive(Debug)]
pub(super) struct Credential {
    key: hmac::Key,
    subject: Vec<u8>,
}

impl Credential {
    pub(super) fn new(node: NodeId, key: &Key) -> Self {
        let subject = [&b"farside door"[..], &node.0].concat();
        Self { key: key.for_signing(), subject }
    }

    pub(super) fn request(&self, kind: RequestKind, name: u64) -> Request {
        let proof = hmac::sign(&self.key, &self.subject);
        Request { kind, name, proof: std::array::from_fn(|at| proof.as_ref()[at]) }
    }

    pub(super) fn admits(&self, request: &Request) -> bool {
        hmac::verify(&self.key, &self.subject, &request.proof).is_ok()
    }
}

pub(super) fn server_name(tag: NonZeroU64) -> Vec<u8> {
    format!("farside/{tag:x}").into_bytes()
}
