//! Epochs that only read, and who shares a part with them.

use std::time::Duration;

use farside::{
    Error, Job, Result,
    array::{Distribution, ReadAccess},
    within,
};

use crate::{open::numbered, support::Fabric};

fn read_all(array: &ReadAccess<'_, '_, '_, usize, 2>) -> Result<()> {
    let [rows, columns] = array.shape();
    assert!(array.get_array([0..rows, 0..columns])?.into_iter().eq(0..array.len()));
    Ok(())
}

fn it_has_every_kind_of_get(job: &Job) -> Result<()> {
    let mut array = numbered(job, &Distribution::cyclic())?;
    let (mut got, mut gathered, mut planned, mut started) = ([0; 2], [0; 2], [0; 2], [0; 2]);
    let owned = array.read_only(|array| {
        let (patch, indices) = ([2..3, 3..5], [[2, 3], [2, 4]]);
        read_all(array)?;
        assert_eq!(array.load([5, 7])?, 47);
        assert_eq!(array.iter(patch.clone())?.collect::<Result<Vec<_>>>()?, [19, 20]);
        array.get(patch.clone(), &mut got)?;
        array.gather(&indices, &mut gathered)?;
        array.gather_planned(&array.plan(indices)?, &mut planned)?;
        array.start_get(patch.clone(), &mut started)?;
        let fetch = array.start_get_owned(patch, vec![0; 2])?;
        array.flush()?;
        assert!(fetch.test());
        fetch.wait()
    })?;
    assert_eq!(([got, gathered, planned, started], owned), ([[19, 20]; 4], vec![19, 20]));
    job.barrier()
}

/// Each side waits in a barrier for the other, so sharing is the only way through.
fn it_shares_with_guards_for_reading_whichever_comes_first(job: &Job) -> Result<()> {
    let mut array = numbered(job, &Distribution::block())?;
    if job.rank() == 0 {
        let first = array.local()?;
        job.barrier()?;
        job.barrier()?;
        drop(first);
        let guards = [array.local()?, array.local()?];
        assert_eq!(guards[0].view(), guards[1].view());
        job.barrier()?;
    } else {
        job.barrier()?;
        array.read_only(|array| read_all(array).and(job.barrier()).and(job.barrier()))?;
    }
    job.barrier()
}

fn it_and_a_mutable_guard_wait_for_each_other(job: &Job) -> Result<()> {
    let mut array = numbered(job, &Distribution::block())?;
    let must_wait = |body: &mut dyn FnMut() -> Result<()>| {
        job.barrier()?;
        let result = within(Duration::from_millis(50), body);
        assert!(matches!(result, Err(Error::TimedOut { .. })), "{result:?}");
        job.barrier()
    };
    let hold = || job.barrier().and_then(|()| job.barrier());
    if job.rank() == 0 {
        array.local_mut().and_then(|_guard| hold())?;
        must_wait(&mut || array.local_mut().map(drop))?;
    } else {
        must_wait(&mut || array.read_only(read_all))?;
        array.read_only(|array| read_all(array).and_then(|()| hold()))?;
    }
    job.barrier()
}

on_every_fabric!(it_has_every_kind_of_get, it_shares_with_guards_for_reading_whichever_comes_first);
on_every_fabric!(sizes [2]; it_and_a_mutable_guard_wait_for_each_other);

#[test]
fn the_checker_finds_no_fault_in_those() {
    Fabric::Checked.run(&[3], it_has_every_kind_of_get);
    Fabric::Checked.run(&[3], it_shares_with_guards_for_reading_whichever_comes_first);
}
