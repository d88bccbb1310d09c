//! Export, import and withdrawal.

use farside_dsm::{Error, Handle, Op, Segment};

use crate::support::{Fabric, Pair, contents, word};

on_every_fabric!(
    a_new_segment_is_zeroed_aligned_and_of_its_size,
    a_name_is_used_once_at_a_time,
    a_withdrawn_segment_is_refused,
    an_old_import_never_reaches_the_next_segment_of_its_name,
    a_node_imports_its_own_segment,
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

#[test]
fn a_segment_larger_than_memory_is_refused() {
    let [node] = Fabric::Shm.nodes();
    for len in [1 << 50, usize::MAX - 4096, usize::MAX] {
        assert_fails!(node.export(len), Error::OutOfMemory { bytes, .. } if bytes == len as u128);
    }
    assert_eq!(node.export(8).unwrap().len(), 8);
}
