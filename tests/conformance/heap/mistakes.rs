//! Calls that are refused, after which the heap works as before.

use std::{
    mem,
    panic::{self, AssertUnwindSafe},
};

use farside::{Error, GlobalPtr, Job, Op, Pod, Result, Zeroable};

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

#[test]
fn a_field_lies_within_its_value_or_is_null() {
    let node = GlobalPtr::<Node>::from_bits(1 << 36);
    assert!(node.field(|it| Box::leak(Box::new(*it))).is_null());
    assert!(node.cast::<()>().field(|_| &0_u8).is_null());
    let end = node.field(|it| <&[u16; 0]>::try_from(&it.small[4..]).unwrap());
    assert_eq!((end.cast(), end + usize::MAX, end.offset_from(end)), (node + 1, end, 0));
    let bytes = node.field(|it| bytemuck::cast_ref::<_, [u8; 8]>(&it.value));
    assert_eq!(bytes.cast(), node.field(|it| &it.value));
    assert_eq!(node + usize::MAX + 1, node);
}

fn an_overaligned_type_is_copied_but_not_allocated(job: &Job) -> Result<()> {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C, align(8192))]
    struct Pages([u8; 8192]);

    let heap = job.heap()?;
    assert!(matches!(heap.alloc::<Pages>(1), Err(Error::Argument { .. })));
    let odd = (heap.alloc_symmetric::<u8>(8193)?.on(right(job)) + 1).cast::<Pages>();
    heap.write(odd, Pages([3; 8192]))?;
    heap.flush_all()?;
    assert!(heap.start_get(odd, vec![Pages::zeroed()])?.wait()?[0].0 == [3; 8192]);
    assert_eq!(heap.read(odd.field(|it| &it.0[8191]))?, 3);
    job.barrier()
}

fn it_outlasts_forgotten_requests_and_a_condition_that_uses_it_and_panics(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    let own = heap.alloc_symmetric::<u64>(20_000)?;
    let theirs = own.on(right(job));
    mem::forget(heap.start_fetch_add(theirs, 1)?);
    let condition = |_| {
        heap.fetch_add(theirs, 1).and_then(|_| heap.free(heap.alloc_value(0_u8)?)).unwrap();
        panic::resume_unwind(Box::new("on purpose"))
    };
    let waited = panic::catch_unwind(AssertUnwindSafe(|| heap.wait_until(own, None, condition)));
    assert!(waited.is_err());
    heap.wait_until(own, None, |count| count == 2)?;
    mem::forget(heap.start_get(theirs, vec![0; 20_000])?);
    drop(heap);
    job.barrier()
}

on_every_fabric!(
    an_overaligned_type_is_copied_but_not_allocated,
    it_outlasts_forgotten_requests_and_a_condition_that_uses_it_and_panics,
    pointers_to_nowhere_are_refused,
    only_the_owner_frees_a_block_and_only_once,
    a_block_past_the_limit_is_refused,
);
