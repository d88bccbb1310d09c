//! The deprecated collectives on some of the PEs.
//!
//! Only the members call, so no team can be made for them. They exchange messages, which arrive in
//! order between each pair. So the work arrays are never touched.

use std::ffi::c_int;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::{
    call::{Fault, Result, argument},
    library::Library,
    private,
    ranges::RANGES,
};

pub(crate) struct ActiveSet {
    library: &'static Library,
    start: usize,
    stride: usize,
    pub(crate) size: usize,
    pub(crate) rank: usize,
    tag: u32,
}

impl ActiveSet {
    pub(crate) fn new(
        library: &'static Library,
        [start, log_stride, size]: [c_int; 3],
        sync: *const u8,
    ) -> Result<Self> {
        let refusal = |problem| {
            let set = format!("PE_start {start}, logPE_stride {log_stride} and PE_size {size}");
            argument(format!("the active set of {set} {problem}"))
        };
        let (Ok(start), 0..32, Ok(size @ 1..)) =
            (usize::try_from(start), log_stride, usize::try_from(size))
        else {
            return Err(refusal("is invalid"));
        };
        let stride = 1 << log_stride;
        if start + (size - 1) * stride >= library.size {
            return Err(refusal("reaches past the last PE"));
        }
        let offset =
            library.me.checked_sub(start).filter(|it| it % stride == 0 && it / stride < size);
        let rank = offset.ok_or_else(|| refusal("does not include this PE"))? / stride;
        // Threads may be in calls at once if those have different work arrays.
        let array = RANGES.find(sync.addr(), 1).filter(|_| library.is_threaded);
        let tag = array.map_or(0, |at| (at.offset() / 8 % i32::MAX as usize) as u32);
        Ok(Self { library, start, stride, size, rank, tag })
    }

    /// The member `distance` after this one, in a ring.
    fn after(&self, distance: usize) -> usize {
        (self.rank + distance) % self.size
    }

    fn send(&self, to: usize, data: &[u8]) -> Result<()> {
        Ok(self.library.messages.send(self.start + to * self.stride, self.tag, data)?)
    }

    fn receive(&self, from: usize, out: &mut [u8]) -> Result<()> {
        let pe = self.start + from * self.stride;
        let status = self.library.messages.receive_into(pe, self.tag, out)?;
        if status.bytes == out.len() { Ok(()) } else { Err(Box::new(Fault::Mismatch(pe))) }
    }

    /// The powers of two below the size.
    fn distances(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|round| 1 << round)
    }

    /// A dissemination barrier.
    pub(crate) fn barrier(&self) -> Result<()> {
        self.distances().try_for_each(|distance| {
            self.send(self.after(distance), &[])?;
            self.receive(self.after(self.size - distance), &mut [])
        })
    }

    /// Down a binomial tree.
    pub(crate) fn broadcast(&self, root: usize, data: &mut [u8]) -> Result<()> {
        let place = self.after(self.size - root);
        self.distances().rev().try_for_each(|distance| match place % (2 * distance) {
            0 if place + distance < self.size => self.send(self.after(distance), data),
            rest if rest == distance => self.receive(self.after(self.size - distance), data),
            _ => Ok(()),
        })
    }

    /// Up a binomial tree and down again, so that all members get the same bits.
    pub(crate) fn allreduce<T: Pod>(
        &self,
        values: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let mut theirs = private::zeroed::<T>(values.len())?;
        for distance in self.distances() {
            if self.rank % (2 * distance) == distance {
                self.send(self.rank - distance, cast_slice(values))?;
            } else if self.rank.is_multiple_of(2 * distance) && self.rank + distance < self.size {
                self.receive(self.rank + distance, cast_slice_mut(&mut theirs))?;
                values.iter_mut().zip(&theirs).for_each(|(ours, &it)| *ours = combine(*ours, it));
            }
        }
        self.broadcast(0, cast_slice_mut(values))
    }

    /// Sends each member what `outgoing` gives for it, and fills `incoming` with their blocks, which
    /// have `lengths`.
    pub(crate) fn exchange<'a>(
        &self,
        outgoing: impl Fn(usize) -> &'a [u8],
        mut incoming: &mut [u8],
        lengths: &[usize],
    ) -> Result<()> {
        let cut = |&len: &usize| incoming.split_off_mut(..len).expect("the lengths add up");
        let mut blocks = Vec::from_iter(lengths.iter().map(cut));
        blocks[self.rank].copy_from_slice(outgoing(self.rank));
        (1..self.size).try_for_each(|distance| {
            let (to, from) = (self.after(distance), self.after(self.size - distance));
            self.send(to, outgoing(to))?;
            self.receive(from, blocks[from])
        })
    }
}
