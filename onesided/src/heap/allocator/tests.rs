//! The allocator against a model, which is a list of segments and a list of blocks.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

/// Segments out of a limited memory.
struct Memory {
    limit: usize,
    /// Lengths by start.
    segments: BTreeMap<usize, usize>,
    last_serial: usize,
}

impl Backing for Memory {
    fn attach(&mut self, serial: usize, len: usize) -> Result<()> {
        assert!(serial > self.last_serial && len < start_of(1));
        let available = self.limit - self.segments.values().sum::<usize>();
        if len > available {
            return Err(Error::Refused { rank: 0, reason: "is out of memory".into() });
        }
        self.segments.insert(start_of(serial), len);
        self.last_serial = serial;
        Ok(())
    }

    fn detach(&mut self, serial: usize) {
        self.segments.remove(&start_of(serial)).unwrap();
    }
}

struct Model {
    allocator: Allocator,
    memory: Memory,
    /// Sizes by offset.
    blocks: BTreeMap<usize, usize>,
}

impl Model {
    fn new(limit: usize) -> Self {
        let memory = Memory { limit, segments: BTreeMap::new(), last_serial: 0 };
        Self { allocator: Allocator::new(1..128), memory, blocks: BTreeMap::new() }
    }

    fn allocate(&mut self, size: usize, alignment: usize) -> Result<usize> {
        let offset = self.allocator.allocate(Shape::new(size, alignment)?, &mut self.memory)?;
        let usable = self.allocator.size_of(offset).unwrap();
        assert!(offset.is_multiple_of(alignment));
        assert!(size.max(1) <= usable && usable <= size + alignment.max(GRAIN));
        let before = self.blocks.range(..offset + usable).next_back();
        assert!(before.is_none_or(|(start, size)| start + size <= offset), "blocks overlap");
        self.blocks.insert(offset, usable);
        self.check_backed(offset);
        Ok(offset)
    }

    fn check_backed(&self, offset: usize) {
        let (start, len) = self.memory.segments.range(..=offset).next_back().unwrap();
        assert!(offset + self.blocks[&offset] <= start + len, "a block is in no segment");
    }

    /// Any offset will do.
    fn free(&mut self, offset: usize) {
        assert_eq!(self.allocator.size_of(offset), self.blocks.get(&offset).copied());
        if self.blocks.contains_key(&offset) {
            self.check_backed(offset);
        }
        assert_eq!(self.allocator.free(offset), self.blocks.remove(&offset));
    }

    /// Checks too that everything then coalesces.
    fn free_all(&mut self) {
        self.blocks.clone().into_keys().for_each(|offset| self.free(offset));
        let Allocator { slabs, free, .. } = &mut self.allocator;
        slabs.remove_empty(|slab| free.give(slab, SLAB));
        for (&start, &len) in &self.memory.segments {
            assert!(free.take_exactly(start, len), "a segment is still in pieces");
            free.give(start, len);
        }
    }
}

/// Returns the offsets that it got.
fn random_run(seed: u64, limit: usize) -> Vec<usize> {
    let (mut random, mut model) = (Rng::with_seed(seed), Model::new(limit));
    let (mut live, mut all, mut used, mut peak) = (Vec::new(), Vec::new(), 0, 0);
    let size_bits = [5, 11, 15, 20][seed as usize % 4];
    for step in 0..6000 {
        // It grows and shrinks by turns.
        if live.is_empty() || random.u8(..10) < [7, 3][step / 1500 % 2] {
            let size = random.usize(..1 << size_bits) >> random.u32(..4);
            let alignment = if random.u8(..8) == 0 { 1 << random.u32(..13) } else { 8 };
            match model.allocate(size, alignment) {
                Ok(offset) => {
                    live.push(offset);
                    all.push(offset);
                    used += model.blocks[&offset];
                }
                Err(error) => assert!(limit < usize::MAX, "{error}"),
            }
        } else {
            let offset = live.swap_remove(random.usize(..live.len()));
            used -= model.blocks[&offset];
            model.free(offset);
        }
        peak = peak.max(used);
        let stray = all.get(random.usize(..=all.len())).map_or(0, |it| it + 8 * random.usize(..3));
        if !model.blocks.contains_key(&stray) {
            model.free(stray);
        }
    }
    let reserved = model.allocator.reserved();
    assert_eq!(reserved, model.memory.segments.values().sum());
    assert!(reserved <= 2 * peak + (3 << 19), "seed {seed}: {reserved} bytes for {peak}");
    model.free_all();
    all
}

#[test]
fn random_calls_agree_with_the_model() {
    (0..12).for_each(|seed| _ = random_run(seed, usize::MAX));
}

#[test]
fn they_do_so_when_memory_runs_out() {
    (12..20).for_each(|seed| _ = random_run(seed, 700 << 10));
}

#[test]
fn the_same_calls_give_the_same_offsets() {
    assert_eq!(random_run(2, usize::MAX), random_run(2, usize::MAX));
}

#[test]
fn a_block_that_is_made_again_and_again_larger_leaves_little_behind() {
    let (mut model, mut size) = (Model::new(usize::MAX), 1 << 20);
    while size <= LARGEST_BLOCK {
        model.allocate(size, 8).unwrap();
        assert!(model.allocator.reserved() <= size + size / 4 + SLAB);
        model.free_all();
        size += size / 100;
    }
}

#[test]
fn it_fills_a_limited_memory_and_a_huge_one() {
    for (limit, size) in [(5 << 20, 32), (1 << 40, 1 << 26)] {
        let mut model = Model::new(limit);
        let mut allocate = || model.allocator.allocate(Shape::new(size, 8)?, &mut model.memory);
        let count = (0..).take_while(|_| allocate().is_ok()).count();
        assert!(count * size >= limit - limit / 100, "{count} blocks of {size}");
    }
}

#[test]
fn refused_blocks_do_not_use_up_the_segments() {
    let mut model = Model::new(64 << 20);
    for _ in 0..500 {
        assert!(matches!(model.allocate(1 << 30, 8), Err(Error::Refused { .. })));
        model.allocate(1 << 20, 8).unwrap();
        model.free_all();
    }
    (0..240).for_each(|_| _ = model.allocate(1 << 18, 8).unwrap());
}

#[test]
fn shapes_past_the_limits_are_refused() {
    for (size, alignment) in [(usize::MAX, 8), (LARGEST_BLOCK + 1, 8), (8, 0), (8, 24), (8, 8192)] {
        assert!(matches!(Shape::new(size, alignment), Err(Error::Argument { .. })));
    }
}
