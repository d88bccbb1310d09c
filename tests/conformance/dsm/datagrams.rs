//! What a node makes of datagrams that are damaged, repeated, foreign or lost.

use std::{thread, time::Duration};

use farside_dsm::{Config, Error, LockSite, Node, Op, Remote, Segment, Statistics, Transport};

use crate::{
    relay::Relay,
    support::{Fabric, contents, eventually, in_time, key, let_others_sleep, pattern, word},
};

const NAME: u64 = 1;
const COUNTER: usize = 0;
const DATA: usize = 8;
const LEN: usize = 200_000;

/// A visitor that reaches an owner through a relay. The relay is last, to carry their goodbyes.
struct Rig {
    remote: Remote,
    segment: Segment,
    visitor: Node,
    owner: Node,
    relay: Relay,
}

impl Rig {
    fn new(fabric: Fabric) -> Self {
        let [owner, visitor] = fabric.nodes();
        Self::between(owner, visitor)
    }

    fn between(owner: Node, visitor: Node) -> Self {
        let (segment, relay) = (owner.export_as(NAME, LEN).unwrap(), Relay::to(&owner));
        let remote = visitor.import(&relay.address.segment(NAME)).unwrap();
        Self { remote, segment, visitor, owner, relay }
    }

    /// Adds one to the counter, which must have been `expected`.
    fn count(&self, expected: u64) {
        assert_eq!(self.remote.fetch_op(COUNTER, Op::Sum, 1_u64).unwrap(), expected);
    }

    /// Sends the owner a datagram, and waits until that shows in one of its counts.
    fn assert_counted(&self, datagram: &[u8], count: fn(Statistics) -> u64) {
        let before = count(self.owner.statistics());
        self.relay.send_to_owner(datagram);
        eventually(|| count(self.owner.statistics()) > before);
    }

    /// A datagram that adds one to the counter, and that the owner has not had. From here on the
    /// relay drops everything.
    fn withheld_add(&self) -> Vec<u8> {
        self.relay.pass_copies(|_| 0);
        // The data tells this datagram from the others, by its length.
        self.remote.put(DATA, &[1; 500]).unwrap();
        self.remote.signal(COUNTER, Op::Sum, 1).unwrap();
        let find = || self.relay.recording().into_iter().find(|datagram| datagram.len() > 500);
        eventually(|| find().is_some());
        find().unwrap()
    }
}

/// Runs `test` with encryption and without.
fn with_rigs(test: fn(Rig)) {
    in_time(move || [Fabric::Udp, Fabric::TrustedUdp].into_iter().map(Rig::new).for_each(test));
}

#[test]
fn malformed_datagrams_are_counted_and_dropped() {
    with_rigs(|rig| {
        rig.count(0);
        let genuine = rig.relay.recording().remove(0);
        for len in [0, 1, 59, 60, 1472, 9000, 65_000] {
            rig.assert_counted(&pattern(len, 0), |counts| counts.malformed);
        }
        for len in 1..40 {
            rig.assert_counted(&genuine[..len], |counts| counts.malformed);
        }
        let mut newer = genuine;
        newer[1] += 1;
        rig.assert_counted(&newer, |counts| counts.wrong_version);
        rig.count(1);
    });
}

#[test]
fn replayed_datagrams_are_counted_and_dropped() {
    with_rigs(|rig| {
        (0..20).for_each(|expected| rig.count(expected));
        let recording = rig.relay.recording();
        assert!(recording.len() >= 20);
        for datagram in recording {
            rig.assert_counted(&datagram, |counts| counts.replayed);
        }
        rig.count(20);
    });
}

#[test]
fn a_replay_does_not_bring_back_a_node_that_has_left() {
    with_rigs(|rig| {
        rig.count(0);
        rig.visitor.leave(0);
        for datagram in rig.relay.recording() {
            rig.assert_counted(&datagram, |counts| counts.replayed);
        }
        assert_eq!(word(&rig.segment, COUNTER), 1);
    });
}

#[test]
fn a_change_to_any_byte_is_counted_and_dropped() {
    in_time(|| {
        let rig = Rig::new(Fabric::Udp);
        let genuine = rig.withheld_add();
        // The first two are the magic number and the version.
        for at in 2..genuine.len() {
            let mut altered = genuine.clone();
            altered[at] ^= 1 << (at % 8);
            rig.assert_counted(&altered, |counts| counts.wrong_key);
        }
        rig.assert_counted(&genuine[..genuine.len() - 1], |counts| counts.wrong_key);
        assert!(contents(&rig.segment) == vec![0; LEN]);

        // The altered copies have not used up the genuine one's number.
        rig.relay.send_to_owner(&genuine);
        rig.segment.wait(COUNTER, |count| count == 1, &[], None).unwrap();
        rig.relay.pass_copies(|_| 1);
        rig.count(1);
    });
}

