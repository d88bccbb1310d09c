//! Sweeps our copy and the C library's over sizes and relative alignments. It fails if ours has a
//! cliff: a distance at which it is less than half as fast as at the median one.

use std::{hint::black_box, process::ExitCode, time::Instant};

use farside_os::cpu::copy;

const PAGE: usize = 4096;
const LONGEST: usize = 6 << 20;

/// The best of some rounds, in GB/s.
fn speed(copy: fn(&mut [u8], &[u8]), target: &mut [u8], source: &[u8]) -> f64 {
    let repeats = 1 + 200_000 / source.len();
    let round = |_| {
        let began = Instant::now();
        (0..repeats).for_each(|_| copy(black_box(target), black_box(source)));
        (repeats * source.len()) as f64 / began.elapsed().as_nanos() as f64
    };
    (0..5).map(round).fold(0.0, f64::max)
}

/// The least and the median speed, over the distances modulo a page.
fn sweep(copy: fn(&mut [u8], &[u8]), room: &mut [u8], source: &[u8]) -> [f64; 2] {
    let level = source.as_ptr().addr().wrapping_sub(room.as_ptr().addr()) % PAGE;
    let distances = (0..72).chain((72..PAGE).step_by(101)).chain(PAGE - 16..PAGE);
    let mut speeds: Vec<_> =
        distances.map(|it| speed(copy, &mut room[level + it..][..source.len()], source)).collect();
    speeds.sort_by(f64::total_cmp);
    [speeds[0], speeds[speeds.len() / 2]]
}

fn main() -> ExitCode {
    let (source, mut room) = (vec![1; LONGEST], vec![2; LONGEST + 2 * PAGE]);
    let mut status = ExitCode::SUCCESS;
    println!("GB/s at the worst and the median distance\n   bytes      farside    C library");
    for len in
        std::iter::successors(Some(24), |len| Some(len * 3 + 1)).take_while(|&it| it < LONGEST)
    {
        let [least, median] = sweep(copy::slice, &mut room, &source[..len]);
        let theirs = sweep(<[u8]>::copy_from_slice, &mut room, &source[..len]);
        println!("{len:8} {least:6.1}{median:6.1} {:6.1}{:6.1}", theirs[0], theirs[1]);
        if least < median / 2.0 {
            status = ExitCode::FAILURE;
        }
    }
    status
}
