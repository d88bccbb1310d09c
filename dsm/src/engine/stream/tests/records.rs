//! A record is delivered whole, once, and only if it is authentic, however its pieces fare.

use proptest::collection::vec;
use proptest::prelude::*;

use super::super::recovery::CAUTIOUS_CHUNKS;
use super::super::{BACKLOG_BYTES, Bulk, Statistics, first_unit};
use super::network::{Network, Wire};
use super::*;

const LEN: usize = 20_000;

/// No byte is 0, or one that marks a piece.
fn contents(len: usize) -> Vec<u8> {
    (0..len).map(|at| (1 + at % 251) as u8).collect()
}

/// The datagrams of a record.
fn send_record(stream: &mut Stream, now: Instant, record: &[u8]) -> Vec<Vec<u8>> {
    assert!(stream.record_room(record.len()).unwrap() >= record.len());
    stream.write_record(|head| head.extend(&record[..5]), Bulk::Lent(&record[5..]));
    drain(stream, now)
}

/// The records that datagrams deliver when they arrive end to end, without their padding.
fn arrive(stream: &mut Stream, now: Instant, datagrams: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let (mut rest, mut delivered) = (&mut datagrams.concat()[..], Vec::new());
    while let Ok((_, len)) = first_unit(rest) {
        let unit = rest.split_off_mut(..len).unwrap();
        let _ = stream.receive(now, unit, &mut [0; MAX_BATCH_BYTES], |record| {
            delivered.push(record[..record.iter().rposition(|&it| it != 0).unwrap() + 1].to_vec());
            true
        });
    }
    delivered
}

/// Carries everything until the sender has no more, and gives what is delivered.
fn repair([a, b]: &mut [Stream; 2], mut now: Instant) -> Vec<Vec<u8>> {
    let mut delivered = Vec::new();
    for _ in 0..20 {
        now += millis(5);
        arrive(a, now, &drain(b, now));
        delivered.extend(arrive(b, now, &drain(a, now)));
    }
    assert_eq!(a.unacknowledged_chunks(), 0);
    delivered
}

#[test]
fn every_length_around_a_pieces_end_arrives_at_once() {
    for settings in each_suite(Suite::AesGcm).chain([settings(Protection::Trusted, 0)]) {
        let (now, protection) = (Instant::now(), settings.protection);
        let [mut a, mut b] = acquainted(&Settings { receive_window: 2048, ..settings }, now);
        let most = a.record_room(usize::MAX).unwrap();
        for len in (10 * 1408 - 40..10 * 1408 + 5).chain([most]) {
            let datagrams = send_record(&mut a, now, &contents(len));
            let is_visible = datagrams[1].windows(16).any(|bytes| *bytes == contents(16));
            assert_eq!(is_visible, protection == Protection::Trusted);
            assert_eq!(arrive(&mut b, now, &datagrams), [contents(len)]);
            assert!(arrive(&mut b, now, &datagrams).is_empty(), "a replay was delivered");
            b.acknowledge_now();
            arrive(&mut a, now, &drain(&mut b, now));
        }
        assert_eq!((a.retransmissions(), a.unacknowledged_chunks()), (0, 0));
    }
}

#[test]
fn shared_bytes_are_read_once_and_sealed_like_lent_ones() {
    for settings in each_suite(Suite::AesGcm).chain([settings(Protection::Trusted, STOCK_WINDOW)]) {
        let (now, record, reads) = (Instant::now(), contents(LEN), std::cell::Cell::new(0));
        let [[mut a, _], [mut twin, _]] = [(); 2].map(|()| acquainted(&settings, now));
        let read = |out: &mut [u8]| {
            reads.set(reads.get() + 1);
            out.copy_from_slice(&record[5..]);
        };
        a.write_record(|head| head.extend(&record[..5]), Bulk::Shared(&read, &mut [0; LEN - 5]));
        assert!(drain(&mut a, now) == send_record(&mut twin, now, &record));
        assert_eq!(reads.get(), 1);
    }
}

#[test]
fn ends_with_different_suites_exchange_records() {
    let now = Instant::now();
    let lesser = Settings { suite: Suite::AesGcm, ..encrypted() };
    let ([a, _], [_, b]) = (pair(&encrypted(), now), pair(&lesser, now));
    let mut ends = introduce([a, b], now);
    for from in [0, 1] {
        let datagrams = send_record(&mut ends[from], now, &contents(LEN));
        assert_eq!(arrive(&mut ends[1 - from], now, &datagrams), [contents(LEN)]);
    }
}

#[test]
fn bare_pieces_draw_no_answer_and_may_come_apart() {
    let now = Instant::now();
    let [mut a, mut b] = acquainted(&encrypted(), now);
    let datagrams = send_record(&mut a, now, &contents(LEN));
    assert!(arrive(&mut b, now, &datagrams[..3]).is_empty());
    assert!(arrive(&mut b, now, &datagrams[2..3]).is_empty());
    assert!(drain(&mut b, now + millis(50)).is_empty());
    assert_eq!(arrive(&mut b, now + millis(50), &datagrams[3..]), [contents(LEN)]);
    assert!(b.assembly.is_none());
}

#[test]
fn equal_records_share_no_keystream() {
    for settings in each_suite(Suite::AesGcm) {
        let now = Instant::now();
        let [mut a, _] = acquainted(&settings, now);
        let [first, second] = [(); 2].map(|()| send_record(&mut a, now, &contents(LEN)));
        assert_ne!(first[0][64..80], second[0][64..80]);
    }
}

