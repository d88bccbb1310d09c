//! The size of datagrams follows the path, which gives no sign but losing those that are too large.

use proptest::collection::vec;
use proptest::prelude::*;

use super::super::wire::{BASE_DATAGRAM, LEAST_DATAGRAM, MAX_DATAGRAM, aligned};
use super::network::{Network, Wire};
use super::*;

const JUMBO: usize = 8972;

/// The hosts would send `ceiling` bytes, and the path between them carries `largest`.
fn network(ceiling: usize, largest: usize, loss: f64) -> Network {
    let link = Wire { largest, ..Wire::lossy(loss) };
    let mut net = Network::new(settings(Protection::Trusted, STOCK_WINDOW), [link; 2], 1);
    net.ends.iter_mut().for_each(|end| end.stream.set_largest_datagram(ceiling));
    net
}

/// The size of datagrams after enough bulk data for any search.
fn settled_size(net: &mut Network) -> usize {
    (0..40).for_each(|_| _ = net.request_and_reply(100));
    net.ends[0].stream.datagram_size
}

#[test]
fn datagrams_grow_to_what_the_host_allows_after_one_trial() {
    for (ceiling, expected) in [(JUMBO, aligned(JUMBO)), (65_507, MAX_DATAGRAM)] {
        let mut net = network(ceiling, usize::MAX, 0.0);
        net.ends[0].write_full_chunks(2);
        net.run_for(micros(50));
        assert_eq!(net.ends[0].stream.datagram_size, expected);
        assert_eq!(settled_size(&mut net), expected);
        assert_eq!(net.ends[0].stream.retransmissions(), 0);
    }
}

#[test]
fn small_requests_draw_no_trial() {
    let mut net = network(JUMBO, JUMBO, 0.0);
    (0..100).for_each(|_| _ = net.request_and_reply(0));
    assert_eq!([net.ends[0].datagrams_sent, net.ends[1].datagrams_sent], [100; 2]);
}

#[test]
fn the_search_finds_a_silent_limit_without_losing_data() {
    for largest in [1472, 4000, 8000] {
        let mut net = network(JUMBO, largest, 0.0);
        assert_eq!(settled_size(&mut net), aligned(largest));
        assert_eq!(net.ends[0].stream.retransmissions(), 0);
        let vanished = net.too_large;
        settled_size(&mut net);
        assert!(vanished <= 30 && net.too_large == vanished, "{vanished}, {}", net.too_large);
    }
}

#[test]
fn a_black_hole_below_ethernet_is_found_from_the_start() {
    for largest in [1200, 1252, 1422] {
        for chunks in [1, 500] {
            let mut net = network(1472, largest, 0.0);
            net.request_and_reply(0);
            let elapsed = net.request_and_reply(chunks);
            println!("{chunks} chunks into a black hole of {largest}: {elapsed:?}");
            assert!(elapsed < millis(20));
            assert_eq!(settled_size(&mut net), aligned(largest));
        }
    }
}

#[test]
fn paths_narrower_than_ipv6_allows_carry_data_from_the_start_and_after_shrinking() {
    for largest in [228, 268, 548, 672, 1100] {
        for (has_shrunk, loss) in [(false, 0.0), (true, 0.0), (true, 0.05)] {
            let mut net = network(JUMBO, JUMBO, loss);
            if has_shrunk {
                settled_size(&mut net);
                net.ends[0].write_full_chunks(20);
            }
            net.links.iter_mut().for_each(|link| link.largest = largest);
            net.ends[0].write(1000);
            net.ends[0].stream.push();
            let elapsed = net.run_until(|net| {
                assert!(!net.ends[0].stream.is_stalled());
                net.ends[0].stream.unacknowledged_chunks() == 0
            });
            println!("into a black hole of {largest}, at a loss of {loss}: {elapsed:?}");
            assert!(elapsed < millis(500));
            if loss == 0.0 {
                assert_eq!(settled_size(&mut net), aligned(largest));
            }
        }
    }
}

#[test]
fn a_path_that_carries_only_heartbeats_stalls_after_the_time_out() {
    for len in [100, 1400] {
        let mut net = network(1472, 100, 0.0);
        net.request_and_reply(0);
        net.ends[0].write(len);
        net.ends[0].stream.push();
        let elapsed = net.run_until(|net| net.ends[0].stream.is_stalled());
        let timeout = net.ends[0].stream.liveness.timeout();
        assert!((timeout..timeout + millis(500)).contains(&elapsed), "{elapsed:?}");
    }
}

#[test]
fn a_path_that_shrinks_is_followed_down_and_later_up() {
    let mut net = network(JUMBO, JUMBO, 0.0);
    assert_eq!(settled_size(&mut net), aligned(JUMBO));
    net.ends[0].write_full_chunks(200);
    net.run_for(micros(100));
    net.links[0].largest = 1472;
    let elapsed = net.run_until_acknowledged();
    println!("200 jumbo chunks through a path that shrank: {elapsed:?}");
    assert!(elapsed < millis(20));
    assert_eq!(settled_size(&mut net), aligned(1472));

    net.links[0].largest = JUMBO;
    net.run_for(Duration::from_secs(31));
    assert_eq!(settled_size(&mut net), aligned(JUMBO));
}

#[test]
fn a_limit_that_the_host_learns_of_holds_at_once() {
    let mut net = network(JUMBO, JUMBO, 0.0);
    settled_size(&mut net);
    net.ends[0].write_full_chunks(200);
    net.links[0].largest = 1472;
    net.ends[0].stream.set_largest_datagram(1472);
    net.run_until_acknowledged();
    assert_eq!((net.too_large, net.ends[0].stream.retransmissions()), (0, 0));
}

#[test]
fn neither_loss_nor_a_pause_is_taken_for_a_black_hole() {
    let mut net = network(JUMBO, JUMBO, 0.1);
    settled_size(&mut net);
    for _ in 0..50 {
        net.ends[1].is_stopped = true;
        net.ends[0].write_full_chunks(100);
        net.run_for(millis(200));
        net.ends[1].is_stopped = false;
        net.run_until(|net| {
            assert!(net.ends[0].stream.datagram_size > BASE_DATAGRAM);
            net.ends[0].stream.unacknowledged_chunks() == 0
        });
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn frames_arrive_once_and_in_order_however_the_path_changes(
        loss in prop_oneof![Just(0.0), 0.0..0.3],
        jitter in prop_oneof![Just(0), 0..100u64],
        changes in vec((prop_oneof![LEAST_DATAGRAM..1200, 1200..17_000usize], any::<bool>(), 0..2usize, 1..60usize, 0..5000u64), 1..12),
        seed: u64,
    ) {
        let link = Wire { jitter: micros(jitter), duplication: loss, ..Wire::lossy(loss) };
        let mut net = Network::new(encrypted(), [link; 2], seed);
        net.ends.iter_mut().for_each(|end| end.stream.set_largest_datagram(usize::MAX));
        let mut written = [0; 2];
        for (largest, is_told, from, chunks, pause) in changes {
            net.links[from].largest = largest;
            if is_told {
                net.ends[from].stream.set_largest_datagram(largest);
            }
            net.ends[from].write_full_chunks(chunks);
            written[from] += chunks as u64;
            net.run_for(micros(pause));
        }
        net.run_until_acknowledged();
        prop_assert_eq!([net.ends[1].frames_received, net.ends[0].frames_received], written);
    }
}
