//! Long runs take bounded memory, and leak nothing.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use farside::{Epoch, Job, Op, Result};

use crate::support::Fabric;

/// Counts live bytes, which shows a leak far too small for the resident size to show.
struct Counting(AtomicUsize);

#[global_allocator]
static HEAP: Counting = Counting(AtomicUsize::new(0));

// SAFETY: it passes each call on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `block` came from `System` with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

fn status_kib(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Puts to one element race here, but they all carry the same value.
fn twenty_million_unflushed_puts(job: &Job) -> Result<()> {
    const LEN: usize = 1 << 16;
    let mut window = job.window::<usize>(LEN)?;
    let flood = |epoch: &Epoch<usize>| {
        (0..20_000_000).try_for_each(|nth| epoch.put(1, nth * 7 % LEN, &[nth * 7 % LEN]))
    };
    if job.rank() == 0 {
        window.lock(1, |epoch| flood(epoch))?;
    }
    job.barrier()?;
    if job.rank() == 1 {
        assert!(window.local()?.iter().copied().eq(0..LEN));
    }
    assert!(status_kib("VmHWM:") < 64 << 10, "{} KiB", status_kib("VmHWM:"));
    job.barrier()
}

#[test]
fn twenty_million_unflushed_puts_stay_under_64_mib_on_shm() {
    Fabric::Shm.run(&[2], twenty_million_unflushed_puts);
}

#[test]
fn twenty_million_unflushed_puts_stay_under_64_mib_on_udp() {
    Fabric::Udp.run(&[2], twenty_million_unflushed_puts);
}

#[derive(Debug)]
struct Holdings {
    descriptors: usize,
    mappings: usize,
    heap: usize,
}

/// Makes, uses and drops `count` windows, and takes stock.
fn churn(job: &Job, count: usize) -> Result<Holdings> {
    for nth in 0..count {
        let (mut window, to) = (job.window::<u64>(1000)?, (job.rank() + nth) % job.size());
        window.lock(to, |epoch| epoch.fetch_add(to, 0, 1))?;
    }
    // The first frees the last window, and the second waits until all ranks have done so.
    job.barrier()?;
    job.barrier()?;
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mappings = maps.lines().filter(|line| line.contains("/memfd:")).count();
    drop(maps);
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
    let holdings = Holdings { descriptors, mappings, heap: HEAP.0.load(Relaxed) };
    job.barrier().map(|()| holdings)
}

fn thousands_of_windows_leak_nothing(job: &Job) -> Result<()> {
    let (before, after) = (churn(job, 100)?, churn(job, 3000)?);
    // The service thread may hold 130 KiB of deferred frees. A leak of 64 bytes a window would show.
    assert!(
        after.descriptors <= before.descriptors
            && after.mappings <= before.mappings
            && after.heap < before.heap + 192_000,
        "from {before:?} to {after:?}"
    );
    Ok(())
}

/// The pages of shared memory that this process has mapped and touched.
fn shared_resident_kib() -> usize {
    status_kib("RssShmem:")
}

#[test]
fn a_detached_region_is_freed_although_its_importer_is_idle() {
    const KIB: usize = 32 << 10;
    Fabric::Shm.run(&[2], |job| {
        let mut window = job.window::<u8>(0)?;
        let mut start = [if job.rank() == 1 { window.attach(KIB << 10)?.start } else { 0 }];
        job.broadcast(1, &mut start)?;
        window.lock(1, |epoch| epoch.put(1, start[0], &vec![1; KIB << 10]))?;
        assert!(shared_resident_kib() >= KIB);
        job.barrier()?;
        if job.rank() == 1 {
            window.detach(start[0])?;
        }
        job.barrier()?;
        assert!(shared_resident_kib() < KIB / 4, "{} KiB", shared_resident_kib());
        Ok(())
    });
}

/// The bytes of shared memory that this process has exported, in whole pages.
fn exported_bytes() -> usize {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let segments = descriptors.filter(|path| {
        fs::read_link(path).is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:"))
    });
    let len = |path| fs::metadata(path).map_or(0, |file| file.len() as usize);
    segments.map(|path| len(path).next_multiple_of(4096)).sum()
}

/// `--nocapture` shows the figures.
#[test]
fn a_duplicate_of_a_team_takes_a_few_kib() {
    const COUNT: usize = 40;
    Fabric::Shm.run(&[2, 16], |job| {
        let used_duplicate = || {
            let team = job.duplicate()?;
            team.allreduce(&mut [0_u8; 20_000], Op::Sum)?;
            team.start_barrier()?.wait().map(|()| team)
        };
        // The first makes the rings, which all teams share.
        let _first = used_duplicate()?;
        job.barrier()?;
        let before = [exported_bytes(), HEAP.0.load(Relaxed)];
        let _teams = (0..COUNT).map(|_| used_duplicate()).collect::<Result<Vec<_>>>()?;
        let after = [exported_bytes(), HEAP.0.load(Relaxed)];
        let mut most = [0, 1].map(|at| (after[at] - before[at]) / COUNT);
        let mut total = most;
        job.allreduce(&mut most, Op::Max)?;
        job.allreduce(&mut total, Op::Sum)?;
        if job.rank() == 0 {
            let (size, mean) = (job.size(), total.map(|it| it / job.size()));
            println!("{size} ranks, bytes of segment and heap: mean {mean:?}, most {most:?}");
        }
        // A segment has a page for its header, and one or two for the barrier.
        let [segment, heap] = most;
        assert!((1..=12 << 10).contains(&segment) && (1..=5 << 10).contains(&heap), "{most:?}");
        Ok(())
    });
}

/// Rank 0's calls each send 8 KiB, which rank 1 never receives.
fn a_broken_or_dropped_team_keeps_no_messages(job: &Job) -> Result<()> {
    let sum = |team: &farside::Team| team.start_allreduce(vec![0_u8; 8 << 10], Op::Sum);
    let mut kept = Vec::new();
    for is_dropped in [false, true] {
        let team = job.duplicate()?;
        sum(&team)?.wait()?;
        let before = HEAP.0.load(Relaxed);
        if job.rank() == 0 {
            let _requests = (0..200).map(|_| sum(&team)).collect::<Result<Vec<_>>>()?;
        }
        // It comes through the same ring, behind those messages.
        sum(job)?.wait()?;
        if job.rank() == 1 {
            assert!(HEAP.0.load(Relaxed) > before + (1 << 20));
            if !is_dropped {
                assert!(farside::within(Duration::ZERO, || team.barrier()).is_err());
                kept.push(team.clone());
            }
            drop(team);
            assert!(HEAP.0.load(Relaxed) < before + (1 << 19));
        }
        job.barrier()?;
    }
    Ok(())
}

on_every_fabric!(sizes [2]; a_broken_or_dropped_team_keeps_no_messages);
on_every_fabric!(sizes [1, 2]; thousands_of_windows_leak_nothing);
