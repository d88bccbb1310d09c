//! Windows on the ranks' own memory.

use std::{env, fs, mem, thread, time::Duration};

use farside::{Error, Job, Layout, Op, Result, num_complex::Complex};
use ndarray::Array2;

use super::{get_one, last, left, pattern, right};

fn every_epoch_reaches_it_and_guards_lend_it_in_place(job: &Job) -> Result<()> {
    let (me, left, right) = (job.rank(), left(job), right(job));
    let mut cells = vec![100 + me as u32; 9];
    let start = cells[1..].as_ptr();
    job.expose(&mut cells[1..], |mut window| {
        assert_eq!((window.len_of(right)?, window.local()?.as_ptr()), (8, start));
        let seen = window.fence(|epoch| {
            epoch.put(right, 0, &[1])?;
            get_one(epoch, right, 7)
        })?;
        assert_eq!(seen, 100 + right as u32);
        window.fence_with(2..3, |epoch, private| {
            private[0] = 3;
            assert!(matches!(get_one(epoch, right, 2), Err(Error::Private { .. })));
            epoch.put(right, 1, &[2])
        })?;
        window.post(&[left], |it| it.start(&[right], |epoch| epoch.put(right, 3, &[4])))?;
        job.barrier()?;
        window.lock(right, |epoch| epoch.put(right, 4, &[5]))?;
        window.local_mut()?[5] = 6;
        job.barrier()?;
        let mut six = [0; 6];
        window.read_only(|epoch| epoch.get(left, 0, &mut six))?;
        assert_eq!(six, [1, 2, 3, 4, 5, 6]);

        let locks = window.into_locks()?;
        locks.lock_shared(right, |epoch| epoch.swap(right, 6, 7))?;
        job.barrier()?;
        let open = locks.into_window().open()?;
        // Dropping it completes this.
        open.put(right, 7, &[8])
    })?;
    assert_eq!(cells, [100 + me as u32, 1, 2, 3, 4, 5, 6, 7, 8]);
    Ok(())
}

fn parts_of_any_length_take_large_transfers(job: &Job) -> Result<()> {
    let len = |rank: usize| rank * 150_001;
    let (me, right) = (job.rank(), right(job));
    let mut bytes = [vec![0], pattern(me, len(me))].concat();
    job.expose(&mut bytes[1..], |mut window| {
        window.lock(right, |epoch| {
            let mut found = vec![0; len(right)];
            epoch.get(right, 0, &mut found)?;
            assert!(found == pattern(right, len(right)));
            assert!(matches!(epoch.put(right, len(right), &[1]), Err(Error::OutOfBounds { .. })));
            epoch.put(right, 0, &pattern(right + 50, len(right)))
        })
    })?;
    assert!(bytes[0] == 0 && bytes[1..] == pattern(me + 50, len(me)));
    Ok(())
}

fn an_ndarray_takes_strided_accumulates(job: &Job) -> Result<()> {
    let mut matrix = Array2::from_elem((3, 4), Complex::new(1.0, 0.0));
    let (column, packed) = (&Layout::strided(0, 3, 1, 4), &Layout::contiguous(0, 3));
    job.expose(matrix.as_slice_mut().unwrap(), |mut window| {
        window.fence(|epoch| {
            epoch.accumulate_layout(0, 1, column, Op::Sum, &[Complex::I; 3], packed)?;
            epoch.put_layout(right(job), 2, column, &[Complex::ZERO; 3], packed)
        })
    })?;
    let sum = Complex::new(1.0, if job.rank() == 0 { job.size() as f64 } else { 0.0 });
    let row = [Complex::ONE, sum, Complex::ZERO, Complex::ONE];
    assert!(matrix.rows().into_iter().all(|it| it.as_slice() == Some(&row)), "{matrix}");
    Ok(())
}

fn signals_waits_and_regions_work_beside_it(job: &Job) -> Result<()> {
    let (left, right, mut cells) = (left(job), right(job), [0_u16; 3]);
    job.expose(&mut cells, |mut window| {
        let region = window.attach(1)?.start;
        job.barrier()?;
        window.lock_all(|epoch| {
            epoch.put(right, region, &[3])?;
            epoch.put_signal(right, 0, &[1], 0, 1)?;
            epoch.wait_signal(0, Some(left), |value| value == 1)?;
            assert_eq!(get_one(epoch, job.rank(), 0)?, 1);
            epoch.swap(right, 2, 2)?;
            epoch.wait_until(2, Some(left), |value| value == 2).map(drop)
        })?;
        job.barrier()?;
        assert_eq!(*window.local_range(region..region + 1)?, [3]);
        window.detach(region)?;
        job.barrier()?;
        let gone = window.lock_all(|epoch| get_one(epoch, right, region));
        assert!(matches!(gone, Err(Error::NoSuchRegion { .. })), "{gone:?}");
        Ok(())
    })?;
    assert_eq!(cells, [1, 0, 2]);
    Ok(())
}

/// The last rank waits for a file, which the others make once they are all done.
fn it_is_served_while_its_owner_sleeps(job: &Job) -> Result<()> {
    let (owner, me) = (last(job), job.rank());
    let mut name = [std::process::id()];
    job.broadcast(0, &mut name)?;
    let flag = env::temp_dir().join(format!("farside-awake-{}", name[0]));
    let mut cells = vec![0_usize; 2 + owner];
    job.expose(&mut cells, |mut window| {
        if me == owner {
            while !flag.exists() {
                thread::sleep(Duration::from_millis(2));
            }
            return Ok(fs::remove_file(&flag)?);
        }
        for _ in 0..20 {
            window.lock_all(|epoch| epoch.fetch_add(owner, 0, 1))?;
        }
        window.lock(owner, |epoch| epoch.put(owner, 2 + me, &[me + 1]))?;
        if window.lock_all(|epoch| epoch.fetch_add(owner, 1, 1))? + 1 == owner {
            fs::write(&flag, [])?;
        }
        Ok(())
    })?;
    if me == owner {
        assert!(cells.into_iter().eq([20 * owner, owner].into_iter().chain(1..=owner)));
    }
    Ok(())
}

fn scopes_nest_and_repeat_and_outlast_a_forgotten_window(job: &Job) -> Result<()> {
    let (right, mut outer, mut inner) = (right(job), [0_u8], [0_u8]);
    job.expose(&mut outer, |mut first| {
        for _ in 0..5 {
            job.expose(&mut inner, |mut second| {
                second.lock_all(|epoch| epoch.add(right, 0, 2))?;
                first.lock_all(|epoch| epoch.add(right, 0, 1))
            })?;
        }
        job.barrier()?;
        mem::forget(Box::leak(Box::new(first)).local()?);
        Ok(())
    })?;
    assert_eq!((outer, inner), ([5], [10]));
    Ok(())
}

on_every_fabric!(
    every_epoch_reaches_it_and_guards_lend_it_in_place,
    parts_of_any_length_take_large_transfers,
    an_ndarray_takes_strided_accumulates,
    signals_waits_and_regions_work_beside_it,
    scopes_nest_and_repeat_and_outlast_a_forgotten_window,
);
on_every_fabric!(sizes [2, 4]; it_is_served_while_its_owner_sleeps);
