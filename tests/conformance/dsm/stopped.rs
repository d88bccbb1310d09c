//! An owner in another process, which is stopped and continued.

use std::{env, fmt::Debug, thread, time::Duration};

use farside_dsm::{
    Batch, Compound, CompoundStatus, Deadline, Error, Handle, LockMode, LockSite, Node, Op, Result,
};

use crate::{
    processes::{LEN, Owner, ROLE},
    support::{Fabric, contents, eventually, in_time, key, pattern, word},
};

fn with_owner(fabric: Fabric, peer_timeout: Duration, test: fn(Owner, Node, Handle)) {
    if env::var_os(ROLE).is_some() {
        return Owner::play(fabric);
    }
    let name = thread::current().name().unwrap().to_owned();
    in_time(move || {
        let key = key();
        let (owner, handle) = Owner::start(&name, &key);
        let mut config = fabric.config(&key);
        config.peer_timeout = peer_timeout;
        test(owner, Node::new(config).unwrap(), handle);
    });
}

const PATIENT: Duration = Duration::from_secs(600);

#[track_caller]
fn assert_times_out<T: Debug>(call: impl FnOnce() -> Result<T>) {
    assert_fails!(Deadline::within(Duration::from_millis(1), call), Error::TimedOut);
}

fn import_times_out(owner: Owner, node: Node, handle: Handle) {
    owner.stop();
    assert_times_out(|| node.import(&handle));
    owner.resume();
    assert_eq!(node.import(&handle).unwrap().len(), LEN);
}

#[test]
fn an_import_over_shm_times_out_and_can_be_tried_again() {
    with_owner(Fabric::Shm, PATIENT, import_times_out);
}

#[test]
fn an_import_over_udp_times_out_and_can_be_tried_again() {
    with_owner(Fabric::EmulatedHosts, PATIENT, import_times_out);
}

#[test]
fn a_peer_that_was_stopped_at_first_contact_is_still_watched() {
    with_owner(Fabric::Shm, PATIENT, |owner, node, handle| {
        owner.stop();
        let peer = Deadline::within(Duration::ZERO, || node.peer(handle.owner())).unwrap();
        assert_eq!(peer.departure(), None);
        drop(owner);
        eventually(|| peer.is_gone());
    });
}

#[test]
fn calls_time_out_and_leave_their_buffers_alone() {
    with_owner(Fabric::Udp, PATIENT, |owner, node, handle| {
        let (remote, mut buffer) = (node.import(&handle).unwrap(), [0xee; 64]);
        owner.stop();
        remote.put(0, &pattern(LEN, 0)).unwrap();
        assert_times_out(|| remote.get(0, &mut buffer));
        assert_times_out(|| remote.fetch_op(0, Op::Keep, 0_u64));
        assert_times_out(|| remote.flush());
        assert_times_out(|| remote.flush());
        owner.resume();
        remote.flush().unwrap();
        assert!(contents(&remote) == pattern(LEN, 0));
        assert_eq!(buffer, [0xee; 64]);
    });
}

#[test]
fn puts_to_a_full_link_time_out_but_a_signal_still_goes() {
    with_owner(Fabric::Udp, PATIENT, |owner, node, handle| {
        let (remote, data) = (node.import(&handle).unwrap(), pattern(LEN, 0));
        owner.stop();
        assert_times_out(|| (0..1000).try_for_each(|_| remote.put(0, &data)));
        Deadline::within(Duration::ZERO, || remote.signal(0, Op::Replace, 7)).unwrap();
        owner.resume();
        assert_eq!(word(&remote, 0), 7);
    });
}

#[test]
fn a_compound_that_times_out_neither_holds_nor_reserves_the_lock() {
    with_owner(Fabric::Udp, PATIENT, |owner, node, handle| {
        let (remote, puts) = (node.import(&handle).unwrap(), Batch::default());
        let site = |party| LockSite { offset: 0, party };
        let lock = |party, mode| {
            let compound = Compound { lock: Some((site(party), mode)), ..Compound::new(&puts) };
            remote.compound(&compound, Duration::from_secs(1))
        };
        for mode in [LockMode::Exclusive, LockMode::Shared] {
            // The first is granted, and the second has to wait for party 1.
            for users in [&[][..], &[1]] {
                owner.stop();
                assert_times_out(|| lock(0, mode));
                owner.resume();
                assert_eq!(remote.lock_users(0, 2).unwrap(), users);
                if users.is_empty() {
                    assert_eq!(lock(1, LockMode::Exclusive).unwrap(), CompoundStatus::Done);
                }
            }
            remote.unlock(site(1), LockMode::Exclusive).unwrap();
            assert_eq!(remote.lock_users(0, 2).unwrap(), [0; 0]);
        }
    });
}

const HASTY: Duration = Duration::from_millis(50);

#[test]
fn a_stopped_peer_on_this_host_is_not_lost_and_leaving_waits_for_it() {
    with_owner(Fabric::Udp, HASTY, |owner, node, handle| {
        let remote = node.import(&handle).unwrap();
        owner.stop();
        remote.put(0, &pattern(LEN, 0)).unwrap();
        thread::scope(|scope| {
            let leaving = scope.spawn(|| node.leave(0));
            thread::sleep(10 * HASTY);
            // Another thread may look the peer up meanwhile.
            assert!(!node.peer(handle.owner()).unwrap().is_gone());
            assert!(!leaving.is_finished());
            owner.resume();
        });
        assert_eq!(node.undelivered(), []);
    });
}

#[test]
fn leaving_reports_a_receiver_that_is_lost() {
    with_owner(Fabric::Udp, PATIENT, |owner, node, handle| {
        let remote = node.import(&handle).unwrap();
        owner.stop();
        remote.put(0, &[1]).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| node.leave(0));
            drop(owner);
        });
        assert_eq!(node.undelivered(), [handle.owner().node()]);
    });
}

#[test]
fn leaving_obeys_the_deadline_and_reports_what_is_left() {
    with_owner(Fabric::Udp, PATIENT, |owner, node, handle| {
        let remote = node.import(&handle).unwrap();
        owner.stop();
        remote.put(0, &[1]).unwrap();
        Deadline::within(Duration::ZERO, || node.leave(0));
        assert_eq!(node.undelivered(), [handle.owner().node()]);
    });
}
