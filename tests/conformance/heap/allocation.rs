//! Allocating and freeing, alone and together.

use std::thread;

use farside::{GlobalPtr, Job, Pod, Result, Zeroable};

use super::{assert_bad, gather, left, right};

fn threads_get_blocks_of_their_own(job: &Job) -> Result<()> {
    let heap = &job.heap()?;
    let churn = |mark: usize| -> Result<()> {
        let mut blocks = Vec::new();
        for nth in 0..700 {
            let data = vec![mark + nth; if nth % 50 == 0 { 3000 } else { nth % 9 }];
            blocks.push((heap.alloc_slice(&data)?, data));
            if nth % 4 == 3 {
                heap.free(blocks.swap_remove(nth * 7 % blocks.len()).0)?;
            }
        }
        for (block, data) in blocks {
            assert!(heap.start_get(block, vec![0; data.len()])?.wait()? == data);
        }
        Ok(())
    };
    thread::scope(|scope| (0..3).for_each(|it| _ = scope.spawn(move || churn(it << 20).unwrap())));
    job.barrier()
}

fn a_reused_block_is_zeroed_and_takes_no_more_memory(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    assert_eq!(heap.untyped().reserved()?, 0);
    for round in 0..40 {
        let len = [3, 200, 100_000, 5000][round % 4];
        let block = heap.alloc::<u8>(len)?;
        assert!(heap.start_get(block, vec![1; len])?.wait()? == vec![0; len]);
        // A free needs no flush of this rank's own writes.
        heap.put(block, &vec![7; len])?;
        heap.free(block)?;
    }
    assert!(heap.untyped().reserved()? <= 256 << 10);
    job.barrier()
}

fn blocks_are_aligned_for_their_types(job: &Job) -> Result<()> {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C, align(256))]
    struct Aligned([u8; 256]);

    let heap = job.heap()?;
    for count in [0, 1, 3, 9] {
        heap.alloc::<u8>(1100)?;
        assert_eq!(heap.alloc::<Aligned>(count)?.address().offset() % 256, 0);
        let page = heap.untyped().alloc(count, 4096)?;
        assert!(page.offset() % 4096 == 0 && heap.untyped().size_of(page)? >= count);
    }
    let nothing = heap.alloc_value(())?;
    assert_ne!(nothing, heap.alloc(5)?);
    heap.read(nothing).and_then(|()| heap.free(nothing))?;
    job.barrier()
}

fn symmetric_blocks_share_offsets_whatever_ranks_did_alone(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    let mut kept = GlobalPtr::NULL;
    for len in [1, 500, 50_000, 2, 90_000, 500] {
        for nth in 0..job.rank() {
            heap.alloc::<u8>(len * nth + 1)?;
        }
        let block = heap.alloc_symmetric::<usize>(len)?;
        assert!(gather(job, block)?.into_iter().eq((0..job.size()).map(|rank| block.on(rank))));
        assert_eq!(heap.read(block.on(right(job)) + (len - 1))?, 0);
        heap.write(block.on(right(job)) + (len - 1), job.rank() + 1)?;
        // It completes that put, as well as freeing the block before.
        heap.free_symmetric(kept.on(0))?;
        assert_eq!(heap.read(block + (len - 1))?, left(job) + 1);
        kept = block;
    }
    job.barrier()
}

/// The owner gives the segment back while the other rank has an update there to flush.
fn a_segment_that_is_given_back_fails_only_stale_pointers(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    let own = heap.alloc::<u64>(1)?;
    let theirs = gather(job, own)?[right(job)];
    heap.add(theirs, 1)?;
    heap.start_fetch_add(theirs, 1)?.wait()?;
    heap.wait_until(own, None, |count| count == 2)?;
    job.barrier()?;
    heap.free(own)?;
    let large = gather(job, heap.alloc::<u8>(300 << 10)?)?[right(job)];
    assert!(heap.untyped().reserved()? < 400 << 10);
    heap.flush(right(job))?;
    assert_bad(heap.load(theirs), "stale");
    heap.write(large, 1)?;
    heap.flush_all()?;
    job.barrier()
}

fn a_heap_of_a_team_names_its_ranks(job: &Job) -> Result<()> {
    let reversed = Vec::from_iter((0..job.size()).rev());
    let team = job.subset(&reversed)?.unwrap();
    let heap = team.heap()?;
    let block = heap.alloc_symmetric::<usize>(1)?;
    assert_eq!(block.rank(), team.rank());
    heap.swap(block, job.rank())?;
    team.barrier()?;
    assert_eq!(heap.load(block.on(0))?, job.size() - 1);
    job.barrier()
}

on_every_fabric!(
    threads_get_blocks_of_their_own,
    a_reused_block_is_zeroed_and_takes_no_more_memory,
    blocks_are_aligned_for_their_types,
    symmetric_blocks_share_offsets_whatever_ranks_did_alone,
    a_segment_that_is_given_back_fails_only_stale_pointers,
    a_heap_of_a_team_names_its_ranks,
);
