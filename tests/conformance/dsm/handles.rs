//! Handles and addresses as bytes. Damaged ones are only parsed, as they could point anywhere.

use farside_dsm::{Address, Error, Handle};
use proptest::{collection::vec, prelude::*, sample::Index};

use crate::support::{Fabric, seeded};

/// With and without a UDP address.
fn handles() -> [Handle; 2] {
    [Fabric::Shm, Fabric::TrustedUdp].map(|fabric| fabric.nodes::<1>()[0].address().segment(5))
}

#[test]
fn bytes_read_back_and_are_as_short_as_promised() {
    for handle in handles() {
        let (bytes, address) = (handle.to_bytes(), handle.owner().to_bytes());
        assert!(bytes.len() < 72 && address.len() < 64);
        assert_eq!(Handle::from_bytes(&bytes).unwrap(), handle);
        assert_eq!(&Address::from_bytes(&address).unwrap(), handle.owner());
    }
}

#[test]
fn bytes_of_any_other_length_are_refused() {
    for handle in handles() {
        let whole = handle.to_bytes();
        for len in (0..2 * whole.len()).filter(|&len| len != whole.len()) {
            let mut bytes = whole.clone();
            bytes.resize(len, 0);
            assert_fails!(Handle::from_bytes(&bytes), Error::BadHandle { .. });
        }
    }
}

#[test]
fn another_version_is_named_as_the_cause() {
    let mut bytes = handles()[0].to_bytes();
    bytes[3] ^= 0x80;
    assert_fails!(Handle::from_bytes(&bytes), Error::BadHandle { reason, .. } if reason.contains("version"));
}

#[test]
fn damage_is_refused_or_read_as_exactly_what_it_says() {
    let handles = handles().map(|handle| handle.to_bytes());
    let damage = (0..2_usize, vec(any::<(Index, u8)>(), 1..6), vec(any::<u8>(), 0..2));
    let checked = seeded(4000).run(&damage, |(which, changes, tail)| {
        let mut bytes = [&handles[which][..], &tail].concat();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        match Handle::from_bytes(&bytes) {
            Ok(handle) => prop_assert_eq!(handle.to_bytes(), bytes),
            Err(error) => prop_assert!(matches!(error, Error::BadHandle { .. }), "{}", error),
        }
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn noise_is_refused() {
    let checked = seeded(1000).run(&vec(any::<u8>(), 0..100), |bytes| {
        assert_fails!(Handle::from_bytes(&bytes), Error::BadHandle { .. });
        assert_fails!(Address::from_bytes(&bytes), Error::BadHandle { .. });
        Ok(())
    });
    checked.unwrap();
}
