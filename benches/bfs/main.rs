//! Times the search of `examples/bfs.rs` against one that batches its edges by hand.
//!
//! `cargo bench --bench bfs -- [RANKS [SCALE]]` searches 2^SCALE vertices. The defaults are 2 and 22.

#[allow(dead_code, reason = "the example's own `main` is not run")]
#[path = "../../examples/bfs.rs"]
mod example;

use std::{env, time::Instant};

use example::{Graph, Part};
use farside::{Error, Job, Op, Result};

const ROUNDS: usize = 5;

fn main() -> Result<()> {
    let mut numbers = env::args().filter_map(|argument| argument.parse::<u32>().ok());
    let (ranks, scale) = (numbers.next().unwrap_or(2), numbers.next().unwrap_or(22));
    let graph = Graph { vertices: 1 << scale.clamp(10, 31) };
    farside::launch(ranks as usize, |job| {
        let (active, levels) = time(job, || example::search(job, graph))?;
        let (by_hand, expected) = time(job, || search_by_hand(job, graph))?;
        if levels != expected {
            return Err(Error::other("the two searches disagree"));
        } else if job.rank() == 0 {
            let ratio = active / by_hand;
            println!("active messages {active:.1} ms, by hand {by_hand:.1} ms, ratio {ratio:.2}");
        }
        job.barrier()
    })
}

/// The median of the rounds in milliseconds, after one to warm up, and the last result.
fn time(job: &Job, search: impl Fn() -> Result<Vec<u32>>) -> Result<(f64, Vec<u32>)> {
    let (mut times, mut levels) = ([0.0; ROUNDS], search()?);
    for time in &mut times {
        job.barrier()?;
        let start = Instant::now();
        levels = search()?;
        *time = start.elapsed().as_secs_f64() * 1e3;
    }
    times.sort_by(f64::total_cmp);
    Ok((times[ROUNDS / 2], levels))
}

fn search_by_hand(job: &Job, graph: Graph) -> Result<Vec<u32>> {
    let (mut part, size) = (Part::new(job, graph), job.size());
    let (mut buckets, mut outgoing, mut incoming) = (vec![Vec::new(); size], vec![], vec![]);
    loop {
        let frontier = part.next_level();
        let mut total = [frontier.len()];
        job.allreduce(&mut total, Op::Sum)?;
        if total == [0] {
            return Ok(part.levels);
        }
        for vertex in frontier {
            for neighbour in graph.neighbours(vertex) {
                buckets[(neighbour % size as u32) as usize].push(neighbour);
            }
        }
        let (to, mut from) = (Vec::from_iter(buckets.iter().map(Vec::len)), vec![0; size]);
        outgoing.clear();
        buckets.iter_mut().for_each(|bucket| outgoing.append(bucket));
        job.all_to_all(&to, &mut from)?;
        incoming.resize(from.iter().sum(), 0);
        job.all_to_all_uneven(&outgoing, &to, &mut incoming, &from)?;
        incoming.iter().for_each(|&vertex| part.visit(vertex));
    }
}
