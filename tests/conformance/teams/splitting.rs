//! Making teams, using them side by side, and dropping them.

use std::{fs, thread};

use farside::{Job, Op, Result, Team};

use crate::support::Fabric;

/// Checks that `team` is made of these ranks of the job, and has working collectives and windows.
fn check(job: &Job, team: Option<&Team>, members: &[usize]) -> Result<()> {
    let place = |rank| members.iter().position(|&member| member == rank);
    assert_eq!(team.map(Team::rank), place(job.rank()));
    let Some(team) = team else { return Ok(()) };
    let in_job: Vec<_> =
        (0..team.size()).map(|rank| team.rank_in_job(rank)).collect::<Result<_>>()?;
    assert_eq!(in_job, members);
    assert!((0..=job.size()).all(|rank| team.rank_from_job(rank) == place(rank)));

    let mut sums = vec![job.rank(); 200];
    team.allreduce(&mut sums, Op::Sum)?;
    assert_eq!(sums, [members.iter().sum::<usize>(); 200]);

    let mut window = team.window::<usize>(team.size())?;
    window.fence(|epoch| {
        (0..team.size()).try_for_each(|to| epoch.put(to, team.rank(), &[job.rank()]))
    })?;
    assert_eq!(*window.local()?, *members);
    team.barrier()
}

fn a_split_orders_each_colour_by_key_and_then_rank(job: &Job) -> Result<()> {
    let colour = |rank: usize| [Some(usize::MAX), Some(0), Some(usize::MAX), None][rank % 4];
    let key = |rank: usize| usize::from(rank < 4);
    let team = job.split(colour(job.rank()), key(job.rank()))?;
    let is_alike = |&rank: &usize| colour(rank).is_some() && colour(rank) == colour(job.rank());
    let mut members: Vec<_> = (0..job.size()).filter(is_alike).collect();
    members.sort_by_key(|&rank| key(rank));
    check(job, team.as_ref(), &members)?;

    check(job, job.split(None, 0)?.as_ref(), &[])?;
    check(job, job.split(Some(job.rank()), 0)?.as_ref(), &[job.rank()])
}

fn a_duplicate_has_the_same_ranks_and_calls_of_its_own(job: &Job) -> Result<()> {
    let reversed = job.split(Some(0), job.size() - job.rank())?.unwrap();
    let teams = [reversed.duplicate()?, reversed];
    check(job, Some(&teams[0]), &Vec::from_iter((0..job.size()).rev()))?;
    // Even and odd ranks start them in opposite orders.
    let order = [job.rank() % 2, 1 - job.rank() % 2];
    let requests = order.map(|nth| (nth, teams[nth].start_allreduce(vec![nth + 1; 5000], Op::Sum)));
    for (nth, request) in requests {
        assert_eq!(request?.wait()?, [(nth + 1) * job.size(); 5000]);
    }
    Ok(())
}

fn a_subset_is_numbered_as_listed(job: &Job) -> Result<()> {
    let backwards: Vec<_> = (0..job.size()).rev().collect();
    for members in [&backwards[..], &backwards[1..], &backwards[..1], &[]] {
        check(job, job.subset(members)?.as_ref(), members)?;
    }
    Ok(())
}

fn a_team_outlives_the_handle_of_its_parent(job: &Job) -> Result<()> {
    let backwards = job.split(Some(0), job.size() - job.rank())?.unwrap();
    let alternate = backwards.split(Some(backwards.rank() % 2), 0)?;
    drop(backwards);
    job.barrier()?;
    let members: Vec<_> = (0..job.size()).rev().filter(|rank| rank % 2 == job.rank() % 2).collect();
    check(job, alternate.as_ref(), &members)
}

fn a_split_by_host_follows_the_hosts(fabric: Fabric) {
    fabric.run(&[1, 5], |job| {
        let hosts = match fabric {
            Fabric::Hosts | Fabric::Aperture | Fabric::SciCut | Fabric::Libfabric => job.size(),
            Fabric::Mixed | Fabric::Checked => 2,
            Fabric::Sci => crate::support::sci::hosts(job.size()),
            Fabric::SciMixed | Fabric::Lan => 3,
            _ => 1,
        };
        let members: Vec<_> = (job.rank() % hosts..job.size()).step_by(hosts).collect();
        check(job, Some(&job.split_by_host()?), &members)
    });
}

