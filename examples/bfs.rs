//! Searches a random graph breadth first, one level at a time, by active messages.
//!
//! The vertices are dealt out to the ranks in turn. For each edge that leaves the frontier, a rank
//! calls `visit` on the owner of the other end. The library gathers those calls into batches.
//!
//! `cargo run --example bfs` starts four ranks. Under `farside run -n N` it uses those instead.

use std::{collections::VecDeque, mem};

use farside::{
    Job, Op, Result,
    messages::{Active, Raw},
};

const VERTICES: u32 = 1500;
const DEGREE: u32 = 8;
const UNREACHED: u32 = u32::MAX;

fn main() -> Result<()> {
    farside::launch(4, |job| {
        let (graph, (rank, size)) = (Graph { vertices: VERTICES }, (job.rank(), job.size()));
        let (levels, expected) = (search(job, graph)?, search_alone(graph));
        assert!(levels.iter().eq(expected.iter().skip(rank).step_by(size)));
        job.barrier()?;
        if rank == 0 {
            let reached = Vec::from_iter(expected.into_iter().filter(|&level| level != UNREACHED));
            let (count, depth) = (reached.len(), reached.iter().max().map_or(0, |last| last + 1));
            println!("{size} ranks reached {count} vertices in {depth} levels: verified");
        }
        Ok(())
    })
}

/// The level of each of this rank's vertices, in a search from vertex 0.
pub(crate) fn search(job: &Job, graph: Graph) -> Result<Vec<u32>> {
    let size = job.size() as u32;
    let mut active = Active::new(job, Part::new(job, graph))?;
    let visit = active.register(|part, _, Raw(vertex): Raw<u32>| {
        part.visit(vertex);
        Ok(())
    });

    loop {
        let frontier = active.state().next_level();
        let mut total = [frontier.len()];
        job.allreduce(&mut total, Op::Sum)?;
        if total == [0] {
            return Ok(active.into_state().levels);
        }
        for vertex in frontier {
            for neighbour in graph.neighbours(vertex) {
                active.send((neighbour % size) as usize, visit, &Raw(neighbour))?;
            }
        }
        active.quiesce()?;
    }
}

/// One rank's share of a search.
pub(crate) struct Part {
    size: u32,
    level: u32,
    pub(crate) levels: Vec<u32>,
    /// Its vertices that were first reached at this level.
    found: Vec<u32>,
}

impl Part {
    pub(crate) fn new(job: &Job, graph: Graph) -> Self {
        let levels = vec![UNREACHED; (graph.vertices as usize - job.rank()).div_ceil(job.size())];
        let mut part = Self { size: job.size() as u32, level: 0, levels, found: Vec::new() };
        if job.rank() == 0 {
            part.visit(0);
        }
        part
    }

    pub(crate) fn visit(&mut self, vertex: u32) {
        let level = &mut self.levels[(vertex / self.size) as usize];
        if *level == UNREACHED {
            *level = self.level;
            self.found.push(vertex);
        }
    }

    /// Gives the vertices from which the next level is reached.
    pub(crate) fn next_level(&mut self) -> Vec<u32> {
        self.level += 1;
        mem::take(&mut self.found)
    }
}

/// A directed graph whose edges are a hash of their number, so that no rank needs to store it.
#[derive(Clone, Copy)]
pub(crate) struct Graph {
    pub(crate) vertices: u32,
}

impl Graph {
    pub(crate) fn neighbours(self, vertex: u32) -> impl Iterator<Item = u32> {
        (0..DEGREE).map(move |nth| {
            let edge = u64::from(vertex) * u64::from(DEGREE) + u64::from(nth) + 1;
            let hash = edge.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let hash = (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
            (((hash >> 32) * u64::from(self.vertices)) >> 32) as u32
        })
    }
}

fn search_alone(graph: Graph) -> Vec<u32> {
    let (mut levels, mut queue) = (vec![UNREACHED; graph.vertices as usize], VecDeque::from([0]));
    levels[0] = 0;
    while let Some(vertex) = queue.pop_front() {
        for neighbour in graph.neighbours(vertex) {
            if levels[neighbour as usize] == UNREACHED {
                levels[neighbour as usize] = levels[vertex as usize] + 1;
                queue.push_back(neighbour);
            }
        }
    }
    levels
}
