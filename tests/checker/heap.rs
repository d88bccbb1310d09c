//! Global pointers.

use farside::{GlobalPtr, Job, Result};

use super::{Fabric, checked};

fn a_pointer_is_published_before_its_data_is_flushed(job: &Job, fixed: bool) -> Result<()> {
    let heap = job.heap()?;
    let mailbox = heap.alloc_symmetric::<GlobalPtr<u64>>(1)?.on(1);
    if job.rank() == 0 {
        let letter = heap.alloc(1)?;
        heap.write(letter, 7)?; // here
        if fixed {
            heap.flush(0)?;
        }
        heap.swap(mailbox, letter)?;
    } else {
        let letter = heap.wait_until(mailbox, None, |it| !it.is_null())?;
        heap.read(letter)?; // here
    }
    job.barrier()
}

fn a_block_is_freed_while_another_rank_may_read_it(job: &Job, fixed: bool) -> Result<()> {
    let heap = job.heap()?;
    let mut block = [heap.alloc::<u64>(1)?];
    job.broadcast(0, &mut block)?;
    if job.rank() == 1 {
        heap.read(block[0])?; // here
    }
    if fixed {
        job.barrier()?;
    }
    if job.rank() == 0 {
        heap.free(block[0])?; // here
    }
    job.barrier()
}

caught_as! { Race in "heap.rs":
    a_pointer_is_published_before_its_data_is_flushed, 2,
        "race on bytes 0x1000000000..0x1000000008 of rank 0's part of the heap made at";
    a_block_is_freed_while_another_rank_may_read_it, 2, "rank 0: free at";
}

fn each_waits_for_the_other_s_flag(job: &Job, fixed: bool) -> Result<()> {
    let heap = job.heap()?;
    let (flag, other) = (heap.alloc_symmetric::<u64>(2)? + 1, 1 - job.rank());
    if fixed {
        heap.swap(flag.on(other), 1)?;
    }
    heap.wait_until(flag.on(job.rank()), Some(other), |it| it == 1)?; // here
    job.barrier()
}

caught_as! { Deadlock in "heap.rs":
    each_waits_for_the_other_s_flag, 2,
        "from rank 1 at byte 0x80000000008 of rank 0's part of the heap made at";
}

/// Only atomics order the block's lives, in which it has different types.
fn a_block_is_lent_freed_and_used_again(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    let mailbox = heap.alloc_symmetric::<GlobalPtr<u32>>(1)?.on(1);
    let mut first = None;
    for round in 0..4 {
        if job.rank() == 0 {
            let block = heap.alloc::<u32>(4)?;
            assert_eq!(*first.get_or_insert(block), block);
            heap.swap(mailbox, block)?;
            heap.wait_until(block + round % 2, None, |done| done == 1)?;
            heap.write(block.cast::<u64>(), 9)?;
            heap.free(block)?;
        } else {
            heap.wait_until(mailbox, None, |it| !it.is_null())?;
            let block = heap.swap(mailbox, GlobalPtr::NULL)?;
            heap.write(block + 3, heap.read(block + 2)? + 1)?;
            heap.flush(0)?;
            // It is not flushed, but the owner sees it.
            heap.add(block + round % 2, 1)?;
        }
    }
    heap.free_symmetric(mailbox)
}

passes!(a_block_is_lent_freed_and_used_again);