#[test]
fn a_forged_piece_is_counted_and_costs_a_resend() {
    for settings in each_suite(Suite::AesGcm) {
        let now = Instant::now();
        let mut ends = acquainted(&settings, now);
        let mut datagrams = send_record(&mut ends[0], now, &contents(LEN));
        datagrams[4][500] ^= 1;
        assert!(arrive(&mut ends[1], now, &datagrams).is_empty());
        let mut statistics = Statistics::default();
        ends[1].count_into(&mut statistics);
        assert_eq!(statistics.wrong_key, datagrams.len() as u64 - 1);
        assert_eq!(repair(&mut ends, now), [contents(LEN)]);
    }
}

#[test]
fn a_record_that_is_cut_anew_does_not_open() {
    for settings in each_suite(Suite::AesGcm) {
        let now = Instant::now();
        let mut ends = acquainted(&settings, now);
        let datagrams = send_record(&mut ends[0], now, &contents(LEN));
        let (last, bare) = datagrams.split_last().unwrap();
        let joined = bare.chunks(2).enumerate().map(|(nth, two)| {
            let mut datagram =
                [&bare[bare.len() / 2 + nth][..64], &two[0][64..], &two[1][64..]].concat();
            (datagram[26], datagram[63]) = (nth as u8, 2 * datagram[63]);
            datagram
        });
        assert!(
            arrive(&mut ends[1], now, &joined.chain([last.clone()]).collect::<Vec<_>>()).is_empty()
        );
        assert!(ends[1].counts.forged > 0, "the pieces were not even tried");
        assert_eq!(repair(&mut ends, now), [contents(LEN)]);
    }
}

#[test]
fn a_refused_record_is_offered_again_before_later_ones() {
    let now = Instant::now();
    let [mut a, mut b] = acquainted(&encrypted(), now);
    let (scratch, mut delivered) = (&mut [0; MAX_BATCH_BYTES], Vec::new());
    for len in [LEN, LEN + 1] {
        let mut unit = send_record(&mut a, now, &contents(len)).concat();
        b.receive(now, &mut unit, scratch, |_| false).unwrap();
    }
    b.resume(scratch, |_| false);
    assert!(b.is_paused());
    b.resume(scratch, |record| {
        delivered.push(record.to_vec());
        true
    });
    assert_eq!(delivered, [contents(LEN), contents(LEN + 1)]);
}

#[test]
fn pieces_go_in_packets_after_a_loss_and_bare_again_later() {
    let mut net = Network::new(settings(Protection::Trusted, 2048), [Wire::LOOPBACK; 2], 1);
    let bare_share = |net: &mut Network, loss, chunks: usize| {
        let before = net.ends[0].bare_pieces_sent;
        net.links[0].loss = loss;
        net.request_and_reply(chunks);
        (net.ends[0].bare_pieces_sent - before) as f64 / chunks as f64
    };
    net.request_and_reply(0);
    assert!(bare_share(&mut net, 0.0, 700) > 0.95);
    bare_share(&mut net, 0.01, 700);
    assert_eq!(bare_share(&mut net, 0.01, 700), 0.0);
    assert!(bare_share(&mut net, 0.0, CAUTIOUS_CHUNKS) < 0.01);
    assert!(bare_share(&mut net, 0.0, 700) > 0.0);
}

#[test]
fn short_records_hold_no_more_memory_than_chunks() {
    let now = Instant::now();
    let [mut a, _] = acquainted(&encrypted(), now);
    let (record, mut chunks) = (contents(LEN), 0);
    while a.has_room() {
        if a.record_room(LEN).is_some() {
            a.write_record(|_| (), Bulk::Lent(&record));
        } else {
            a.chunk(1400).extend(&record[..1400]);
            chunks += 1;
        }
    }
    let held = a.outbox.records() * MAX_BATCH_BYTES + chunks * a.chunk_capacity();
    assert!((BACKLOG_BYTES * 9 / 10..=BACKLOG_BYTES).contains(&held), "{held}");
}

#[derive(Clone, Debug)]
enum Mishap {
    Flip(usize, u8),
    Drop,
    Repeat,
    Swap(usize),
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn records_arrive_intact_whatever_befalls_their_datagrams(
        mishaps in vec((0..1000usize, prop_oneof![
            (prop_oneof![0..64usize, 0..1472usize], 0..8u8).prop_map(|(at, bit)| Mishap::Flip(at, bit)),
            Just(Mishap::Drop),
            Just(Mishap::Repeat),
            (0..1000usize).prop_map(Mishap::Swap),
        ]), 1..4),
        together in 1..50usize,
        suite in prop_oneof![Just(Suite::AesGcm), Just(Suite::BEST_BUILT)],
    ) {
        let now = Instant::now();
        let mut ends = acquainted(&Settings { suite, ..encrypted() }, now);
        let records = [LEN, LEN + 1, LEN + 2].map(contents);
        let mut datagrams: Vec<_> =
            records.iter().flat_map(|record| send_record(&mut ends[0], now, record)).collect();
        for (nth, mishap) in mishaps {
            let (nth, count) = (nth % datagrams.len(), datagrams.len());
            match mishap {
                Mishap::Flip(at, bit) => {
                    let at = at % datagrams[nth].len();
                    datagrams[nth][at] ^= 1 << bit;
                }
                Mishap::Drop => drop(datagrams.remove(nth)),
                Mishap::Repeat => datagrams.insert(nth, datagrams[nth].clone()),
                Mishap::Swap(other) => datagrams.swap(nth, other % count),
            }
        }
        let mut delivered: Vec<_> =
            datagrams.chunks(together).flat_map(|some| arrive(&mut ends[1], now, some)).collect();
        delivered.extend(repair(&mut ends, now));
        prop_assert!(delivered == records);
    }
}