fn disjoint_teams_make_and_free_windows_at_once(job: &Job) -> Result<()> {
    let colour = usize::from(job.rank() < job.size() / 2);
    let team = job.split(Some(colour), 0)?.unwrap();
    let (rank, size) = (team.rank(), team.size());
    for turn in 0..10 + 5 * colour {
        let mut window = team.window::<[usize; 3]>(1 + turn + colour)?;
        window.fence(|epoch| epoch.put((rank + 1) % size, turn, &[[colour, turn, rank]]))?;
        let mut expected = vec![[0; 3]; 1 + turn + colour];
        expected[turn] = [colour, turn, (rank + size - 1) % size];
        assert_eq!(*window.local()?, *expected);
    }
    job.barrier()
}

fn threads_use_different_teams_at_once(job: &Job) -> Result<()> {
    let teams = [job.split(Some(0), 0)?.unwrap(), job.split(Some(0), 0)?.unwrap()];
    let work = |number: usize| {
        (0..20).try_for_each(|turn| {
            let mut sums = vec![number + turn; 20 * turn];
            teams[number].allreduce(&mut sums, Op::Sum)?;
            assert!(sums.iter().all(|&sum| sum == (number + turn) * job.size()));
            Ok(())
        })
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| work(1));
        work(0).and(other.join().unwrap())
    })
}

fn a_dropped_teams_windows_serve_those_who_still_have_them(job: &Job) -> Result<()> {
    let team = job.split(Some(0), 0)?.unwrap();
    let mut window = team.window::<usize>(1)?;
    window.local_mut()?[0] = job.rank() + 1;
    drop(team);
    let mut window = (job.rank() == 0).then_some(window);
    job.barrier()?;
    job.barrier()?;
    if let Some(window) = &mut window {
        let (rank, mut got) = (job.size() - 1, [0]);
        window.lock(rank, |epoch| epoch.get(rank, 0, &mut got))?;
        assert_eq!(got, [rank + 1]);
    }
    job.barrier()
}

/// The segments that this process has mapped.
fn segments(job: &Job) -> usize {
    // In an aperture they are no objects of the system's, so only the node can list them.
    if job.transport_to(job.rank()).unwrap() == farside::Transport::Aperture {
        return format!("{job:?}").matches("Export {").count();
    }
    // In one of SCI's arenas, each that this process exports holds a lock on its range.
    let descriptors = fs::read_dir("/proc/self/fdinfo").unwrap();
    let facts = descriptors.filter_map(|it| fs::read_to_string(it.unwrap().path()).ok());
    let in_arenas = facts.filter(|facts| facts.contains("OFDLCK")).count();
    if in_arenas > 0 {
        return in_arenas;
    }
    fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:farside").count()
}

/// The service thread keeps a freed segment mapped until it has finished its last request on it.
fn await_segments(job: &Job, count: usize) {
    while segments(job) != count {
        std::thread::yield_now();
    }
}

fn dropped_teams_are_freed_while_their_siblings_live(job: &Job) -> Result<()> {
    // The rings between ranks belong to no team, so they are made first.
    job.all_to_all_vecs(&vec![[0_u8]; job.size()])?;
    job.start_barrier()?.wait()?;
    // On real hardware this job has run other cases, whose memory the barrier frees.
    job.barrier()?;
    let before = segments(job);
    let mut kept = Vec::new();
    for _ in 0..3 {
        let is_keeper = job.rank() < 2;
        let team = job.split(Some(is_keeper.into()), 0)?.unwrap();
        let inner = team.split(Some(0), 0)?.unwrap();
        inner.allreduce(&mut [0_u8; 2000], Op::Or)?;
        // They are too large for the pool, so each has a mapping.
        let windows = [team.window::<u8>(128 << 10)?, inner.window(128 << 10)?];
        kept.extend(is_keeper.then_some(windows));
    }
    job.barrier()?;
    if kept.is_empty() {
        await_segments(job, before);
    } else {
        assert!(segments(job) > before);
    }
    drop(kept);
    job.barrier()?;
    await_segments(job, before);
    job.barrier()
}

on_every_fabric!(
    sizes crate::teams::SIZES;
    a_split_orders_each_colour_by_key_and_then_rank,
    a_subset_is_numbered_as_listed,
    a_duplicate_has_the_same_ranks_and_calls_of_its_own,
);
on_every_fabric!(
    a_team_outlives_the_handle_of_its_parent,
    disjoint_teams_make_and_free_windows_at_once,
    threads_use_different_teams_at_once,
    a_dropped_teams_windows_serve_those_who_still_have_them,
    dropped_teams_are_freed_while_their_siblings_live,
);
with_every_fabric!(a_split_by_host_follows_the_hosts);
