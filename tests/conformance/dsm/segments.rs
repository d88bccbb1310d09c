//! Export, import and withdrawal.

use farside_dsm::{Error, Handle, Op, Segment};

use crate::support::{Fabric, Pair, contents, word};

on_every_fabric!(
    a_new_segment_is_zeroed_aligned_and_of_its_size,
    a_name_is_used_once_at_a_time,
    a_withdrawn_segment_is_refused,
    an_old_import_never_reaches_the_next_segment_of_its_name,
    a_node_imports_its_own_segment,
    a_pooled_segment_is_zeroed_whatever_came_before,
    an_old_import_never_reaches_a_later_pooled_segment,
    a_pooled_segment_of_a_node_that_has_left_is_refused,
);

fn a_new_segment_is_zeroed_aligned_and_of_its_size(fabric: Fabric) {
    let [owner, visitor] = fabric.nodes();
    for len in [0, 1, 4095, 4096, 4097, 1 << 20] {
        let segment = owner.export(len).unwrap();
        assert!(segment.as_ptr().addr().get().is_multiple_of(Segment::ALIGNMENT));
        let handle = Handle::from_bytes(&segment.handle().to_bytes()).unwrap();
        let remote = visitor.import(&handle).unwrap();
        assert_eq!((remote.len(), remote.is_empty()), (len, len == 0));
        assert_eq!(remote.owner().node(), owner.address().node());
        assert!(contents(&remote) == vec![0; len]);
    }
}

fn a_name_is_used_once_at_a_time(fabric: Fabric) {
    let [owner, visitor] = fabric.nodes();
    let handle = owner.address().segment(7);
    assert_fails!(visitor.import(&handle), Error::Withdrawn { .. });
    let segment = owner.export_as(7, 24).unwrap();
    assert_eq!(segment.handle(), handle);
    assert_fails!(owner.export_as(7, 8), Error::NameTaken { name: 7, .. });
    assert_fails!(owner.export_as(1 << 63, 8), Error::NameTaken { .. });
    assert_eq!(visitor.import(&handle).unwrap().len(), 24);
}

fn a_withdrawn_segment_is_refused(fabric: Fabric) {
    let Pair { remote, segment, visitor, owner } = fabric.pair(8);
    let (handle, id) = (segment.handle(), owner.address().node());
    drop(segment);
    assert_fails!(visitor.import(&handle), Error::Withdrawn { node, .. } if node == id);
    assert_fails!(remote.get(0, &mut [0]), Error::Withdrawn { .. });
    assert_fails!(remote.fetch_op(0, Op::Sum, 1_u64), Error::Withdrawn { .. });
    assert_fails!(remote.put(0, &[1]).and_then(|()| remote.flush()), Error::Withdrawn { .. });
    assert!(!remote.owner().is_gone());
}

fn an_old_import_never_reaches_the_next_segment_of_its_name(fabric: Fabric) {
    let [owner, visitor] = fabric.nodes();
    let first = owner.export_as(7, 8).unwrap();
    let old = visitor.import(&first.handle()).unwrap();
    drop(first);
    let second = owner.export_as(7, 8).unwrap();
    assert_fails!(old.put(0, &[1]).and_then(|()| old.flush()), Error::Withdrawn { .. });
    assert_eq!(word(&visitor.import(&second.handle()).unwrap(), 0), 0);
}

fn a_node_imports_its_own_segment(fabric: Fabric) {
    let [node] = fabric.nodes();
    let segment = node.export(3).unwrap();
    let remote = node.import(&segment.handle()).unwrap();
    remote.put(0, b"own").unwrap();
    remote.flush().unwrap();
    assert_eq!(contents(&segment), b"own");
}

fn a_pooled_segment_is_zeroed_whatever_came_before(fabric: Fabric) {
    let [owner, visitor] = fabric.nodes();
    for len in [4097, 0, 1, 20_000, 4096, 124 << 10, (124 << 10) + 1, 20_000] {
        let segment = owner.export_pooled_as(7, len).unwrap();
        assert_fails!(owner.export_pooled_as(7, 8), Error::NameTaken { name: 7, .. });
        assert!(segment.as_ptr().addr().get().is_multiple_of(Segment::ALIGNMENT));
        let remote = visitor.import(&segment.handle()).unwrap();
        assert!(contents(&remote) == vec![0; len]);
        remote.put(0, &vec![0xff; len]).and_then(|()| remote.flush()).unwrap();
        assert!(contents(&segment) == vec![0xff; len]);
    }
    for name in [7, u64::MAX] {
        assert_fails!(visitor.import(&owner.address().segment(name)), Error::Withdrawn { .. });
    }
}

/// The old imports come to hold more than the pool has. The owner's own keep old names listed.
fn an_old_import_never_reaches_a_later_pooled_segment(fabric: Fabric) {
    let [owner, visitor] = fabric.nodes();
    let mut old = Vec::<farside_dsm::Remote>::new();
    for nth in 0..40 {
        let segment = owner.export_pooled_as(7, 8).unwrap();
        for old in &old {
            assert_fails!(old.put(0, &[1]).and_then(|()| old.flush()), Error::Withdrawn { .. });
        }
        assert_eq!(word(&visitor.import(&segment.handle()).unwrap(), 0), 0);
        old.push([&owner, &visitor][nth % 2].import(&segment.handle()).unwrap());
    }
}

fn a_pooled_segment_of_a_node_that_has_left_is_refused(fabric: Fabric) {
    let [owner, visitor] = fabric.nodes();
    let segment = owner.export_pooled_as(7, 8).unwrap();
    assert_eq!(word(&visitor.import(&segment.handle()).unwrap(), 0), 0);
    owner.leave(0);
    assert_fails!(visitor.import(&segment.handle()), Error::PeerLost { .. });
}

#[test]
fn a_pool_uses_its_memory_again() {
    let [owner, visitor] = Fabric::Shm.nodes();
    let use_once = |name| {
        let segment = owner.export_pooled_as(name, 100 + name as usize).unwrap();
        assert_eq!(visitor.import(&segment.handle()).unwrap().len(), segment.len());
        segment.as_ptr()
    };
    // The service thread may still hold the first, about which it was asked.
    let places: std::collections::HashSet<_> = (0..100).map(use_once).collect();
    let other = owner.export(8).unwrap();
    assert!(places.len() <= 2 && !places.contains(&other.as_ptr()));
}

#[test]
fn a_segment_larger_than_memory_is_refused() {
    let [node] = Fabric::Shm.nodes();
    for len in [1 << 50, usize::MAX - 4096, usize::MAX] {
        assert_fails!(node.export(len), Error::OutOfMemory { bytes, .. } if bytes == len as u128);
    }
    assert_eq!(node.export(8).unwrap().len(), 8);
}
