//! Times a heap's allocator, and its accesses beside those of an open window.
//!
//! `cargo bench --bench heap` starts two ranks, of which one works and the other waits.

use std::{hint::black_box, time::Instant};

use farside::{GlobalPtr, Heap, Result, Transport};

const ROUNDS: usize = 7;
/// The elements that accesses go through.
const LEN: usize = 1024;
/// Blocks that are in use meanwhile.
const LIVE: usize = 10_000;

fn main() -> Result<()> {
    farside::launch(2, |job| {
        let (heap, window) = (job.heap()?, job.window::<u64>(LEN)?.open()?);
        let block = heap.alloc_symmetric::<u64>(LEN)?.on(1);
        if job.rank() == 0 {
            allocation(&heap)?;
            let calls = if job.transport_to(1)? == Transport::Shm { 200_000 } else { 1000 };
            println!("\n{:<24}{:>9}{:>9}", "ns", "heap", "window");
            macro_rules! compare {
                ($name:literal, |$at:ident| $heap:expr, $window:expr) => {
                    let heap = time(calls, |$at| $heap)?;
                    let window = time(calls, |$at| $window)?;
                    println!("{:<24}{heap:>9.1}{window:>9.1}", $name);
                };
            }
            let mut out = [0];
            compare!("put", |at| heap.write(block + at, 1), window.put(1, at, &[1]));
            compare!(
                "put and flush",
                |at| heap.write(block + at, 1).and_then(|()| heap.flush(1)),
                window.put(1, at, &[1]).and_then(|()| window.flush(1))
            );
            compare!("get", |at| heap.get(block + at, &mut out), window.get(1, at, &mut out));
            compare!("fetch_add", |at| heap.fetch_add(block + at, 1), window.fetch_add(1, at, 1));
            compare!(
                "start_fetch_add, wait",
                |at| heap.start_fetch_add(block + at, 1)?.wait(),
                window.start_fetch_add(1, at, 1)?.wait()
            );
            compare!("add", |at| heap.add(block + at, 1), window.add(1, at, 1));
        }
        heap.flush_all().and_then(|()| job.barrier())
    })
}

/// Each step frees a random block, and allocates one of a random size in its place.
fn allocation(heap: &Heap) -> Result<()> {
    println!("{:<24}{:>9}{:>9}", "ns to free and allocate", "zeroed", "raw");
    for sizes in [24..=24, 1..=1024, 1025..=4096] {
        let mut random = fastrand::Rng::with_seed(1);
        let mut blocks = vec![GlobalPtr::<u8>::NULL; LIVE];
        let mut replace = |alloc: &dyn Fn(usize) -> Result<GlobalPtr<u8>>| {
            time(5 * LIVE, |_| {
                let block = &mut blocks[random.usize(..LIVE)];
                heap.free(*block)?;
                alloc(random.usize(sizes.clone())).map(|new| *block = new)
            })
        };
        let zeroed = replace(&|size| heap.alloc(size))?;
        let raw = replace(&|size| heap.untyped().alloc(size, 8).map(GlobalPtr::from_address))?;
        println!("{:<24}{zeroed:>9.1}{raw:>9.1}", format!("{sizes:?} bytes"));
        blocks.into_iter().try_for_each(|block| heap.free(block))?;
    }
    Ok(())
}

/// The median of the rounds, in nanoseconds for each call.
fn time<R>(calls: usize, mut call: impl FnMut(usize) -> Result<R>) -> Result<f64> {
    let mut times = [0.0; ROUNDS];
    for time in &mut times {
        let start = Instant::now();
        for nth in 0..calls {
            black_box(call(black_box(nth % LEN))?);
        }
        *time = start.elapsed().as_secs_f64() * 1e9 / calls as f64;
    }
    times.sort_by(f64::total_cmp);
    Ok(times[ROUNDS / 2])
}
