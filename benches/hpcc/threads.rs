//! The loop of `farside kernel stencil` on threads that share both grids: `threads SIDE THREADS`.

use std::{env, process::ExitCode, slice, sync::Barrier, thread, time::Instant};

use farside_kernels::stencil::{FLOPS_PER_CELL, STEPS, Wave, sweep};
use serde_json::json;

/// A grid with a border of zeros, whose rows the threads take turns to read and write.
#[derive(Clone, Copy)]
struct Shared(*mut f64);

// SAFETY: only `run_band` follows the pointer, and says why that is sound.
unsafe impl Send for Shared {}

fn main() -> ExitCode {
    let numbers: Vec<usize> = env::args().filter_map(|argument| argument.parse().ok()).collect();
    let (side, threads) = match numbers[..] {
        [] => (5000, 2),
        [side @ 1..=1_000_000, threads @ 1..=1024] => (side, threads),
        _ => {
            eprintln!("usage: threads SIDE THREADS");
            return ExitCode::FAILURE;
        }
    };
    let (wave, width) = (Wave::new(side), side + 2);
    let [rows, columns] = [0, 1].map(|axis| wave.profile(axis, 0..side));
    let cells = || (0..side).flat_map(|i| (0..side).map(move |j| (i, j, (i + 1) * width + j + 1)));
    let mut grids = [(); 2].map(|()| vec![0.0; width * width]);
    for grid in &mut grids {
        cells().for_each(|(i, j, at)| grid[at] = rows[i] * columns[j]);
    }

    let shared = grids.each_mut().map(|grid| Shared(grid.as_mut_ptr()));
    let (barrier, start) = (&Barrier::new(threads), Instant::now());
    thread::scope(|scope| {
        for nth in 0..threads {
            let band = [nth, nth + 1].map(|it| side * it / threads);
            scope.spawn(move || run_band(shared, side, band, barrier));
        }
    });
    let seconds = start.elapsed().as_secs_f64();

    let (last, height) = (&grids[STEPS % 2], wave.height(STEPS));
    let verified = cells().all(|(i, j, at)| Wave::matches(height, rows[i] * columns[j], last[at]));
    let rate = (side * side * STEPS) as f64 * FLOPS_PER_CELL / seconds / 1e9;
    println!(
        "{}",
        json!({"verified": verified, "seconds": seconds, "rate": rate, "unit": "GFlop/s"})
    );
    ExitCode::from(u8::from(!verified))
}

fn run_band(grids: [Shared; 2], side: usize, [first, end]: [usize; 2], barrier: &Barrier) {
    let width = side + 2;
    for step in 0..STEPS {
        let [Shared(old), Shared(new)] = [step, step + 1].map(|it| grids[it % 2]);
        // SAFETY: both grids are `width` square and outlive the threads. Between two barriers, all
        // threads only read one grid, and each writes its own rows of the other.
        let (old, new) = unsafe {
            (
                slice::from_raw_parts(old.add(first * width), (end - first + 2) * width),
                slice::from_raw_parts_mut(new.add((first + 1) * width), (end - first) * width),
            )
        };
        sweep(old, new, width, 1..side + 1);
        barrier.wait();
    }
}
