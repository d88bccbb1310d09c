//! Heartbeats, time-outs, outages and giving up.

use super::network::{Network, Wire};
use super::*;

fn connected() -> Network {
    let mut net = Network::new(encrypted(), [Wire::LOOPBACK; 2], 0);
    net.request_and_reply(0);
    net
}

fn anyone_timed_out(net: &Network) -> bool {
    net.ends.iter().any(|end| !end.is_stopped && end.stream.is_timed_out(net.now))
}

fn assert_no_time_out_for(net: &mut Network, duration: Duration) {
    let end = net.now + duration;
    net.run_until(|net| {
        assert!(!anyone_timed_out(net));
        net.now >= end
    });
}

#[test]
fn heartbeats_keep_an_idle_stream_alive_on_a_lossy_link() {
    let mut net = connected();
    net.links = [Wire::lossy(0.3); 2];
    assert_no_time_out_for(&mut net, 50 * TIMEOUT);
    assert!(net.ends[0].datagrams_sent < 500, "more than one datagram a second");
}

#[test]
fn a_silent_peer_times_out_on_time() {
    let mut net = connected();
    net.links = [Wire::lossy(1.0); 2];
    assert_eq!(net.run_until(|net| net.ends[0].stream.is_timed_out(net.now)), TIMEOUT);

    let mut never_heard = Network::new(encrypted(), [Wire::lossy(1.0); 2], 0);
    never_heard.ends[0].write_full_chunks(1);
    assert_eq!(never_heard.run_until(|net| anyone_timed_out(net)), TIMEOUT);
}

#[test]
fn a_process_that_was_stopped_asks_before_it_gives_up() {
    for is_peer_alive in [true, false] {
        let mut net = connected();
        net.links = [Wire::lossy(1.0); 2];
        net.run_for(TIMEOUT * 9 / 10);
        net.ends.iter_mut().for_each(|end| end.is_stopped = true);
        net.run_for(10 * TIMEOUT);
        net.links = [Wire::LOOPBACK; 2];
        (net.ends[0].is_stopped, net.ends[1].is_stopped) = (false, !is_peer_alive);
        if is_peer_alive {
            assert_no_time_out_for(&mut net, 2 * TIMEOUT);
        } else {
            let grace = net.run_until(|net| anyone_timed_out(net));
            assert!((TIMEOUT / 10..TIMEOUT / 2).contains(&grace), "{grace:?}");
        }
    }
}

#[test]
fn ends_that_were_stopped_together_may_resume_at_different_times() {
    let mut net = connected();
    net.ends.iter_mut().for_each(|end| end.is_stopped = true);
    net.run_for(10 * TIMEOUT);
    for end in 0..2 {
        net.ends[end].is_stopped = false;
        assert_no_time_out_for(&mut net, TIMEOUT * 7 / 10);
    }
    net.request_and_reply(0);
}

#[test]
fn an_unwatched_peer_may_stop_for_any_time() {
    let mut net = connected();
    net.ends[0].stream.set_watching(false);
    net.ends[1].is_stopped = true;
    net.ends[0].write_full_chunks(1);
    assert_no_time_out_for(&mut net, 3 * TIMEOUT);
    assert!((250..350).contains(&net.ends[1].socket.len()), "ten probes a second");

    net.ends[1].is_stopped = false;
    net.run_until_acknowledged();
    assert_no_time_out_for(&mut net, 3 * TIMEOUT);
    assert!(net.request_and_reply(0) < micros(20));
}

#[test]
fn an_endless_time_out_is_allowed() {
    let now = Instant::now();
    let [a, _] = pair(&Settings { peer_timeout: Duration::MAX, ..encrypted() }, now);
    assert!(a.deadline().unwrap() > now + 1000 * TIMEOUT);
}

#[test]
fn a_transfer_resumes_soon_after_an_outage() {
    let mut net = connected();
    net.ends[0].write_full_chunks(3000);
    net.run_for(millis(1));
    net.links = [Wire::lossy(1.0); 2];
    net.run_for(millis(2060));
    assert!(!anyone_timed_out(&net));
    net.links = [Wire::LOOPBACK; 2];
    let recovery = net.run_until_acknowledged();
    println!("finished {recovery:?} after a 2 s outage");
    assert!(recovery < millis(110));
    assert_eq!(net.ends[1].frames_received, 3001);
}

#[test]
fn an_abandoned_stream_only_listens() {
    let now = Instant::now();
    let [mut a, mut b] = pair(&encrypted(), now);
    receive(&mut b, now, &send(&mut a, now, b"sent")).unwrap();
    a.abandon_sending();
    for _ in 0..5000 {
        a.chunk(1000).extend([1; 1000]);
        a.push();
    }
    assert_eq!((a.unacknowledged_chunks(), a.deadline(), a.has_room()), (0, None, true));

    let datagram = send(&mut b, now, b"late");
    assert_eq!(receive(&mut a, now, &datagram).unwrap(), b"late");
    assert_eq!(receive(&mut a, now, &datagram), Err(Rejected::Replayed));
    assert_eq!(receive(&mut b, now, &drain(&mut a, now)[0]).unwrap(), b"");
    assert_eq!((b.unacknowledged_chunks(), a.deadline()), (0, None));
    assert!(!a.is_timed_out(now + 2 * TIMEOUT));
}
