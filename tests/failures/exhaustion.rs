//! Memory and descriptors that run out give every rank a clear error, and the job goes on.

use std::{fs::File, iter};

use farside::{Error, Job, Result, Transport};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::Fabric;

/// The bytes of a window that is too large for its rank's pool.
const UNPOOLED: usize = 128 << 10;

/// Leaves this process `spare` descriptors, until the result is dropped.
pub fn use_up_descriptors(spare: usize) -> Vec<File> {
    let limit = Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    let mut files: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
    files.truncate(files.len() - spare);
    files
}

fn check_that_windows_still_work(job: &Job) -> Result<()> {
    let mut window = job.window::<usize>(1)?;
    window.fence(|epoch| (0..job.size()).try_for_each(|to| epoch.fetch_add(to, 0, 1).map(drop)))?;
    assert_eq!(*window.local()?, [job.size()]);
    job.barrier()
}

fn a_window_larger_than_memory_is_refused_with_its_size(job: &Job) -> Result<()> {
    let greedy = job.size() - 1;
    // As bytes, the last two overflow.
    for len in [1 << 44, 1 << 60, 1 << 61, usize::MAX] {
        let result = job.window::<u64>(if job.rank() == greedy { len } else { 1 });
        let Err(Error::Refused { rank, reason, .. }) = result else { panic!("{result:?}") };
        assert_eq!(rank, greedy);
        assert!(reason.contains(&len.to_string()) && reason.contains("available"), "{reason}");
    }
    check_that_windows_still_work(job)
}

fn a_window_without_descriptors_is_refused_on_every_rank(job: &Job) -> Result<()> {
    let needs_none = job.transport_to(job.rank())? == Transport::Aperture;
    // A link that fails meanwhile gives its descriptors back.
    let may_gain_some = std::env::var_os(crate::support::sci::LINK_LIFE).is_some();
    let mut refusals = job.window::<usize>(1)?;
    for (round, spare) in (0..6).enumerate() {
        let short = round % job.size();
        job.barrier()?;
        let used = (job.rank() == short).then(|| use_up_descriptors(spare));
        let result = job.window::<u8>(UNPOOLED);
        drop(used);
        match &result {
            Err(Error::Refused { reason, .. }) => assert!(reason.contains("ulimit -n"), "{reason}"),
            other => assert!(
                other.is_ok() && (spare > 0 || needs_none || may_gain_some),
                "with {spare} to spare: {other:?}"
            ),
        }
        let own = usize::from(result.is_err());
        refusals.fence(|epoch| {
            (0..job.size()).try_for_each(|to| epoch.fetch_add(to, 0, own).map(drop))
        })?;
        assert_eq!(std::mem::take(&mut refusals.local_mut()?[0]), own * job.size());
        // Otherwise freeing this window would give the next round a descriptor.
        std::mem::forget(result);
    }
    check_that_windows_still_work(job)
}

/// The first access to a part may need a descriptor at either end.
fn a_first_access_without_descriptors_works_or_can_be_tried_again(job: &Job) -> Result<()> {
    [1, UNPOOLED / 8].into_iter().try_for_each(|len| first_access_without_descriptors(job, len))
}

fn first_access_without_descriptors(job: &Job, len: usize) -> Result<()> {
    let mut window = job.window::<usize>(len)?;
    let used = (job.rank() + 1 == job.size()).then(|| use_up_descriptors(0));
    job.barrier()?;
    let mut add = |to| window.lock(to, |epoch| epoch.fetch_add(to, 0, 1));
    let failed: Vec<_> = (0..job.size()).filter_map(|to| Some((to, add(to).err()?))).collect();
    job.barrier()?;
    drop(used);
    job.barrier()?;
    for (to, error) in failed {
        assert!(error.to_string().contains("ulimit -n"), "{error:?}");
        add(to)?;
    }
    job.barrier()?;
    assert_eq!(window.local()?[0], job.size());
    job.barrier()
}

on_every_fabric!(
    a_window_larger_than_memory_is_refused_with_its_size,
    a_window_without_descriptors_is_refused_on_every_rank,
    a_first_access_without_descriptors_works_or_can_be_tried_again,
);

#[test]
fn small_windows_need_no_descriptors_after_the_first() {
    Fabric::Shm.run(&[3], |job| {
        check_that_windows_still_work(job)?;
        let _used = use_up_descriptors(0);
        (0..50).try_for_each(|_| check_that_windows_still_work(job))
    });
}

#[test]
fn a_window_of_a_gibibyte_needs_no_setting() {
    const LEN: usize = 1 << 30;
    Fabric::Shm.run(&[2], |job| {
        let mut window = job.window::<u8>(if job.rank() == 0 { LEN } else { 0 })?;
        window.fence(|epoch| epoch.put(0, LEN - 1 - job.rank(), &[7]))?;
        if job.rank() == 0 {
            assert_eq!(*window.local_range(LEN - 3..)?, [0, 7, 7]);
        }
        job.barrier()
    });
}
