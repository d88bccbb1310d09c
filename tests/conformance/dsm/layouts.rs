//! Scatter, gather and accumulate along layouts.

use std::thread;

use bytemuck::{cast_slice, pod_collect_to_vec};
use farside_dsm::{Error, Layout, Node, Op, Placement, Transport};
use proptest::{collection::vec, prelude::*};

use crate::support::{Fabric, contents, in_parallel, in_time, key, pattern, seeded};

/// Every generated layout fits an array of this many elements.
const ELEMENTS: usize = 8000;

on_every_fabric!(
    scatter_and_gather_match_a_plain_array,
    an_element_that_is_named_twice_is_accumulated_twice,
    a_bad_place_is_refused_and_writes_nothing,
);

/// A layout without repeats, and the indices that it should name.
fn layouts() -> impl Strategy<Value = (Layout, Vec<usize>)> {
    let strided = (0..50_usize, 0..300_usize, 0..12_usize, 0..12_usize).prop_map(
        |(start, count, block, gap)| {
            let firsts = (0..count).map(|nth| start + nth * (block + gap));
            let indices = firsts.flat_map(|first| first..first + block).collect();
            (Layout::strided(start, count, block, block + gap), indices)
        },
    );
    let side = || (0..=20_usize, 0..=20_usize).prop_map(|(a, b)| a.min(b)..a.max(b));
    let subarray = [side(), side(), side()].prop_map(|sides| {
        let is_inside = |at: &usize| {
            sides.iter().zip([at / 400, at / 20 % 20, at % 20]).all(|(side, it)| side.contains(&it))
        };
        (Layout::subarray(&[20; 3], &sides).unwrap(), (0..ELEMENTS).filter(is_inside).collect())
    });
    let indexed = vec(0..ELEMENTS, 0..1500).prop_map(|mut indices| {
        let mut seen = vec![false; ELEMENTS];
        indices.retain(|&index| !std::mem::replace(&mut seen[index], true));
        (Layout::indexed(indices.clone()), indices)
    });
    prop_oneof![strided, subarray, indexed]
}

fn scatter_and_gather_match_a_plain_array(fabric: Fabric) {
    let pair = fabric.pair(16 + 12 * ELEMENTS);
    let checked = seeded(60).run(&(layouts(), 0..16_usize, 1..=12_usize), |(named, base, unit)| {
        let (layout, indices) = named;
        let (place, data) =
            (Placement { layout: &layout, base, unit }, pattern(indices.len() * unit, base));
        let mut expected = contents(&pair.segment);
        for (index, element) in indices.iter().zip(data.chunks(unit)) {
            expected[base + index * unit..][..unit].copy_from_slice(element);
        }
        pair.remote.scatter(place, &data).and_then(|()| pair.remote.flush()).unwrap();
        prop_assert!(contents(&pair.segment) == expected);
        let mut gathered = vec![0; data.len()];
        pair.remote.gather(place, &mut gathered).unwrap();
        prop_assert!(gathered == data);
        Ok(())
    });
    checked.unwrap();
}

fn an_element_that_is_named_twice_is_accumulated_twice(fabric: Fabric) {
    let (pair, mut old) = (fabric.pair(12), [9_u32; 3]);
    let place = Placement { layout: &Layout::indexed([2, 0, 2]), base: 0, unit: 4 };
    pair.remote.get_accumulate(place, Op::Sum, &[1, 2, 4], &mut old).unwrap();
    assert_eq!(old, [0, 0, 1]);
    assert_eq!(contents(&pair.segment), cast_slice::<u32, u8>(&[2, 0, 5]));
}

fn a_bad_place_is_refused_and_writes_nothing(fabric: Fabric) {
    let pair = fabric.pair(64);
    let attempts = |layout: &Layout, base| {
        let (place, remote) = (Placement { layout, base, unit: 8 }, &pair.remote);
        [
            remote.scatter(place, &[1; 16]),
            remote.gather(place, &mut [1; 16]),
            remote.accumulate(place, Op::Sum, &[1_u64; 2]),
            remote.get_accumulate(place, Op::Sum, &[1_u64; 2], &mut [0; 2]),
        ]
    };
    let outside = [
        (Layout::indexed([0, 8]), 0),
        (Layout::indexed([0, usize::MAX]), 0),
        (Layout::strided(0, 2, 1, usize::MAX / 8 + 1), 0),
        (Layout::contiguous(0, 2), 56),
        (Layout::contiguous(0, 2), usize::MAX - 7),
    ];
    for result in outside.iter().flat_map(|(layout, base)| attempts(layout, *base)) {
        assert_fails!(result, Error::OutOfBounds { .. });
    }
    for result in attempts(&Layout::contiguous(0, 3), 0) {
        assert_fails!(result, Error::WrongLength { layout: 24, buffer: 16, .. });
    }
    let misaligned = Placement { layout: &Layout::contiguous(0, 1), base: 4, unit: 8 };
    assert_fails!(pair.remote.accumulate(misaligned, Op::Sum, &[1_u64]), Error::OutOfBounds { .. });
    pair.remote.flush().unwrap();
    assert_eq!(contents(&pair.segment), [0; 64]);
}

#[test]
fn accumulates_by_shared_memory_and_by_udp_all_count() {
    // Over several stripes.
    const LEN: usize = 20_000;
    const ROUNDS: u32 = 100;
    in_time(|| {
        let key = key();
        let mut config = Fabric::Shm.config(&key);
        config.transport = Transport::Auto;
        let owner = Node::new(config).unwrap();
        let (segment, ones) = (owner.export(4 * LEN).unwrap(), vec![1_u32; LEN]);
        let place = Placement { layout: &Layout::contiguous(0, LEN), base: 0, unit: 4 };
        in_parallel([Fabric::Shm, Fabric::Udp, Fabric::Shm], |_, fabric| {
            let node = fabric.node(&key);
            let remote = node.import(&segment.handle()).unwrap();
            for _ in 0..ROUNDS {
                remote.accumulate(place, Op::Sum, &ones).and_then(|()| remote.flush()).unwrap();
                thread::yield_now();
            }
        });
        assert!(pod_collect_to_vec::<u8, u32>(&contents(&segment)) == vec![3 * ROUNDS; LEN]);
    });
}
