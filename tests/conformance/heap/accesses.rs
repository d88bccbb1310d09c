//! Puts, gets and atomics through global pointers.

use std::{mem, thread};

use farside::{GlobalPtr, Heap, Job, Messages, Op, Result, Zeroable, num_complex::Complex64};

use super::{Node, gather, left, right};

#[test]
fn a_pointer_is_one_word_with_arithmetic_and_fields() {
    assert_eq!(size_of::<GlobalPtr<Node>>(), 8);
    assert!(GlobalPtr::<Node>::zeroed().is_null() && GlobalPtr::<Node>::NULL.on(3).is_null());
    let node = GlobalPtr::<Node>::from_bits(1 << 36).on(5);
    let bytes = |field: GlobalPtr<u16>| field.cast::<u8>().offset_from(node.cast());
    assert_eq!(bytes((node + 2).field(|it| &it.small[1])), 2 * 24 + 18);
    assert_eq!(((node + 7 - 3).offset_from(node), node.offset_from(node + 1)), (4, -1));
    assert_eq!((node.rank(), (node + 9).on(2).rank()), (5, 2));
    assert!(node.field(|_| &7_u64).is_null());
    // Too large for a stack.
    assert_eq!(bytes(node.cast::<[u16; 1 << 24]>().field(|it| &it[1 << 23])), 1 << 24);
}

fn pointers_travel_in_messages_windows_and_the_heap(job: &Job) -> Result<()> {
    let (heap, messages) = (job.heap()?, Messages::new(job)?);
    let value = heap.alloc_value(job.rank())?;
    let outer = heap.alloc_value(value)?;
    messages.send(right(job), 0, &[outer])?;
    let mut sent = [GlobalPtr::<GlobalPtr<usize>>::NULL];
    messages.receive_into(left(job), 0, &mut sent)?;
    assert_eq!((sent[0].rank(), heap.read(heap.read(sent[0])?)?), (left(job), left(job)));

    let mut window = job.window::<GlobalPtr<usize>>(1)?;
    window.fence(|epoch| epoch.put(left(job), 0, &[value]))?;
    let stored = window.local()?[0];
    assert_eq!(heap.read(stored)?, right(job));
    job.barrier()
}

fn a_flush_completes_puts_to_several_segments(job: &Job) -> Result<()> {
    const LENS: [usize; 3] = [1, 40_000, 70_000];
    let heap = job.heap()?;
    let blocks = LENS.map(|len| gather(job, heap.alloc::<u64>(len).unwrap()).unwrap());
    let data = |rank: usize, len| Vec::from_iter((0..len as u64).map(|at| at << 8 | rank as u64));
    for round in 0..2 {
        for (blocks, len) in blocks.iter().zip(LENS) {
            heap.put(blocks[right(job)], &data(job.rank() + round, len))?;
        }
        if round == 0 { heap.flush(right(job)) } else { heap.flush_all() }?;
        job.barrier()?;
        for (blocks, len) in blocks.iter().zip(LENS) {
            let mut own = vec![0; len];
            heap.get(blocks[job.rank()], &mut own)?;
            assert!(own == data(left(job) + round, len));
            assert!(
                heap.start_get(blocks[right(job)], own)?.wait()? == data(job.rank() + round, len)
            );
        }
        job.barrier()?;
    }
    Ok(())
}

fn atomics_work_on_fields_of_every_width(job: &Job) -> Result<()> {
    let (heap, size) = (job.heap()?, job.size());
    let node = heap.alloc_symmetric::<Node>(1)?.on(0);
    let sums = heap.alloc_symmetric::<Complex64>(2)?.on(size - 1);
    let (value, small) = (node.field(|it| &it.value), node.field(|it| &it.small[0]));
    let started: Result<Vec<_>> = (0..5).map(|_| heap.start_fetch_add(value, 1)).collect();
    let last = heap.fetch_add(value, 1)?;
    let tickets: Result<Vec<_>> = started?.into_iter().map(|it| it.wait()).collect();
    assert!(tickets?.into_iter().chain([last]).is_sorted_by(|a, b| a < b));
    heap.start_fetch_op(small, Op::Or, 1 << job.rank()).map(mem::forget)?;
    heap.add(small + 1, 2)?;
    heap.update(small + 2, Op::Max, job.rank() as u16)?;
    heap.fetch_op(small + 3, Op::Sum, 3)?;
    heap.accumulate(sums, Op::Sum, &[Complex64::I, Complex64::ONE])?;
    heap.add(sums, Complex64::ONE)?;
    heap.flush_all()?;
    job.barrier()?;
    let (n, small) =
        (size as u16, [(1 << size) - 1, 2 * size as u16, size as u16 - 1, 3 * size as u16]);
    assert_eq!(heap.read(node)?, Node { next: GlobalPtr::NULL, value: 6 * u64::from(n), small });
    let n = f64::from(n);
    assert_eq!([heap.load(sums)?, heap.read(sums + 1)?], [Complex64::new(n, n), n.into()]);
    job.barrier()
}

