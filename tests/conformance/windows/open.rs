//! A window that stays open.

use std::{mem, thread, time::Duration};

use farside::{Error, Job, Layout, Op, OpenWindow, Result, within};

use super::{get_one, last, left, right};

struct Set {
    slots: OpenWindow<usize>,
    ranks: usize,
}

impl Set {
    fn insert(&self, key: usize) -> Result<bool> {
        let mut slot = key / 8;
        loop {
            match self.slots.compare_swap(key % self.ranks, slot % self.slots.len(), 0, key)? {
                0 => return Ok(true),
                found if found == key => return Ok(false),
                _ => slot += 1,
            }
        }
    }
}

fn threads_share_a_table_in_a_struct(job: &Job) -> Result<()> {
    const KEYS: usize = 40;
    let set = Set { slots: job.window(KEYS)?.open()?, ranks: job.size() };
    let mut wins = job.window::<usize>(1)?;
    let insert_all = || (1..=KEYS).filter(|&key| set.insert(key).unwrap()).count();
    let won = thread::scope(|scope| {
        let threads = [(); 3].map(|()| scope.spawn(insert_all));
        threads.map(|thread| thread.join().unwrap()).iter().sum()
    });
    let slots = set.slots.close()?;
    wins.fence(|epoch| (0..job.size()).try_for_each(|rank| epoch.add(rank, 0, won)))?;
    assert_eq!(*wins.local()?, [KEYS]);
    let mut keys = Vec::from_iter(slots.local()?.iter().copied().filter(|&key| key != 0));
    keys.sort_unstable();
    assert!(keys.into_iter().eq((1..=KEYS).filter(|key| key % job.size() == job.rank())));
    job.barrier()
}

fn it_has_the_operations_of_an_epoch(job: &Job) -> Result<()> {
    let (open, to, from) = (job.window::<u32>(6)?.open()?, right(job), left(job));
    assert_eq!((open.len(), open.len_of(to)?), (6, 6));
    open.write_local(5, &[9])?;
    job.barrier()?;
    open.put_layout(to, 0, &Layout::indexed([0, 2]), &[1, 3], &Layout::from(0..2))?;
    open.accumulate(to, 3, Op::Sum, &[4])?;
    open.add(to, 4, 2)?;
    assert_eq!(open.start_fetch_add(to, 4, 3)?.wait()?, 2);
    open.put_signal(to, 1, &[2], 0, 1)?;
    open.wait_signal(0, Some(from), |value| value == 1)?;
    let mut own = [0; 6];
    open.read_local(0, &mut own)?;
    assert_eq!(own, [1, 2, 3, 4, 5, 9]);
    open.start_flush(to)?.wait()?;
    assert_eq!(open.start_get_owned(to, 0, vec![0; 6])?.wait()?, own);
    assert_eq!(get_one(&open.epoch(), to, 5)?, 9);
    if let Some(part) = open.direct(to)? {
        assert_eq!(part.load(2)?, 3);
    }
    assert!(matches!(open.put(to, 6, &[0]), Err(Error::OutOfBounds { .. })));
    open.close()?;
    job.barrier()
}

fn closing_completes_and_gives_the_window_back(job: &Job) -> Result<()> {
    let (mut window, to) = (job.window::<usize>(2)?, right(job));
    for step in 1..4 {
        mem::forget(window.local_mut()?);
        let open = window.open()?;
        open.put(to, 0, &[step])?;
        // Another thread may close it.
        window = thread::spawn(move || {
            mem::forget(open.start_fetch_add(to, 1, 1)?);
            open.close()
        })
        .join()
        .unwrap()?;
        window.fence(|_| Ok(()))?;
        assert_eq!(*window.local()?, [step, step]);
        job.barrier()?;
    }
    Ok(())
}

fn dropping_completes_and_unlocks(job: &Job) -> Result<()> {
    let window = job.window::<usize>(2)?;
    if job.rank() == 0 {
        job.barrier()?;
        assert_eq!(*window.local()?, [job.size() - 1, 7 * usize::from(job.size() > 1)]);
    } else {
        let open = window.open()?;
        open.start_fetch_add(0, 0, 1)?;
        if job.rank() == last(job) {
            open.put(0, 1, &[7])?;
        }
        drop(open);
        job.barrier()?;
    }
    job.barrier()
}

fn a_forgotten_one_keeps_guards_out_and_shares_with_epochs(job: &Job) -> Result<()> {
    let mut window = job.window::<usize>(1)?;
    if job.rank() == 1 {
        let open = window.open()?;
        open.fetch_add(0, 0, 1)?;
        mem::forget(open);
        job.barrier()?;
    } else {
        job.barrier()?;
        let guarded = within(Duration::from_millis(50), || window.local().map(drop));
        assert!(matches!(guarded, Err(Error::TimedOut { .. })), "{guarded:?}");
        assert_eq!(window.lock_all(|epoch| get_one(epoch, 0, 0))?, 1);
    }
    job.barrier()
}

on_every_fabric!(
    threads_share_a_table_in_a_struct,
    it_has_the_operations_of_an_epoch,
    closing_completes_and_gives_the_window_back,
    dropping_completes_and_unlocks,
);
on_every_fabric!(sizes [2]; a_forgotten_one_keeps_guards_out_and_shares_with_epochs);
