//! Put and get.

use farside_dsm::{Batch, Error};

use crate::support::{Fabric, contents, in_parallel, pattern};

on_every_fabric!(
    every_size_moves_exactly_its_bytes,
    one_flush_completes_many_small_puts,
    threads_share_an_import,
    a_bad_range_is_refused_and_writes_nothing,
);

fn every_size_moves_exactly_its_bytes(fabric: Fabric) {
    const MARGIN: usize = 16;
    // Around the inlined copies, a datagram, a batch of datagrams, and the streaming copy.
    let large = [4096, 65_535, 65_536, (256 << 10) - 1, 256 << 10, (1 << 20) + 13, (4 << 20) + 1];
    let pair = fabric.pair(5 << 20);
    for len in (0..=70).chain(1340..=1480).chain(large) {
        let (offset, data) = (MARGIN + len % 13, pattern(len, len));
        let mut expected = vec![0; offset + len + MARGIN];
        pair.segment.put(0, &expected).unwrap();
        pair.segment.flush().unwrap();
        expected[offset..][..len].copy_from_slice(&data);

        pair.remote.put(offset, &data).unwrap();
        pair.remote.flush().unwrap();
        let mut landed = vec![0xee; expected.len()];
        pair.segment.get(0, &mut landed).unwrap();
        assert!(landed == expected, "a put of {len} bytes");

        let mut fetched = vec![0; expected.len()];
        pair.remote.get(offset, &mut fetched[offset..][..len]).unwrap();
        assert!(fetched == expected, "a get of {len} bytes");
    }
}

fn one_flush_completes_many_small_puts(fabric: Fabric) {
    let (pair, data) = (fabric.pair(600_000), pattern(600_000, 0));
    for (index, piece) in data.chunks(3).enumerate() {
        pair.remote.put(3 * index, piece).unwrap();
    }
    pair.remote.start_flush().wait().unwrap();
    assert!(contents(&pair.segment) == data);
}

fn threads_share_an_import(fabric: Fabric) {
    const PART: usize = 20_000;
    let pair = fabric.pair(4 * PART);
    in_parallel(0..4, |part, _| {
        for round in 0..20 {
            let (data, mut fetched) = (pattern(PART, 20 * part + round), vec![0; PART]);
            pair.remote.put(part * PART, &data).unwrap();
            pair.remote.flush().unwrap();
            pair.remote.get(part * PART, &mut fetched).unwrap();
            assert!(fetched == data, "round {round} of thread {part}");
        }
    });
}

fn a_bad_range_is_refused_and_writes_nothing(fabric: Fabric) {
    let pair = fabric.pair(100);
    for range in [(100, 1), (99, 2), (101, 0), (0, 101), (usize::MAX, 1), (usize::MAX - 7, 16)] {
        let mut bytes = vec![1; range.1];
        for result in [pair.remote.put(range.0, &bytes), pair.remote.get(range.0, &mut bytes)] {
            assert_fails!(
                result,
                Error::OutOfBounds { offset, len, segment_len: 100, .. } if (offset, len) == range
            );
        }
        assert!(bytes.iter().all(|&byte| byte == 1));
    }
    pair.remote.put(100, &[]).unwrap();
    pair.remote.flush().unwrap();
    assert_eq!(contents(&pair.remote), [0; 100]);
}

#[test]
fn a_batch_is_applied_unless_it_is_cut_short_or_out_of_bounds() {
    let [node] = Fabric::Shm.nodes();
    let (segment, mut batch) = (node.export(8).unwrap(), Batch::new());
    assert!(!batch.put(0, &[0; Batch::CAPACITY]) && batch.is_empty());
    assert!(batch.put(5, b"abc"));
    let whole = batch.as_bytes();
    for len in 1..whole.len() {
        assert_fails!(segment.apply(&whole[..len]), Error::InvalidRequest { .. });
    }
    for offset in [6, 1 << 30, usize::MAX] {
        let mut outside = Batch::new();
        assert!(outside.put(offset, b"xyz"));
        assert_fails!(segment.apply(outside.as_bytes()), Error::InvalidRequest { .. });
    }
    assert_eq!(contents(&segment), [0; 8]);
    segment.apply(whole).unwrap();
    assert_eq!(contents(&segment), b"\0\0\0\0\0abc");
}
