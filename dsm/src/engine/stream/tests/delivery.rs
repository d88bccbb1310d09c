//! Chunks arrive once and in order, within the windows, whatever the network does.

use proptest::collection::vec;
use proptest::prelude::*;

use super::super::inbox::ACK_DELAY;
use super::super::number::ChunkNumber;
use super::network::{Network, Wire};
use super::*;

prop_compose! {
    fn any_link()(
        loss in prop_oneof![Just(0.0), 0.0..0.05, 0.0..0.4],
        duplication in prop_oneof![Just(0.0), 0.0..0.3],
        delay in prop_oneof![1..50u64, 1..20_000u64],
        jitter in prop_oneof![Just(0), 0..30u64, 0..5_000u64],
        queue_limit in prop_oneof![Just(4096), 2..100u32],
    ) -> Wire {
        let (delay, jitter) = (micros(delay), micros(jitter));
        Wire { loss, duplication, delay, jitter, queue_limit, ..Wire::LOOPBACK }
    }
}

prop_compose! {
    fn any_settings()(
        protection in prop_oneof![Just(Protection::Encrypted), Just(Protection::Trusted)],
        window in prop_oneof![1..8usize, Just(STOCK_WINDOW), Just(100_000)],
        datagram_size in prop_oneof![Just(1200), Just(1472), Just(8972)],
    ) -> Settings {
        Settings { datagram_size, ..settings(protection, window) }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn frames_arrive_once_and_in_order(
        settings in any_settings(),
        links in [any_link(), any_link()],
        bursts in vec((0..2usize, 1..200u64, 0..2000usize, any::<bool>(), 0..500u64), 1..16),
        seed: u64,
    ) {
        let mut net = Network::new(settings, links, seed);
        let mut written = [0; 2];
        for (from, frames, len, is_pushed, pause) in bursts {
            match len {
                ..1500 => (0..frames).for_each(|_| net.ends[from].write(len)),
                _ => net.ends[from].write_full_chunks(frames as usize),
            }
            written[from] += frames;
            if is_pushed {
                net.ends[from].stream.push();
            }
            net.run_for(micros(pause));
        }
        net.ends.iter_mut().for_each(|end| end.stream.push());
        net.run_until_acknowledged();
        prop_assert_eq!([net.ends[1].frames_received, net.ends[0].frames_received], written);
    }
}

#[test]
fn the_open_chunk_waits_for_a_push() {
    let now = Instant::now();
    let [mut a, mut b] = pair(&encrypted(), now);
    a.chunk(0);
    a.push();
    a.chunk(3).extend(b"one");
    assert_eq!((a.unsent_chunks(), drain(&mut a, now).len()), (1, 0));
    assert_eq!(receive(&mut b, now, &send(&mut a, now, b"two")).unwrap(), b"onetwo");
    assert_eq!((a.unsent_chunks(), a.unacknowledged_chunks()), (0, 1));
}

#[test]
fn an_acknowledgement_waits_briefly_unless_hurried() {
    let now = Instant::now();
    let [mut a, mut b] = pair(&encrypted(), now);
    b.acknowledge_now();
    receive(&mut b, now, &send(&mut a, now, b"data")).unwrap();
    assert!(drain(&mut b, now).is_empty());
    assert_eq!(b.deadline(), Some(now + ACK_DELAY));
    b.acknowledge_now();
    receive(&mut a, now, &drain(&mut b, now)[0]).unwrap();
    assert_eq!(a.unacknowledged_chunks(), 0);
    assert!(drain(&mut a, now + millis(100)).is_empty(), "an acknowledgement drew another");
}

#[test]
fn a_small_buffer_gets_smaller_batches() {
    let mut net = Network::new(encrypted(), [Wire::LOOPBACK; 2], 0);
    net.ends[0].write_full_chunks(10);
    assert_eq!(net.ends[0].stream.transmit(net.now, &mut [0; 3000]).unwrap().len, 2 * 1472);
}

#[test]
fn the_peers_window_bounds_what_is_in_flight() {
    for window in [1, 10, STOCK_WINDOW] {
        let mut net = Network::new(settings(Protection::Trusted, window), [Wire::LOOPBACK; 2], 0);
        net.ends[0].stream = Stream::new(&settings(Protection::Trusted, 2048), B, net.now);
        net.request_and_reply(0);
        net.ends[1].is_stopped = true;
        net.ends[0].write_full_chunks(2000);
        net.run_for(micros(150));
        assert!((window / 2..=window).contains(&net.ends[1].socket.len()));
        assert!(!net.ends[0].stream.has_room());
        net.ends[1].is_stopped = false;
        net.run_until_acknowledged();
        assert!(net.ends[0].stream.has_room());
    }
}

#[test]
fn an_idle_stream_gives_its_buffers_back() {
    let mut net = Network::new(encrypted(), [Wire::lossy(0.02); 2], 0);
    net.ends.iter_mut().for_each(|end| end.stream.set_watching(false));
    net.request_and_reply(1000);
    assert!(net.ends[0].stream.pool.spare_bytes() > 900 * 1400);
    net.run_for(millis(1500));
    for end in &net.ends {
        assert!(end.stream.pool.spare_bytes() <= 4 * end.stream.chunk_capacity());
        assert_eq!(end.stream.deadline(), None);
    }
}

#[test]
fn chunk_numbers_survive_truncation() {
    let near = ChunkNumber(1 << 32);
    for chunk in [(1 << 32) - 5000, 1 << 32, (1 << 32) + 5000].map(ChunkNumber) {
        assert_eq!(chunk.truncate().expand(near), Some(chunk));
    }
    assert_eq!(ChunkNumber(u32::MAX.into()).truncate().expand(ChunkNumber(3)), None);
}
