//! Unflushed puts to one place are a race, which `--check` reports. Yet the later one wins.

use farside::{Epoch, Job, Layout, Result};

/// Two that are staged, and one that is too long for that.
const LENS: [usize; 3] = [1, 2, 3000];

fn a_threads_puts_to_one_place_are_never_reversed(job: &Job) -> Result<()> {
    let (mut window, size) = (job.window::<u64>(3000)?, job.size());
    let (to, from) = ((job.rank() + 1) % size, (job.rank() + size - 1) % size);
    let mut value = 0;
    for (first, second, kind) in
        LENS.iter().flat_map(|&a| LENS.map(|b| (0..4).map(move |kind| (a, b, kind)))).flatten()
    {
        value += 2;
        let body = |epoch: &Epoch<u64>| {
            epoch.put(to, 0, &vec![value; first])?;
            let (later, all) = (vec![value + 1; second], Layout::contiguous(0, second));
            match second {
                2 if first == 1 => epoch.put_layout(to, 0, &all, &later, &all),
                _ => epoch.put(to, 0, &later),
            }
        };
        match kind {
            0 => window.fence(|epoch| body(epoch))?,
            1 => window.lock(to, |epoch| body(epoch))?,
            2 => window.lock_all(|epoch| body(epoch))?,
            _ => window.post(&[from], |exposed| exposed.start(&[to], |epoch| body(epoch)))?,
        }
        job.barrier()?;
        assert_eq!(window.local()?[0], value + 1, "{first} and then {second}, in epoch {kind}");
        job.barrier()?;
    }
    Ok(())
}

on_every_fabric!(a_threads_puts_to_one_place_are_never_reversed);
