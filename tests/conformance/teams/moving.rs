//! Broadcasts, gathers, scatters and all-to-alls.

use farside::{Job, Result, Team};

use super::{
    BARRIER, CHUNK, LARGE_BLOCK, MANY_CHUNKS, MEDIUM, RELAYED_BLOCK, in_both_orders, job_limits,
    lengths, noise,
};

/// Its size divides no buffer's.
type Item = [u8; 3];

const UNSET: Item = [0xee; 3];

fn items(owner: usize, len: usize) -> Vec<Item> {
    (0..len)
        .map(|at| noise(owner, at))
        .map(|bits| [8, 24, 40].map(|it| (bits >> it) as u8))
        .collect()
}

fn joined(counts: &[usize], owner: impl Fn(usize) -> usize) -> Vec<Item> {
    counts.iter().enumerate().flat_map(|(rank, &count)| items(owner(rank), count)).collect()
}

/// Makes a call that must turn an unset buffer into `expected`.
#[track_caller]
fn check(expected: &[Item], call: impl FnOnce(&mut [Item]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![UNSET; expected.len()];
    call(&mut buffer)?;
    assert!(buffer == expected, "{} elements", expected.len());
    Ok(())
}

/// The sizes of one block at which a call with so many `blocks` changes its method. Up to four ranks
/// do not pool them.
fn block_limits(size: usize, blocks: usize) -> Vec<usize> {
    match size {
        ..=4 => [&BARRIER[..1], &job_limits(size)].concat(),
        _ => vec![BARRIER[0] / blocks, job_limits(size)[0] / blocks, MEDIUM / blocks],
    }
}

pub fn broadcasts(team: &Team) -> Result<()> {
    let limits = [BARRIER[0], MEDIUM, LARGE_BLOCK * team.size(), CHUNK, 2 * MANY_CHUNKS];
    let limits = limits.into_iter().chain(job_limits(team.size()));
    for (turn, len) in lengths::<Item>(limits).into_iter().enumerate() {
        let (root, values) = (turn % team.size(), items(turn, len));
        check(&values, |buffer| {
            if team.rank() == root {
                buffer.copy_from_slice(&values);
            }
            team.broadcast(root, buffer)
        })?;
    }
    Ok(())
}

pub fn gathers_and_scatters(team: &Team) -> Result<()> {
    let (rank, size) = (team.rank(), team.size());
    let lengths = [
        lengths::<Item>([LARGE_BLOCK].into_iter().chain(block_limits(size, size))),
        vec![MANY_CHUNKS / size],
    ]
    .concat();
    for (turn, len) in lengths.into_iter().enumerate() {
        let root = turn % size;
        let (own, all) = (items(rank, len), joined(&vec![len; size], |rank| rank));
        let roots = if rank == root { &all[..] } else { &[] };
        check(roots, |it| team.gather(root, &own, it))?;
        check(&own, |it| team.scatter(root, roots, it))?;
        check(&all, |it| team.allgather(&own, it))?;

        // A third of the ranks have nothing.
        let counts: Vec<_> = (0..size).map(|rank| (rank + turn) % 3 * len).collect();
        let (own, all) = (items(rank, counts[rank]), joined(&counts, |rank| rank));
        let (roots, its_counts) =
            if rank == root { (&all[..], &counts[..]) } else { (&[][..], &[][..]) };
        check(roots, |it| team.gather_uneven(root, &own, it, its_counts))?;
        check(&own, |it| team.scatter_uneven(root, roots, its_counts, it))?;
        check(&all, |it| team.allgather_uneven(&own, it, &counts))?;
    }
    Ok(())
}

pub fn all_to_alls(team: &Team) -> Result<()> {
    let (rank, size) = (team.rank(), team.size());
    let lengths = [
        lengths::<Item>([RELAYED_BLOCK].into_iter().chain(block_limits(size, size * size))),
        vec![MANY_CHUNKS / size],
    ]
    .concat();
    let (to, from) = (|to| rank * size + to, |from| from * size + rank);
    for (turn, len) in lengths.into_iter().enumerate() {
        let even = vec![len; size];
        check(&joined(&even, from), |it| team.all_to_all(&joined(&even, to), it))?;

        let count = |pair: usize| noise(pair, turn) as usize % 3 * len;
        let sent: Vec<_> = (0..size).map(to).map(count).collect();
        let received: Vec<_> = (0..size).map(from).map(count).collect();
        check(&joined(&received, from), |it| {
            team.all_to_all_uneven(&joined(&sent, to), &sent, it, &received)
        })?;
        let block = |pair| items(pair, count(pair));
        let blocks = team.all_to_all_vecs(&Vec::from_iter((0..size).map(to).map(block)))?;
        assert!(blocks.into_iter().eq((0..size).map(from).map(block)), "{len} elements");
    }
    Ok(())
}

fn a_broadcast_reaches_every_rank(job: &Job) -> Result<()> {
    in_both_orders(job, broadcasts)
}

fn gathers_and_scatters_keep_rank_order(job: &Job) -> Result<()> {
    in_both_orders(job, gathers_and_scatters)
}

fn an_all_to_all_transposes(job: &Job) -> Result<()> {
    in_both_orders(job, all_to_alls)
}

/// From 17 ranks on, short uneven blocks are padded and relayed.
#[test]
fn an_all_to_all_transposes_among_many_ranks() {
    crate::support::Fabric::Shm.run(&[17], |job| {
        let (rank, size) = (job.rank(), job.size());
        // Only the last has a long block, and then on one rank alone.
        for (most, longest) in [(0, 0), (5, 5), (5, 2000)] {
            let len = |pair| if pair == 20 { longest } else { pair % (most + 1) };
            let block = |pair| items(pair, len(pair));
            let outgoing = Vec::from_iter((0..size).map(|to| block(rank * size + to)));
            let expected = (0..size).map(|from| block(from * size + rank));
            assert!(job.all_to_all_vecs(&outgoing)?.into_iter().eq(expected));
        }
        Ok(())
    });
}

fn elements_may_have_any_size(job: &Job) -> Result<()> {
    let mut huge = vec![[job.rank() as u8; CHUNK + 1]; 2];
    job.broadcast(1, &mut huge)?;
    assert!(huge.as_flattened().iter().all(|&byte| byte == 1));
    job.allgather(&[(); 2], &mut vec![(); 2 * job.size()])
}

on_every_fabric!(
    sizes crate::teams::SIZES;
    a_broadcast_reaches_every_rank,
    gathers_and_scatters_keep_rank_order,
    an_all_to_all_transposes,
);
on_every_fabric!(sizes [3]; elements_may_have_any_size);
