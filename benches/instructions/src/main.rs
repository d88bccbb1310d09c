//! Repeats each call of the shared-memory fast path on another rank's part, for the script `run`
//! beside it, which counts the instructions of the functions named `counted_*`.

use std::{env, hint::black_box};

use farside_onesided::{
    Epoch, Error, Job, Result, Window,
    array::{Access, Array, Distribution},
};

fn main() -> Result<()> {
    let count = env::args().nth(1).and_then(|count| count.parse::<u64>().ok());
    let count = count.ok_or(Error::other("start this with the script `run`"))?;
    let job = Job::join()?;
    let mut window = job.window::<u64>(2)?;
    if job.rank() == 0 {
        // The first access imports the part.
        window.lock(1, |epoch| epoch.put(1, 0, &[1]))?;
        counted_lock_put(&mut window, count)?;
        window.lock_all(|epoch| {
            epoch.get(1, 0, &mut [0])?;
            counted_put(epoch, count)?;
            counted_put_flush(epoch, count)?;
            counted_get_flush(epoch, count)?;
            counted_fetch_add_flush(epoch, count)
        })?;
    }
    job.barrier()?;
    if job.rank() == 1 && *window.local()? != [count - 1, count] {
        return Err(Error::other("the wrong data arrived"));
    }
    let mut matrix = Array::<f64, 2>::new(&job, [100, 100], &Distribution::block())?;
    if job.rank() == 0 {
        matrix.lock_all(|access| {
            access.load([0, 99])?;
            counted_row_get(access, count)?;
            counted_tile_get(access, count)
        })?;
    }
    job.barrier()
}

/// The loop, in which the compiler knows neither the rank nor the index.
#[inline(always)]
fn repeat(count: u64, mut call: impl FnMut(usize, usize, u64) -> Result<()>) -> Result<()> {
    let (rank, index) = black_box((1, 0));
    (0..count).try_for_each(|nth| call(rank, index, nth))
}

#[inline(never)]
fn counted_lock_put(window: &mut Window<u64>, count: u64) -> Result<()> {
    repeat(count, |rank, index, nth| window.lock(rank, |epoch| epoch.put(rank, index, &[nth])))
}

#[inline(never)]
fn counted_put(epoch: &Epoch<'_, '_, u64>, count: u64) -> Result<()> {
    repeat(count, |rank, index, nth| epoch.put(rank, index, &[nth]))
}

#[inline(never)]
fn counted_put_flush(epoch: &Epoch<'_, '_, u64>, count: u64) -> Result<()> {
    repeat(count, |rank, index, nth| {
        epoch.put(rank, index, &[nth])?;
        epoch.flush(rank)
    })
}

#[inline(never)]
fn counted_get_flush(epoch: &Epoch<'_, '_, u64>, count: u64) -> Result<()> {
    let mut word = [0];
    repeat(count, |rank, index, _| {
        epoch.get(rank, index, black_box(&mut word))?;
        epoch.flush(rank)
    })
}

#[inline(never)]
fn counted_fetch_add_flush(epoch: &Epoch<'_, '_, u64>, count: u64) -> Result<()> {
    repeat(count, |rank, index, _| {
        black_box(epoch.fetch_add(rank, index + 1, 1)?);
        epoch.flush(rank)
    })
}

/// Gets a patch of `rows` by 4 elements.
#[inline(always)]
fn get_patches(access: &Access<'_, '_, f64, 2>, rows: usize, count: u64) -> Result<()> {
    let mut out = vec![0.0; rows * 4];
    (0..count).try_for_each(|_| access.get(black_box([0..rows, 60..64]), black_box(&mut out)))
}

#[inline(never)]
fn counted_row_get(access: &Access<'_, '_, f64, 2>, count: u64) -> Result<()> {
    get_patches(access, 1, count)
}

#[inline(never)]
fn counted_tile_get(access: &Access<'_, '_, f64, 2>, count: u64) -> Result<()> {
    get_patches(access, 4, count)
}