#[test]
fn bulk_data_with_forged_datagrams_is_not_applied_until_it_is_sent_again() {
    in_time(|| {
        let (rig, data) = (Rig::new(Fabric::Udp), pattern(30_000, 0));
        rig.count(0);
        rig.relay.pass_copies(|_| 0);
        let before = rig.relay.recording().len();
        rig.remote.put(DATA, &data).and_then(|()| rig.remote.signal(COUNTER, Op::Sum, 1)).unwrap();
        let sent = || rig.relay.recording().split_off(before);
        eventually(|| sent().concat().len() > data.len());
        for mut datagram in sent() {
            datagram.get_mut(1400).into_iter().for_each(|byte| *byte ^= 1);
            rig.relay.send_to_owner(&datagram);
        }
        eventually(|| rig.owner.statistics().wrong_key > 0);
        assert!(contents(&rig.segment)[DATA..] == vec![0; LEN - DATA]);

        rig.relay.pass_copies(|_| 1);
        rig.count(2);
        assert!(contents(&rig.segment)[DATA..][..data.len()] == data);
    });
}

#[test]
fn datagrams_for_another_key_or_node_are_counted_and_dropped() {
    in_time(|| {
        for fabric in [Fabric::Udp, Fabric::TrustedUdp] {
            let (key, other_key) = (key(), key());
            let owner = fabric.node(&key);
            let (segment, relay) = (owner.export_as(NAME, LEN).unwrap(), Relay::to(&owner));
            for key in [&key, &other_key] {
                let [sender, receiver] = [(); 2].map(|()| fabric.node(key));
                let (_theirs, tap) = (receiver.export_as(NAME, LEN).unwrap(), Relay::to(&receiver));
                let remote = sender.import(&tap.address.segment(NAME)).unwrap();
                remote.fetch_op(COUNTER, Op::Sum, 1_u64).unwrap();
                drop((sender, receiver));
                let (recording, before) = (tap.recording(), owner.statistics().wrong_key);
                assert!(recording.len() >= 2);
                recording.iter().for_each(|datagram| relay.send_to_owner(datagram));
                eventually(|| owner.statistics().wrong_key >= before + recording.len() as u64);
            }
            assert_eq!((owner.statistics().received, owner.statistics().sent), (0, 0));
            assert_eq!(word(&fabric.node(&key).import(&segment.handle()).unwrap(), COUNTER), 0);
        }
    });
}

#[test]
fn only_a_trusted_network_sees_the_data() {
    in_time(|| {
        for fabric in [Fabric::Udp, Fabric::TrustedUdp] {
            let rig = Rig::new(fabric);
            let in_clear = rig.withheld_add().windows(16).any(|bytes| bytes == [1; 16]);
            assert_eq!(in_clear, fabric == Fabric::TrustedUdp);
            rig.relay.pass_copies(|_| 1);
        }
    });
}

#[test]
fn loss_and_duplication_change_no_result() {
    with_rigs(|rig| {
        rig.relay.pass_copies(|number| [1, 0, 1, 2, 1, 1, 1, 0, 0, 1, 3, 1, 1][number % 13]);
        (0..100).for_each(|expected| rig.count(expected));
        let data = pattern(LEN - DATA, 0);
        rig.remote.put(DATA, &data).and_then(|()| rig.remote.flush()).unwrap();
        assert!(contents(&rig.remote)[DATA..] == data);
        rig.count(100);
        assert!(rig.visitor.statistics().retransmitted > 0 && rig.owner.statistics().replayed > 0);
    });
}

#[test]
fn a_streak_of_signals_arrives_although_its_sender_calls_nothing_more() {
    with_rigs(|rig| {
        for round in 1..=20 {
            (0..64).for_each(|_| rig.remote.signal_unthrottled(COUNTER, Op::Sum, 1).unwrap());
            rig.segment.wait(COUNTER, |count| count == 64 * round, &[], None).unwrap();
        }
    });
}

#[test]
fn threads_of_one_node_each_get_the_answers_of_their_own_peer() {
    in_time(|| {
        let [visitor, owners @ ..] = Fabric::Udp.nodes::<4>();
        thread::scope(|scope| {
            for (seed, owner) in (0..).zip(&owners) {
                let segment = owner.export(LEN).unwrap();
                let remote = visitor.import(&segment.handle()).unwrap();
                scope.spawn(move || {
                    for count in 0..50_u64 {
                        let data = pattern(997 * count as usize, seed);
                        remote.put(DATA, &data).unwrap();
                        assert_eq!(remote.fetch_op(COUNTER, Op::Sum, 1_u64).unwrap(), count);
                        assert!(contents(&segment)[DATA..][..data.len()] == data);
                    }
                });
            }
        });
    });
}

