//! Keeping ghost cells up to date.
//!
//! Ghost cells lie between a rank's own rows, so others cannot write them while the rank has a
//! reference to its part. They write to its *inbox*, in a second window, which it then unpacks.
//! Every cell comes straight from its owner, so corners need no further step.

use std::{collections::BTreeMap, iter};

use bytemuck::Pod;
use farside_runtime::Result;

use super::{
    axis::Axis,
    call::agree,
    geometry::Geometry,
    part::PartMut,
    scratch::buffer,
    selection::{Run, Selection, for_each_choice},
};
use crate::{team::Team, window::Window};

/// What a rank needs to update its ghost cells.
#[derive(Debug)]
pub(super) struct Halo<T> {
    schedule: Schedule,
    pub(super) inbox: Window<T>,
    /// Where this rank's cells go in each rank's inbox.
    offsets: Vec<usize>,
    /// Room for any one message.
    packed: Vec<T>,
}

/// Selections of this rank's storage.
#[derive(Debug, Default)]
struct Schedule {
    neighbours: Vec<Neighbour>,
    /// Periodic cells that this rank owns itself: from where, and to where.
    wraps: Vec<(Selection, Selection)>,
}

#[derive(Debug)]
struct Neighbour {
    rank: usize,
    sent: Selection,
    received: Selection,
}

/// Cells of one slot's storage that have their values from another's, along one axis.
#[derive(Clone, Debug, Default)]
struct Mapping {
    from: Vec<Run>,
    to: Vec<Run>,
}

impl Mapping {
    fn add(&mut self, from: usize, to: usize, len: usize) {
        self.from.push(Run::single(from, len));
        self.to.push(Run::single(to, len));
    }
}

/// The ghost cells of `slot`, by the slots that own them.
fn ghost_mappings(axis: &Axis, slot: usize) -> BTreeMap<usize, Mapping> {
    let mut mappings = BTreeMap::<_, Mapping>::new();
    let (len, width, count) = (axis.len, axis.ghosts, axis.count(slot));
    let mut add = |mut index: usize, mut to: usize, mut left: usize| {
        while left > 0 {
            let (owner, local) = axis.locate(index % len);
            let taken = (axis.count(owner) - local).min(left);
            mappings.entry(owner).or_default().add(width + local, to, taken);
            (index, to, left) = (index + taken, to + taken, left - taken);
        }
    };
    let start = axis.global(slot, 0);
    let [below, above] = [start, len - start - count]
        .map(|room| if axis.periodic { width } else { width.min(room) });
    add(len + start - below, width - below, below);
    add(start + count, width + count, above);
    mappings
}

/// The elements that `slot` owns.
fn own_mapping(axis: &Axis, slot: usize) -> Mapping {
    let owned = vec![Run::single(axis.ghosts, axis.count(slot))];
    Mapping { from: owned.clone(), to: owned }
}

/// All the cells of `slot`, by the slots that own them.
fn mappings(axis: &Axis, slot: usize) -> BTreeMap<usize, Mapping> {
    let mut mappings = ghost_mappings(axis, slot);
    mappings.entry(slot).or_default().add(axis.ghosts, axis.ghosts, axis.count(slot));
    mappings
}

impl Schedule {
    /// Both ends of an axis have the same width, so a rank sends to just those that it hears from.
    fn new(geometry: &Geometry, rank: usize) -> Result<Self> {
        let mut schedule = Self::default();
        let owns_some = !geometry.local_shape(rank).contains(&0);
        let Some(slots) = geometry.slots(rank).filter(|_| owns_some) else { return Ok(schedule) };
        let shape = geometry.storage_shape(rank);
        let axes = || iter::zip(&geometry.axes, slots.iter().copied());

        let sides = axes().map(|(axis, own)| {
            let both_ways = |(other, incoming): (_, Mapping)| {
                let outgoing = mappings(axis, other).remove(&own).unwrap_or_default();
                (other, outgoing.from, incoming.to)
            };
            mappings(axis, own).into_iter().map(both_ways).collect()
        });
        for_each_choice(&sides.collect::<Vec<Vec<_>>>(), |sides| -> Result<()> {
            let other = geometry.rank_at(sides.iter().map(|side| side.0));
            let sent = Selection::new(shape.clone(), sides.iter().map(|side| side.1.clone()));
            let received = Selection::new(shape.clone(), sides.iter().map(|side| side.2.clone()));
            if other != rank {
                schedule.neighbours.push(Neighbour { rank: other, sent, received });
            }
            Ok(())
        })?;

        // Each wrapped cell is counted under the first axis on which it is a ghost.
        for (first, (axis, slot)) in axes().enumerate() {
            let Some(wrapped) = ghost_mappings(axis, slot).remove(&slot) else { continue };
            let before = axes().take(first).map(|(axis, slot)| own_mapping(axis, slot));
            let after =
                axes().skip(first + 1).filter_map(|(axis, it)| mappings(axis, it).remove(&it));
            let (from, to): (Vec<_>, Vec<_>) =
                before.chain([wrapped]).chain(after).map(|it| (it.from, it.to)).unzip();
            schedule
                .wraps
                .push((Selection::new(shape.clone(), from), Selection::new(shape.clone(), to)));
        }
        Ok(schedule)
    }

    fn longest(&self) -> usize {
        let messages = self.neighbours.iter().flat_map(|it| [&it.sent, &it.received]);
        messages.chain(self.wraps.iter().map(|it| &it.0)).map(Selection::len).max().unwrap_or(0)
    }
}

impl<T: Pod + Send + Sync> Halo<T> {
    #[track_caller]
    pub(super) fn new(team: &Team, geometry: &Geometry) -> Result<Self> {
        let prepared = Schedule::new(geometry, team.rank())
            .and_then(|schedule| Ok((buffer(schedule.longest())?, schedule)));
        let (packed, schedule) = agree(team, format_args!("prepare ghost cells"), prepared)?;
        let (mut starts, mut offsets, mut len) = (vec![0; team.size()], vec![0; team.size()], 0);
        for neighbour in &schedule.neighbours {
            starts[neighbour.rank] = len;
            len += neighbour.received.len();
        }
        team.all_to_all(&starts, &mut offsets)?;
        Ok(Self { schedule, inbox: team.window(len)?, offsets, packed })
    }

    #[track_caller]
    pub(super) fn update<const N: usize, R>(
        &mut self,
        part: &mut PartMut<'_, T, N>,
        body: impl FnOnce(&mut PartMut<'_, T, N>) -> R,
    ) -> Result<R> {
        let Self { schedule, inbox, offsets, packed } = self;
        for (from, to) in &schedule.wraps {
            from.pack(&part.storage, packed);
            to.unpack(packed, &mut part.storage);
        }
        let result = inbox.fence(|epoch| {
            for Neighbour { rank, sent, .. } in &schedule.neighbours {
                epoch.put(*rank, offsets[*rank], sent.packed(&part.storage, packed)?)?;
            }
            Ok(body(part))
        })?;
        let (arrived, mut at) = (inbox.local()?, 0);
        for Neighbour { received, .. } in &schedule.neighbours {
            received.unpack(&arrived[at..], &mut part.storage);
            at += received.len();
        }
        Ok(result)
    }
}
