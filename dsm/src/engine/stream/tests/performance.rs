//! What the protocol costs in datagrams and simulated time. Processors are free in this model.

use super::network::{Network, Wire};
use super::*;

const MEBIBYTE_CHUNKS: usize = 743;

fn network(window: usize, link: Wire) -> Network {
    Network::new(settings(Protection::Trusted, window), [link; 2], 1)
}

/// The share of the link's rate reached by transfers of 1 MiB, each awaiting its reply.
fn bulk_efficiency(window: usize, link: Wire) -> f64 {
    let (mut net, transfers) = (network(window, link), 30);
    let elapsed: Duration = (0..transfers).map(|_| net.request_and_reply(MEBIBYTE_CHUNKS)).sum();
    (link.service_time * transfers * MEBIBYTE_CHUNKS as u32).div_duration_f64(elapsed)
}

#[test]
fn a_request_and_its_reply_are_one_datagram_each() {
    let mut net = network(STOCK_WINDOW, Wire::LOOPBACK);
    for _ in 0..1000 {
        assert!(net.request_and_reply(0) < micros(13));
    }
    assert_eq!([net.ends[0].datagrams_sent, net.ends[1].datagrams_sent], [1000; 2]);
}

#[test]
fn bulk_goes_in_full_batches_without_stalling() {
    for window in [STOCK_WINDOW, 2048] {
        let mut net = network(window, Wire::LOOPBACK);
        net.request_and_reply(0);
        let elapsed = net.request_and_reply(MEBIBYTE_CHUNKS);
        assert!(elapsed < micros(MEBIBYTE_CHUNKS as u64 + 15), "{elapsed:?}");
        assert_eq!(net.ends[0].batches_sent - 1, MEBIBYTE_CHUNKS.div_ceil(44) as u64);
        assert!(net.ends[1].datagrams_sent <= net.ends[0].batches_sent);
        assert_eq!(net.ends[0].stream.retransmissions(), 0);
    }
}

#[test]
fn small_requests_recover_quickly_from_loss() {
    for (loss, limit) in [(0.01, millis(1)), (0.1, millis(4))] {
        let mut net = network(STOCK_WINDOW, Wire::lossy(loss));
        let mut times: Vec<_> = (0..10_000).map(|_| net.request_and_reply(0)).collect();
        times.sort_unstable();
        println!(
            "loss {loss}: p50 {:?}, p99 {:?}, p99.9 {:?}",
            times[5000], times[9900], times[9990]
        );
        assert!(times[9900] < limit);
    }
}

#[test]
fn bulk_survives_random_loss() {
    let lan = Wire { delay: micros(50), ..Wire::LOOPBACK };
    let without_offload = Wire { service_time: micros(4), ..Wire::LOOPBACK };
    for (name, link) in [("loopback", Wire::LOOPBACK), ("LAN", lan), ("slow", without_offload)] {
        for window in [STOCK_WINDOW, 2048] {
            let [lossless, light, heavy] =
                [0.0, 0.01, 0.1].map(|loss| bulk_efficiency(window, Wire { loss, ..link }));
            let [light, heavy] = [light / lossless, heavy / lossless];
            println!(
                "{name}, window {window}: {lossless:.2} of the link; \
                 at 1% {light:.2} of that, at 10% {heavy:.2}"
            );
            assert!(light > 0.65 && heavy > 0.25);
        }
    }
}

#[test]
fn reordering_is_not_taken_for_loss() {
    let link = Wire { jitter: micros(20), ..Wire::LOOPBACK };
    let mut net = network(2048, link);
    net.request_and_reply(10_000);
    let retransmissions = net.ends[0].stream.retransmissions();
    println!("{retransmissions} of 10000 reordered chunks were sent again");
    assert!(retransmissions < 200);
}

#[test]
fn a_busy_peer_costs_a_few_probes_and_no_speed() {
    let mut net = network(2048, Wire::LOOPBACK);
    for _ in 0..20 {
        net.ends[1].is_stopped = true;
        net.ends[0].write_full_chunks(100);
        net.run_for(millis(3));
        net.ends[1].is_stopped = false;
        net.run_until_acknowledged();
    }
    assert!(net.ends[0].stream.retransmissions() < 20);
    assert!(net.request_and_reply(MEBIBYTE_CHUNKS) < micros(800));
}

#[test]
fn senders_share_a_bottleneck() {
    for (senders, service_micros, queue_limit) in
        [(2, 12, 100), (8, 12, 100), (2, 1, 92), (8, 1, 92)]
    {
        let service_time = micros(service_micros);
        let mut net =
            network(2048, Wire { service_time, queue_limit, delay: micros(25), ..Wire::LOOPBACK });
        let saturate = |net: &mut Network, datagrams: u32| {
            let (start, end) = (net.now, net.now + service_time * datagrams);
            while net.now < end {
                for sender in net.ends.iter_mut().step_by(2) {
                    sender
                        .write_full_chunks(500usize.saturating_sub(sender.stream.unsent_chunks()));
                }
                net.run_for((end - start) / 100);
            }
        };
        for _ in 1..senders {
            saturate(&mut net, 2000);
            net.add_pair();
        }
        saturate(&mut net, 5000);
        let received = |net: &Network| -> Vec<f64> {
            net.ends.iter().skip(1).step_by(2).map(|end| end.frames_received as f64).collect()
        };
        let (before, overflows_before) = (received(&net), net.overflows);
        saturate(&mut net, 30_000);
        let shares: Vec<_> =
            received(&net).iter().zip(before).map(|(n, before)| (n - before) / 30_000.0).collect();
        let used: f64 = shares.iter().sum();
        let fairness =
            used * used / shares.iter().map(|share| share * share).sum::<f64>() / senders as f64;
        let dropped = (net.overflows - overflows_before) as f64 / 30_000.0;
        println!(
            "{senders} senders at {service_time:?} a datagram: \
             used {used:.2}, Jain's index {fairness:.2}, dropped {dropped:.3}"
        );
        // The faster link's queue is too short to show in the round trip.
        let tolerable = if service_micros == 1 { 0.2 } else { 0.05 };
        assert!(used > 0.9 && fairness > 0.8 && dropped < tolerable);
    }
}
