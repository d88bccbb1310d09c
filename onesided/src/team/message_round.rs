//! A round on the barrier's tree that is made of messages. It carries more than the barrier does,
//! and any number can be in progress. Payload takes the same hops, so reductions get the same bits.

use bytemuck::{Pod, Zeroable};
use farside_dsm::{Broken, Hop, Payload, RoundHeader};
use farside_msg::{self as msg, Completion, Request, Target};
use farside_runtime::Result;

use super::transfer::{Purpose, Transfer};

/// What leads each message. All but the flags must be the same on all ranks.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct MessageHeader {
    /// The barrier's rounds before the call, wrapped around.
    rounds: u32,
    tag: u16,
    is_blocking: u8,
    flags: u8,
}

impl Transfer {
    /// Like [`Barrier::exchange`](farside_dsm::Barrier::exchange).
    pub(super) async fn round(
        &self,
        RoundHeader { tag, flags }: RoundHeader,
        is_blocking: bool,
        payload: &mut dyn Payload,
    ) -> Result<[bool; 2]> {
        let header = &mut MessageHeader {
            rounds: self.sequence.rounds as u32,
            tag,
            is_blocking: is_blocking.into(),
            flags: u8::from(flags[0]) | u8::from(flags[1]) << 1,
        };
        let context = &self.team.context;
        let (children, elders) = context.neighbours.split_at(context.children);
        let (out, back) =
            if context.is_root { (Hop::Across, Hop::Across) } else { (Hop::Up, Hop::Down) };
        // SAFETY: the target borrows nothing.
        let post = |&rank| unsafe { self.start_receive(rank, Purpose::Round, Target::claim()) };
        let mut receives =
            context.neighbours.iter().map(post).collect::<Result<Vec<_>>>()?.into_iter();
        for (&child, receive) in children.iter().zip(&mut receives) {
            self.hear(child, Hop::Up, receive, header, payload).await?;
        }
        for &elder in elders {
            self.tell(elder, header, payload.load(out, elder)).await?;
        }
        for (&elder, receive) in elders.iter().zip(receives) {
            self.hear(elder, back, receive, header, payload).await?;
        }
        for &child in children {
            self.tell(child, header, payload.load(Hop::Down, child)).await?;
        }
        Ok([header.flags & 1 != 0, header.flags & 2 != 0])
    }

    async fn tell(&self, rank: usize, header: &MessageHeader, bytes: &[u8]) -> Result<()> {
        let parts = [bytemuck::bytes_of(header), bytes];
        // SAFETY: the request ends here, or is dropped before `parts`.
        let sent =
            match unsafe { self.start_send(rank, Purpose::Round, msg::Payload::parts(&parts)) } {
                Ok(request) => request.await,
                Err(error) => Err(error),
            };
        match sent {
            // A loss shows up in a wait for that neighbour.
            Ok(_) | Err(msg::Error::PeerLost { .. }) => Ok(()),
            Err(error) => Err(self.failure_at(rank, error)),
        }
    }

    async fn hear(
        &self,
        rank: usize,
        hop: Hop,
        receive: Request<'_>,
        header: &mut MessageHeader,
        payload: &mut dyn Payload,
    ) -> Result<()> {
        if let Completion::Claimed(message) = self.complete(rank, receive).await?
            && let Some((theirs, bytes)) = message.data.split_at_checked(size_of::<MessageHeader>())
        {
            let theirs: MessageHeader = bytemuck::pod_read_unaligned(theirs);
            header.flags |= theirs.flags;
            if *header == (MessageHeader { flags: header.flags, ..theirs })
                && payload.unload(hop, rank, bytes)
            {
                return Ok(());
            }
        }
        Err(self.fail(Broken::Mismatched(rank)))
    }
}
