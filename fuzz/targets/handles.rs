//! Handles, addresses, and what hosts exchange to choose those. What is read must write back.

#![no_main]

use farside_dsm::{
    Address, Handle,
    probing::{Card, Findings, MAX_ADDRESSES},
};
use farside_runtime::control::codec;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(handle) = Handle::from_bytes(input) {
        assert_eq!(handle.to_bytes(), input);
    }
    if let Ok(address) = Address::from_bytes(input) {
        assert_eq!(address.to_bytes(), input);
    }
    if let Some((card, findings)) = codec::from_bytes::<(Card, Findings)>(input) {
        assert!(findings.paths(0, &card, &card).len() <= MAX_ADDRESSES.pow(2));
        assert_eq!(codec::from_bytes(&codec::to_bytes(&card)), Some(card));
    }
});
