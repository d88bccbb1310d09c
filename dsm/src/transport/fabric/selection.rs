//! The order in which a node tries libfabric's offers.

use std::{cmp::Reverse, net::IpAddr};

use farside_os::local::LocalSocket;
use ring::hmac;

use super::{
    hardware::Network,
    offer::{Offer, Terms},
};

/// More nodes than this on one host share the best adapter.
const MOST_LOCAL_RANKS: usize = 4096;

/// Sorts the offers, best first, and deals equally good adapters out to the job's nodes on this
/// host. `key` is the job's. The node must keep the socket for as long as it uses the adapter.
pub(super) fn order(
    offers: &mut [Offer],
    interface: IpAddr,
    key: &hmac::Key,
) -> Option<LocalSocket> {
    offers.sort_by_key(|offer| drawbacks(&offer.terms, interface));
    let best =
        offers.first().map(|it| &it.terms).filter(|it| it.medium.network != Network::Software)?;
    // An adapter has an offer for each of its addresses.
    let mut equals: Vec<usize> = Vec::new();
    for (nth, Offer { terms, .. }) in offers.iter().enumerate() {
        let is_new = equals.iter().all(|&other| offers[other].terms.domain != terms.domain);
        if is_new && is_equivalent(terms, best) {
            equals.push(nth);
        }
    }
    let (local_rank, socket) = (equals.len() > 1).then(|| claim_local_rank(key))??;
    offers[..=equals[local_rank % equals.len()]].rotate_right(1);
    Some(socket)
}

/// The most important comes first. Among equals, libfabric's own order decides.
fn drawbacks(terms: &Terms, interface: IpAddr) -> impl Ord + use<> {
    (
        terms.medium.network,
        terms.ip != Some(interface),
        terms.ip.is_some_and(|ip| ip.is_loopback()) != interface.is_loopback(),
        is_link_local(terms),
        Reverse(terms.medium.rate),
    )
}

fn is_link_local(terms: &Terms) -> bool {
    matches!(terms.ip, Some(IpAddr::V6(ip)) if ip.is_unicast_link_local())
}

/// Whether two offers are equally fast and reach the same peers, as far as libfabric tells.
fn is_equivalent(one: &Terms, other: &Terms) -> bool {
    let kind = |it: &Terms| (it.medium, it.protocol, it.address_format, is_link_local(it));
    (&one.provider, &one.fabric, kind(one)) == (&other.provider, &other.fabric, kind(other))
}

/// The lowest number that no other node of the job has on this host. Each holds its own by
/// binding a local socket, which works under any launcher and ends with the process.
fn claim_local_rank(key: &hmac::Key) -> Option<(usize, LocalSocket)> {
    (0..MOST_LOCAL_RANKS).find_map(|rank| {
        let tag = hmac::sign(key, format!("local rank {rank}").as_bytes());
        Some((rank, LocalSocket::bind(&[b"farside/", tag.as_ref()].concat()).ok()?))
    })
}
