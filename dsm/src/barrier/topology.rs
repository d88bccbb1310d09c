//! The shape of a barrier's tree.
//!
//! Members are seated host by host. A host's first member leads it: the others hang below it, and
//! only leaders talk across hosts. Every subtree is a run of seats with its head first, so payload
//! that is folded on the way up is folded in the order of the seats.

use std::{collections::HashMap, hash::Hash, ops::Range};

use crate::{Address, protocol::tree::Position};

const ROOTS: usize = Topology::MOST_ROOTS;
const FAN_OUT: usize = 8;

/// Which members of a group share a host, and the tree that a [`Barrier`](crate::Barrier) makes of
/// that.
///
/// On one host, a round takes one hop for up to four members, three for up to 36, and two more for
/// each further factor of eight. On several, those figures count hosts and network hops, and each
/// host gathers its own members first. A member has at most 19 neighbours.
///
/// ```
/// # use farside_dsm::{Barrier, Config, Key, Node, Topology};
/// # let node = Node::new(Config::new(Key::random()?))?;
/// let topology = Topology::new(["north", "south", "north"]);
/// assert_eq!(Vec::from_iter(topology.hosts()), [&[0, 2][..], &[1]]);
/// assert_eq!(Vec::from_iter(topology.neighbours(2)), [0]);
///
/// let (alone, own) = (Topology::of([node.address()]), node.export(Barrier::footprint(1))?);
/// let mut barrier = Barrier::on(&alone, 0, &own, 0, |_| node.import(&own.handle()))?;
/// assert_eq!(barrier.wait(), Ok(()));
/// # Ok::<(), farside_dsm::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// The members, host by host. Hosts, and the members of each, are in rising order.
    seats: Box<[usize]>,
    /// Each host's first seat, and then the number of seats.
    starts: Box<[usize]>,
    is_in_order: bool,
}

/// A place's neighbours in a tree of consecutive places.
struct Family {
    children: Vec<usize>,
    /// The parent, or the other roots.
    elders: Vec<usize>,
    is_root: bool,
}

impl Topology {
    /// The most members that exchange messages with each other at the top of the tree.
    pub const MOST_ROOTS: usize = 4;

    /// Takes a label for each member in turn. Members with equal labels share a host.
    pub fn new(hosts: impl IntoIterator<Item = impl Hash + Eq>) -> Self {
        let mut leaders = HashMap::new();
        let lead = |(member, host)| (*leaders.entry(host).or_insert(member), member);
        let mut led: Vec<(usize, usize)> = hosts.into_iter().enumerate().map(lead).collect();
        let is_in_order = led.is_sorted();
        led.sort_unstable();
        let starts = (0..led.len()).filter(|&seat| led[seat].0 == led[seat].1);
        Self {
            starts: starts.chain([led.len()]).collect(),
            seats: led.iter().map(|&(_, member)| member).collect(),
            is_in_order,
        }
    }

    /// The topology of the nodes at these addresses.
    pub fn of<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> Self {
        Self::new(addresses.into_iter().map(|address| address.host))
    }

