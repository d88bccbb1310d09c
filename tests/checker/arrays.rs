//! Mistakes with arrays and their caches.

use farside::array::{Array, Distribution};
use farside::{Job, Result};

fn two_ranks_put_to_one_element(job: &Job, fixed: bool) -> Result<()> {
    let mut array = Array::<u64, 2>::new(job, [6, 8], &Distribution::cyclic())?;
    let column = 4 + usize::from(fixed) * job.rank();
    array.fence(|access| {
        access.put([3..4, column..column + 1], &[1]) // here
    })
}

fn an_acquire_is_forgotten(job: &Job, fixed: bool) -> Result<()> {
    let mut array = Array::<u64, 1>::new(job, [1024], &Distribution::block())?;
    array.cached(Default::default(), |cache| {
        cache.load([5])?;
        cache.barrier()?;
        if job.rank() == 0 {
            cache.store([5], 42)?; // here
            cache.release()?;
        }
        job.barrier()?;
        if fixed {
            cache.acquire()?;
        }
        cache.load([5]).map(drop) // here
    })
}

caught_as! { Race in "arrays.rs":
    two_ranks_put_to_one_element, 2, "race on element [3, 4] of rank";
    an_acquire_is_forgotten, 2, "for lack of an acquire, on element [5] of rank 0's part of the array";
}
