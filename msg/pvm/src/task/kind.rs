//! How a PVM message is described by an endpoint's envelope, with no header among its data.

use farside_msg::{self as msg, Contact, Envelope, Outgoing, Payload};

use crate::{Context, Encoding, Header, Tag, Tid};

/// The envelope's `kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Kind(pub(super) u8);

impl Kind {
    pub(super) const XDR: Self = Self(0);
    pub(super) const RAW: Self = Self(1);
    /// Raw data of a group's collective call, which the program's receives do not see.
    pub(super) const COLLECTIVE: Self = Self(4 | Self::RAW.0);
    /// An empty message that only wakes a receive.
    pub(super) const WAKE: Self = Self(8);
    /// Added if the data ends with a wait id.
    const WAIT_ID: u8 = 2;

    #[inline(always)]
    pub(super) fn of(encoding: Encoding) -> Self {
        if encoding == Encoding::Raw { Self::RAW } else { Self::XDR }
    }

    #[inline(always)]
    pub(super) fn encoding(self) -> Encoding {
        if self.0 & Self::RAW.0 != 0 { Encoding::Raw } else { Encoding::Xdr }
    }

    pub(super) fn with_wait_id(self) -> Self {
        Self(self.0 | Self::WAIT_ID)
    }

    #[inline(always)]
    pub(super) fn has_wait_id(self) -> bool {
        self.0 & Self::WAIT_ID != 0
    }

    /// The endpoint's context for messages of this kind.
    #[inline(always)]
    pub(super) fn queue(self) -> msg::Context {
        if self == Self::COLLECTIVE { msg::Context::COLLECTIVE } else { msg::Context::DEFAULT }
    }

    #[inline(always)]
    pub(super) fn is_for_the_program(self) -> bool {
        self.0 <= Self::RAW.0 | Self::WAIT_ID
    }
}

/// A message as the endpoint sends it.
#[inline(always)]
pub(super) fn outgoing(to: Contact, tag: u64, kind: Kind, payload: Payload<'_>) -> Outgoing<'_> {
    Outgoing { context: kind.queue(), kind: kind.0, ..Outgoing::new(to, tag, payload) }
}

#[inline(always)]
pub(super) fn envelope_tag(context: Context, tag: Tag) -> u64 {
    u64::from(context.raw() as u32) << 32 | u64::from(tag)
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn header_of(envelope: &Envelope, destination: Tid) -> Header {
    Header {
        source: Tid::from_raw(envelope.label as i32),
        destination,
        tag: envelope.tag as Tag,
        context: Context::from_raw((envelope.tag >> 32) as i32),
        wait_id: 0,
    }
}