    /// The members of each host in rising order. Hosts come in the order of their first members.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = &[usize]> {
        self.starts.windows(2).map(|host| &self.seats[host[0]..host[1]])
    }

    /// Whether every host's members are consecutive. A member then hears its children in rising
    /// order, each of which speaks for a run of members that it begins.
    #[inline]
    pub fn is_in_order(&self) -> bool {
        self.is_in_order
    }

    /// Whether every member is a root, and so a neighbour of all the others.
    #[inline]
    pub fn is_flat(&self) -> bool {
        self.members() <= ROOTS && [1, self.members()].contains(&self.hosts().len())
    }

    /// The members that `member` exchanges messages with: children first. A stranger has none.
    pub fn neighbours(&self, member: usize) -> impl Iterator<Item = usize> + use<> {
        self.family(member).into_iter().flat_map(|it| it.children.into_iter().chain(it.elders))
    }

    /// How many of the [neighbours](Topology::neighbours) of `member` are its children, and whether
    /// the rest are the other roots rather than its parent.
    pub fn children_of(&self, member: usize) -> (usize, bool) {
        self.family(member).map_or((0, true), |it| (it.children.len(), it.is_root))
    }

    pub(super) fn members(&self) -> usize {
        self.seats.len()
    }

    /// The most neighbours that one of so many members has, however they are placed.
    pub fn most_neighbours(members: usize) -> usize {
        members.saturating_sub(1).min(ROOTS - 1 + 2 * FAN_OUT)
    }

    pub(crate) fn position(&self, member: usize) -> Position {
        let (children, is_root) = self.children_of(member);
        Position { member, children, is_root }
    }

    fn family(&self, member: usize) -> Option<Family> {
        let seat = self.seats.iter().position(|&seated| seated == member)?;
        let hosts = self.hosts().len();
        if hosts == 1 {
            return Some(Family::of(seat, 0..self.members(), ROOTS));
        }
        let host = self.starts.partition_point(|&start| start <= seat) - 1;
        let local = Family::of(seat, self.starts[host]..self.starts[host + 1], 1);
        let mut family = local.map(|seat| self.seats[seat]);
        if family.is_root {
            let wide = Family::of(host, 0..hosts, ROOTS).map(|host| self.seats[self.starts[host]]);
            family = Family { children: [family.children, wide.children].concat(), ..wide };
        }
        Some(family)
    }
}

impl Family {
    fn of(place: usize, places: Range<usize>, roots: usize) -> Self {
        let mut runs = divide(places, roots);
        let mut elders: Vec<_> = runs.iter().map(|run| run.start).collect();
        let is_root = elders.contains(&place);
        elders.retain(|&root| root != place);
        while let Some(run) = runs.iter().find(|run| run.contains(&place)).cloned() {
            if run.start != place {
                elders = vec![run.start];
            }
            runs = divide(run.start + 1..run.end, FAN_OUT);
        }
        Self { children: runs.iter().map(|run| run.start).collect(), elders, is_root }
    }

    fn map(mut self, rename: impl Fn(usize) -> usize) -> Self {
        self.children.iter_mut().chain(&mut self.elders).for_each(|it| *it = rename(*it));
        self
    }
}

/// At most `most` runs of nearly equal length, none of them empty.
fn divide(places: Range<usize>, most: usize) -> Vec<Range<usize>> {
    let runs = most.min(places.len());
    let cut = |run: usize| places.start + (run * places.len()).div_ceil(runs);
    (0..runs).map(|run| cut(run)..cut(run + 1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists the subtree of `member`, head first, and returns its depth.
    fn walk(topology: &Topology, member: usize, order: &mut Vec<usize>) -> u32 {
        order.push(member);
        let children = topology.family(member).unwrap().children;
        let depths = children.into_iter().map(|child| {
            assert_eq!(topology.family(child).unwrap().elders, [member]);
            1 + walk(topology, child, order)
        });
        depths.max().unwrap_or(0)
    }

    #[test]
    fn any_placement_gives_a_shallow_tree_in_which_only_leaders_cross_hosts() {
        let placements: [fn(usize) -> usize; 6] =
            [|_| 0, |it| it, |it| it % 2, |it| it % 37, |it| it / 10, |it| it * it % 11];
        for members in (1..=41).chain([256, 293, 1000]) {
            for host in placements {
                let topology = Topology::new((0..members).map(host));
                let roots: Vec<_> =
                    (0..members).filter(|&it| topology.position(it).is_root).collect();
                assert_eq!(topology.is_flat(), roots.len() == members);
                let mut order = Vec::new();
                for &root in &roots {
                    let others = roots.iter().copied().filter(|&other| other != root);
                    assert!(others.eq(topology.family(root).unwrap().elders));
                    assert!(walk(&topology, root, &mut order) <= members.ilog(FAN_OUT) + 2);
                }
                assert_eq!(order, *topology.seats);
                assert_eq!(topology.is_in_order(), order.is_sorted());
                let leads = |member| (0..member).all(|lower| host(lower) != host(member));
                for member in 0..members {
                    assert!(
                        topology.neighbours(member).count() <= Topology::most_neighbours(members)
                    );
                    let mut far =
                        topology.neighbours(member).filter(|&it| host(it) != host(member));
                    assert!(far.all(|other| leads(member) && leads(other)));
                }
            }
        }
    }
}
