//! Nodes that leave, or are reported lost.

use std::{slice, thread};

use farside_dsm::{Departure, Error, Op};

use crate::support::{Fabric, contents, eventually, let_others_sleep, pattern, word};

on_every_fabric!(
    peers_get_the_note_and_then_errors,
    leaving_delivers_unflushed_puts,
    a_wait_ends_when_its_sender_leaves,
    a_peer_that_keeps_asking_does_not_keep_a_node_from_leaving,
    a_node_that_has_left_counts_its_peers_as_gone,
    a_node_that_is_reported_lost_stays_lost,
);

fn peers_get_the_note_and_then_errors(fabric: Fabric) {
    let pair = fabric.pair(8);
    let (remote, id) = (&pair.remote, pair.owner.address().node());
    assert_eq!(remote.owner().departure(), None);
    pair.owner.leave(42);
    eventually(|| remote.owner().is_gone());
    assert_eq!(remote.owner().departure(), Some(Departure::Left { note: 42 }));
    assert_fails!(remote.get(0, &mut [0]), Error::PeerLost { node, .. } if node == id);
    assert_fails!(remote.fetch_op(0, Op::Sum, 1_u8), Error::PeerLost { .. });
    assert_fails!(pair.visitor.import(&pair.segment.handle()), Error::PeerLost { .. });
}

fn leaving_delivers_unflushed_puts(fabric: Fabric) {
    let (pair, data) = (fabric.pair(1 << 20), pattern(1 << 20, 0));
    let visitor = pair.owner.peer(pair.visitor.address()).unwrap();
    pair.remote.put(0, &data).unwrap();
    drop(pair.visitor);
    eventually(|| visitor.is_gone());
    assert_eq!(visitor.departure(), Some(Departure::Left { note: 0 }));
    assert!(contents(&pair.segment) == data);
}

fn a_wait_ends_when_its_sender_leaves(fabric: Fabric) {
    let pair = fabric.pair(8);
    let sender = pair.owner.peer(pair.visitor.address()).unwrap();
    let wait_for = |value| pair.segment.wait(0, |it| it == value, slice::from_ref(&sender), None);
    thread::scope(|scope| {
        let [sent, unsent] = [1, 2].map(|value| scope.spawn(move || wait_for(value)));
        let_others_sleep();
        pair.remote.signal(0, Op::Replace, 1).unwrap();
        pair.visitor.leave(0);
        assert_eq!(sent.join().unwrap().unwrap(), 1);
        assert_fails!(unsent.join().unwrap(), Error::PeerLost { node, .. } if node == sender.node());
    });
    assert_eq!(wait_for(1).unwrap(), 1);
}

fn a_peer_that_keeps_asking_does_not_keep_a_node_from_leaving(fabric: Fabric) {
    let pair = fabric.pair(8);
    thread::scope(|scope| {
        scope.spawn(|| while pair.remote.fetch_op(0, Op::Or, 1_u64).is_ok() {});
        eventually(|| word(&pair.segment, 0) == 1);
        pair.owner.leave(0);
    });
    assert_eq!(pair.owner.undelivered(), []);
}

fn a_node_that_has_left_counts_its_peers_as_gone(fabric: Fabric) {
    let pair = fabric.pair(8);
    pair.visitor.leave(1);
    pair.visitor.leave(2);
    assert_fails!(pair.remote.get(0, &mut [0]), Error::PeerLost { .. });
    assert_fails!(pair.visitor.import(&pair.segment.handle()), Error::PeerLost { .. });
    assert_eq!(word(&pair.segment, 0), 0);
}

fn a_node_that_is_reported_lost_stays_lost(fabric: Fabric) {
    let pair = fabric.pair(8);
    pair.visitor.report_lost(pair.owner.address());
    assert_eq!(pair.remote.owner().departure(), Some(Departure::Vanished));
    assert_fails!(pair.remote.flush(), Error::PeerLost { .. });
    assert_fails!(pair.visitor.import(&pair.segment.handle()), Error::PeerLost { .. });
    // Or the owner would wait to lose the visitor when it leaves.
    pair.owner.report_lost(pair.visitor.address());
}