#[test]
fn a_peer_on_this_host_that_runs_but_cannot_be_reached_is_lost() {
    in_time(|| {
        let mut config = Fabric::Udp.config(&key());
        config.peer_timeout = Duration::from_millis(100);
        let [owner, visitor] = [(); 2].map(|()| Node::new(config.clone()).unwrap());
        let (_segment, relay) = (owner.export_as(NAME, LEN).unwrap(), Relay::to(&owner));
        relay.pass_copies(|_| 0);
        assert_fails!(visitor.import(&relay.address.segment(NAME)), Error::PeerLost { .. });
    });
}

#[test]
fn data_crosses_a_narrow_black_hole() {
    with_rigs(|rig| {
        rig.relay.drop_larger_than(300);
        rig.remote.put(DATA, &pattern(8192, 0)).unwrap();
        let mut back = vec![0; 8192];
        rig.remote.flush().and_then(|()| rig.remote.get(DATA, &mut back)).unwrap();
        assert!(back == pattern(8192, 0));
    });
}

#[test]
fn a_peer_that_only_heartbeats_reach_is_lost() {
    in_time(|| {
        let mut config = Fabric::Udp.config(&key());
        config.peer_timeout = Duration::from_millis(300);
        let [owner, visitor] = [(); 2].map(|()| Node::new(config.clone()).unwrap());
        let rig = Rig::between(owner, visitor);
        rig.relay.drop_larger_than(150);
        rig.remote.put(DATA, &[1; 1000]).unwrap();
        assert_fails!(rig.remote.flush(), Error::PeerLost { .. });
        assert_eq!(rig.visitor.undelivered(), [rig.owner.address().node()]);
    });
}

#[test]
fn a_handle_with_another_port_does_not_divert_a_working_link() {
    with_rigs(|rig| {
        let dead_end = Relay::to(&rig.owner);
        dead_end.pass_copies(|_| 0);
        rig.visitor.peer(&dead_end.address).unwrap();
        rig.remote.signal(COUNTER, Op::Sum, 1).unwrap();
        eventually(|| word(&rig.segment, COUNTER) == 1 || !dead_end.recording().is_empty());
        assert_eq!(dead_end.recording().len(), 0);
    });
}

#[test]
fn a_busy_link_sends_from_a_second_port_unless_the_user_chose_the_ports() {
    in_time(|| {
        for (ports, expected) in [(None, 2), (Some(20_000..=u16::MAX), 1)] {
            let mut config = Config::new(key());
            (config.transport, config.ports, config.crowded) = (Transport::Udp, ports, true);
            let [owner, visitor] = [(); 2].map(|()| Node::new(config.clone()).unwrap());
            let rig = Rig::between(owner, visitor);
            // A chance retransmission puts the second port off.
            let is_unfinished = |&count: &u64| count < 300 || rig.relay.visitor_ports() < expected;
            (0..).take_while(is_unfinished).for_each(|count| rig.count(count));
            assert_eq!(rig.relay.visitor_ports().min(2), expected);
        }
    });
}

#[test]
fn a_firewall_that_passes_only_the_first_ports_breaks_no_link() {
    with_rigs(|rig| {
        rig.relay.become_firewall();
        (0..700).for_each(|expected| rig.count(expected));
        assert!(rig.visitor.statistics().retransmitted > 0);
    });
}

#[test]
fn datagrams_that_arrive_end_to_end_are_told_apart() {
    with_rigs(|rig| {
        let before = rig.relay.recording().remove(0);
        let add = rig.withheld_add();
        rig.assert_counted(&[&before[..], &add, b"rubbish"].concat(), |counts| counts.malformed);
        assert_eq!(word(&rig.segment, COUNTER), 1);
        rig.relay.pass_copies(|_| 1);
    });
}

#[test]
fn poison_has_taken_effect_when_the_flush_returns() {
    with_rigs(|rig| {
        rig.relay.pass_copies(|_| 0);
        let lock = thread::scope(|scope| {
            scope.spawn(|| {
                let_others_sleep();
                rig.relay.pass_copies(|_| 1);
            });
            rig.remote.poison(LockSite { offset: DATA, party: 0 }, 3).unwrap();
            rig.remote.flush().unwrap();
            word(&rig.segment, DATA)
        });
        assert_ne!(lock, 0);
    });
}
