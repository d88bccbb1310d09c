//! Streams beside each other at one receiver, and beside TCP at a bottleneck.

use super::super::Shares;
use super::network::{Network, Wire};
use super::reno::Reno;
use super::*;

/// What a node offers of the buffer that stock Linux grants, which holds 184 datagrams.
const STOCK_OFFER: usize = 138;

/// Keeps every sender busy, and gives the frames that each delivered in that time.
fn saturate(net: &mut Network, duration: Duration) -> Vec<u64> {
    let received = |net: &Network| -> Vec<u64> {
        net.ends.iter().skip(1).step_by(2).map(|end| end.frames_received).collect()
    };
    let before = received(net);
    for _ in 0..200 {
        for sender in net.ends.iter_mut().step_by(2) {
            sender.write_full_chunks(500usize.saturating_sub(sender.stream.unsent_chunks()));
        }
        net.run_for(duration / 200);
    }
    received(net).iter().zip(before).map(|(after, before)| after - before).collect()
}

/// The link's queue stands for the socket's buffer, and its rate for a reader that takes one
/// datagram at a time, as it does without offload.
#[test]
fn many_senders_do_not_overflow_a_stock_buffer() {
    for senders in [1, 4, 16, 32] {
        let link = Wire { service_time: micros(4), queue_limit: 184, ..Wire::LOOPBACK };
        let mut net = Network::new(settings(Protection::Trusted, STOCK_OFFER), [link; 2], 1);
        net.shares = Some(Shares::new(STOCK_OFFER, net.now));
        (1..senders).for_each(|_| net.add_pair());
        saturate(&mut net, millis(20));
        let at_first = net.overflows;
        let frames = saturate(&mut net, millis(40));
        let used = frames.iter().sum::<u64>() as f64 / 10_000.0;
        let (least, most) = (frames.iter().min().unwrap(), frames.iter().max().unwrap());
        println!(
            "{senders} senders: used {used:.2}, {least} to {most} each, {at_first} lost at first"
        );
        assert_eq!(net.overflows, at_first);
        assert!(used > 0.95 && 2 * least > *most);
    }
}

#[test]
fn a_sender_that_is_left_alone_gets_the_whole_buffer_again() {
    let link = Wire { delay: micros(50), ..Wire::LOOPBACK };
    let mut net = Network::new(settings(Protection::Trusted, STOCK_OFFER), [link; 2], 1);
    net.shares = Some(Shares::new(STOCK_OFFER, net.now));
    let alone = saturate(&mut net, millis(5))[0];
    (1..8).for_each(|_| net.add_pair());
    assert!(saturate(&mut net, millis(5))[0] < alone / 4);
    net.run_until_acknowledged();
    net.ends.truncate(2);
    saturate(&mut net, millis(25));
    assert!(saturate(&mut net, millis(5))[0] > alone * 9 / 10);
}

#[test]
fn a_stream_and_tcp_share_a_bottleneck_whichever_came_first() {
    // Gigabit and 100 Mbit/s Ethernet, in a room and across a campus.
    for (service, delay, queue_limit) in
        [(12, 25, 64), (12, 25, 256), (12, 500, 100), (120, 25, 64), (120, 2000, 32)]
    {
        for is_tcp_first in [false, true] {
            let (service_time, delay) = (micros(service), micros(delay));
            // The jitter keeps the two from falling into step.
            let link =
                Wire { service_time, delay, queue_limit, jitter: micros(10), ..Wire::LOOPBACK };
            let mut net = Network::new(settings(Protection::Trusted, 2048), [link; 2], 1);
            if is_tcp_first {
                net.tcp = Some(Reno::new());
                net.run_for(service_time * 5000);
            } else {
                saturate(&mut net, service_time * 5000);
                net.tcp = Some(Reno::new());
            }
            saturate(&mut net, service_time * 10_000);
            let before = net.tcp.as_ref().unwrap().delivered;
            let ours = saturate(&mut net, service_time * 30_000)[0] as f64 / 30_000.0;
            let tcp = (net.tcp.as_ref().unwrap().delivered - before) as f64 / 30_000.0;
            println!(
                "{service_time:?} a datagram, {delay:?} each way, queue of {queue_limit}, \
                 TCP first {is_tcp_first}: stream {ours:.2}, TCP {tcp:.2}"
            );
            assert!(ours + tcp > 0.9 && ours.min(tcp) > 0.25);
        }
    }
}
