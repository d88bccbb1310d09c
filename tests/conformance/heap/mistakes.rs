//! Calls that are refused, after which the heap works as before.

use farside::{Error, GlobalPtr, Job, Op, Result};

use super::{Node, assert_bad, gather, right};

fn pointers_to_nowhere_are_refused(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    let block = heap.alloc_symmetric::<u64>(1)?.on(right(job));
    let nowhere = [
        (GlobalPtr::NULL, "null"),
        (GlobalPtr::<Node>::NULL.field(|it| &it.value), "null"),
        (block + (1 << 30), "outside"),
        (block + (1 << 33), "outside"),
        (block - 1, "outside"),
        (block.on(job.size()), "outside"),
        (block.on(1 << 20), "outside"),
        (GlobalPtr::from_bits(u64::MAX - 7), "outside"),
    ];
    for (at, problem) in nowhere {
        assert_bad(heap.write(at, 1), problem);
        assert_bad(heap.read(at), problem);
        assert_bad(heap.add(at, 1), problem);
        assert_bad(heap.compare_swap(at, 0, 1), problem);
        assert_bad(heap.accumulate(at, Op::Sum, &[1]), problem);
        assert_bad(heap.start_get(at, vec![0]), problem);
        assert_bad(heap.start_fetch_add(at, 1), problem);
        assert_bad(heap.wait_until(at, None, |_| true), "");
    }
    assert_bad(heap.put(block, &vec![1; 1 << 16]), "outside");
    assert_bad(heap.swap((block.cast::<u8>() + 4).cast(), 1_u64), "misaligned");
    assert!(matches!(heap.flush(job.size()), Err(Error::NoSuchRank { .. })));
    heap.flush_all()?;
    assert_eq!(heap.read(block)?, 0);
    job.barrier()
}

fn only_the_owner_frees_a_block_and_only_once(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    for len in [4, 4000] {
        let (block, shared) = (heap.alloc::<u64>(len)?, heap.alloc_symmetric::<u64>(len)?);
        let theirs = gather(job, block)?[right(job)];
        if theirs != block {
            assert_bad(heap.free(theirs), "another rank's");
        }
        assert_bad(heap.free(block + 2), "not the start");
        assert_bad(heap.free(shared), "symmetric");
        heap.free(GlobalPtr::<u64>::NULL)?;
        heap.free(block)?;
        assert_bad(heap.free(block), "freed already");
        assert_ne!(heap.alloc::<u64>(len)?, heap.alloc(len)?);

        let is_refused = |block| matches!(heap.free_symmetric(block), Err(Error::Refused { .. }));
        assert!(is_refused(if job.rank() == 0 { block } else { shared }));
        heap.free_symmetric(shared)?;
        assert!(is_refused(shared));
    }
    job.barrier()
}

fn a_block_past_the_limit_is_refused(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    for count in [1 << 40, usize::MAX] {
        assert!(matches!(heap.alloc::<u64>(count), Err(Error::Argument { .. })));
        assert!(matches!(heap.alloc_symmetric::<u64>(count), Err(Error::Refused { rank: 0, .. })));
    }
    assert_eq!(heap.read(heap.alloc_symmetric::<u8>(1)?.on(right(job)))?, 0);
    job.barrier()
}

on_every_fabric!(
    pointers_to_nowhere_are_refused,
    only_the_owner_frees_a_block_and_only_once,
    a_block_past_the_limit_is_refused,
);