fn started_swaps_move_pointers(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    let slot = heap.alloc_symmetric::<GlobalPtr<u8>>(1)?.on(right(job));
    let [first, second] = [heap.alloc(1)?, heap.alloc(1)?];
    let started = [
        heap.start_swap(slot, first)?,
        heap.start_compare_swap(slot, second, second)?,
        heap.start_compare_swap(slot, first, second)?,
    ];
    assert_eq!(started.map(|it| it.wait().unwrap()), [GlobalPtr::NULL, first, first]);
    assert_eq!(heap.swap(slot, GlobalPtr::NULL)?, second);
    job.barrier()
}

struct Stack {
    heap: Heap,
    top: GlobalPtr<GlobalPtr<Node>>,
}

impl Stack {
    fn push(&self, value: u64) -> Result<()> {
        loop {
            let next = self.heap.load(self.top)?;
            let node = self.heap.alloc_value(Node { next, value, small: [0; 4] })?;
            if self.heap.compare_swap(self.top, next, node)? == next {
                return Ok(());
            }
            self.heap.free(node)?;
        }
    }
}

fn threads_of_all_ranks_push_on_a_stack_in_a_struct(job: &Job) -> Result<()> {
    const EACH: u64 = 8;
    let heap = job.heap()?;
    let stack = &Stack { top: heap.alloc_symmetric(1)?.on(0), heap };
    thread::scope(|scope| {
        for first in (0..3).map(|thread| (3 * job.rank() as u64 + thread) * EACH) {
            scope.spawn(move || (first..first + EACH).for_each(|it| stack.push(it).unwrap()));
        }
    });
    job.barrier()?;
    let (mut values, mut at) = (Vec::new(), stack.heap.load(stack.top)?);
    while !at.is_null() {
        let node = stack.heap.read(at)?;
        assert_eq!(at.rank() as u64, node.value / EACH / 3);
        values.push(node.value);
        at = node.next;
    }
    values.sort_unstable();
    assert!(values.into_iter().eq(0..3 * EACH * job.size() as u64));
    job.barrier()
}

fn a_rank_waits_for_a_pointer_to_data(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    let mailbox = heap.alloc_symmetric::<GlobalPtr<usize>>(1)?;
    heap.swap(mailbox.on(right(job)), heap.alloc_slice(&[7, job.rank()])?)?;
    let letter = heap.wait_until(mailbox, Some(left(job)), |it| !it.is_null())?;
    assert_eq!(heap.read(letter + 1)?, left(job));
    job.barrier()
}

fn dropping_completes_accesses_and_leaves_blocks_to_the_others(job: &Job) -> Result<()> {
    let heap = job.heap()?;
    let block = heap.alloc_symmetric::<usize>(job.size())?;
    let own = gather(job, heap.alloc_value(job.rank())?)?;
    heap.write(block.on(0) + job.rank(), 10 + job.rank())?;
    if job.rank() == 0 {
        heap.flush(0)?;
        job.barrier()?;
        for (rank, &own) in own.iter().enumerate() {
            assert_eq!([heap.read(block + rank)?, heap.read(own)?], [10 + rank, rank]);
        }
    } else {
        drop(heap);
        job.barrier()?;
    }
    job.barrier()
}

fn mapped_bytes_have_plain_addresses(job: &Job) -> Result<()> {
    let heap = job.untyped_heap()?;
    let block = heap.alloc_symmetric_zeroed(100, 4096)?;
    if let Some(local) = heap.as_ptr(block.byte_add(3), 97)? {
        assert_eq!(local.addr().get() % 4096, 3);
        assert_eq!(heap.address_of(local.as_ptr()), Some(block.byte_add(3)));
    }
    assert_eq!(heap.address_of(&0), None);
    assert!(heap.as_ptr(block, 1 << 30).is_err() && heap.as_ptr(block, usize::MAX).is_err());
    match heap.as_ptr(block.on(right(job)), 1)? {
        // SAFETY: the byte is mapped, and nothing else uses it until the barrier.
        Some(theirs) => unsafe { theirs.write(9) },
        None => heap.put(block.on(right(job)), &[9]).and_then(|()| heap.flush_all())?,
    }
    job.barrier()?;
    assert_eq!(heap.fetch_op(block, Op::Keep, 0_u8)?, 9);
    heap.free_symmetric(block)?;
    job.barrier()
}

on_every_fabric!(
    pointers_travel_in_messages_windows_and_the_heap,
    a_flush_completes_puts_to_several_segments,
    atomics_work_on_fields_of_every_width,
    started_swaps_move_pointers,
    threads_of_all_ranks_push_on_a_stack_in_a_struct,
    a_rank_waits_for_a_pointer_to_data,
    dropping_completes_accesses_and_leaves_blocks_to_the_others,
    mapped_bytes_have_plain_addresses,
);
