//! Gives every rank all ranks' addresses, without each asking a launcher for each.
//!
//! Rank 0 reads them from the store and exports the list. The others copy it down a tree by gets,
//! a level in each round, so each needs only its parent's address from the store.

use std::collections::HashSet;

use farside_dsm::{Address, Node, Segment};

use super::exchange::{Decision, KeyValueExchange, garbled};
use crate::{
    Name, Result,
    control::{MAX_CARD, codec},
};

const FAN_OUT: usize = 32;

/// Collective.
pub(super) fn exchange(exchange: &mut KeyValueExchange<'_>, node: &Node) -> Result<Vec<Address>> {
    let (rank, size, is_replicated) = (exchange.rank, exchange.size, exchange.is_replicated());
    let (mut list, mut _offered) = (Vec::new(), None);
    exchange.round(&node.address().to_bytes(), |addresses| {
        list = codec::to_bytes(&addresses);
        _offered = (!is_replicated).then(|| offer(node, &list)).transpose()?;
        Ok(Decision::NONE)
    })?;
    if !is_replicated {
        let parent = Address::from_bytes(&exchange.report::<Vec<u8>>(parent(rank))?)?;
        for level in 1..=level(size - 1) {
            if level == self::level(rank) {
                let source = node.import(&parent.segment(Name::DIRECTORY.0))?;
                list.resize(source.len().min(8 + size * (8 + MAX_CARD)), 0);
                source.get(0, &mut list)?;
                _offered = (FAN_OUT * rank + 1 < size).then(|| offer(node, &list)).transpose()?;
            }
            exchange.agree()?;
        }
    }
    let list: Vec<&[u8]> = codec::split_off(&mut &list[..]).ok_or_else(garbled)?;
    let addresses: Vec<_> = list.into_iter().map(Address::from_bytes).collect::<Result<_, _>>()?;
    // A program's allgather may be wrong, and windows rely on each rank having a node of its own.
    let nodes: HashSet<_> = addresses.iter().map(Address::node).collect();
    let is_sound =
        [nodes.len(), addresses.len()] == [size; 2] && addresses[rank] == *node.address();
    is_sound.then_some(addresses).ok_or_else(garbled)
}

fn offer(node: &Node, list: &[u8]) -> Result<Segment> {
    let segment = node.export_as(Name::DIRECTORY.0, list.len())?;
    segment.put(0, list)?;
    segment.flush()?;
    Ok(segment)
}

fn parent(rank: usize) -> usize {
    rank.saturating_sub(1) / FAN_OUT
}

fn level(rank: usize) -> usize {
    if rank == 0 { 0 } else { 1 + level(parent(rank)) }
}
