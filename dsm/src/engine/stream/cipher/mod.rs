//! The standard ciphers, behind one interface. Nothing here has associated data.

#[cfg(feature = "aegis")]
pub(super) mod aegis;

use ring::aead::{AES_128_GCM, Aad, Algorithm, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};

pub(super) const TAG_LEN: usize = 16;
/// AEGIS-128X2 takes this much at a time, and is slower for pieces of other lengths.
pub(super) const RECORD_BLOCK: usize = 64;

pub(super) type Tag = [u8; TAG_LEN];

/// The ciphers of a link, slowest first. A node that has one suite has all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Suite {
    /// ChaCha20-Poly1305 (RFC 8439), which needs no AES instructions.
    ChaCha,
    /// AES-128-GCM.
    AesGcm,
    /// AEGIS (RFC 10032), with the feature `aegis`.
    Aegis,
}

impl Suite {
    /// In the order of their codes on the wire.
    pub const ALL: [Self; 3] = [Self::ChaCha, Self::AesGcm, Self::Aegis];
    pub const BEST_BUILT: Self = if cfg!(feature = "aegis") { Self::Aegis } else { Self::AesGcm };

    /// The best that this build has on this processor.
    pub fn detect() -> Self {
        if farside_os::cpu::has_aes() { Self::BEST_BUILT } else { Self::ChaCha }
    }
}

/// A key of AES-GCM or ChaCha20-Poly1305. A nonce has the number's low 12 bytes, least first.
pub(super) struct RingKey(LessSafeKey);

impl RingKey {
    pub fn aes_gcm(key: &[u8; 16]) -> Self {
        Self::new(&AES_128_GCM, key)
    }

    pub fn chacha(key: &[u8; 32]) -> Self {
        Self::new(&CHACHA20_POLY1305, key)
    }

    fn new(algorithm: &'static Algorithm, key: &[u8]) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(algorithm, key).expect("the key has its length")))
    }

    #[inline]
    pub fn seal(&self, nonce: u128, body: &mut [u8]) -> Tag {
        let tag = self.0.seal_in_place_separate_tag(short_nonce(nonce), Aad::empty(), body);
        let tag = tag.expect("a record is short enough for any cipher");
        tag.as_ref().try_into().expect("a tag has 128 bits")
    }

    /// After `None`, `body` holds nothing of use.
    #[inline]
    pub fn open(&self, nonce: u128, body: &mut [u8], tag: &Tag) -> Option<()> {
        let (nonce, tag) = (short_nonce(nonce), (*tag).into());
        self.0.open_in_place_separate_tag(nonce, Aad::empty(), tag, body, 0..).ok().map(drop)
    }
}

#[inline]
fn short_nonce(nonce: u128) -> Nonce {
    debug_assert!(nonce >> 96 == 0);
    let [bytes @ .., _, _, _, _] = nonce.to_le_bytes();
    Nonce::assume_unique_for_key(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn hex(text: &str) -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
        (0..text.len()).step_by(2).map(byte).collect()
    }

    pub fn array<const N: usize>(text: &str) -> [u8; N] {
        hex(text).try_into().unwrap()
    }

    pub fn check(
        seal: impl Fn(u128, &mut [u8]) -> Tag,
        open: impl Fn(u128, &mut [u8], &Tag) -> Option<()>,
        nonce: u128,
        [plain, sealed, tag]: [&str; 3],
    ) {
        let mut body = hex(plain);
        assert_eq!(seal(nonce, &mut body), array(tag));
        assert_eq!(body, hex(sealed));
        assert_eq!(open(nonce + 1, &mut body.clone(), &array(tag)), None);
        assert_eq!(open(nonce, &mut body, &array(tag)), Some(()));
        assert_eq!(body, hex(plain));
    }

    fn check_ring(key: &RingKey, nonce: u128, vector: [&str; 3]) {
        check(|n, body| key.seal(n, body), |n, body, tag| key.open(n, body, tag), nonce, vector);
    }

    /// Test cases 2 and 3 of GCM's specification.
    #[test]
    fn aes_128_gcm_matches_its_vectors() {
        let (sealed, tag) =
            ("0388dace60b6a392f328c2b971b2fe78", "ab6e47d42cec13bdf53a67b21257bddf");
        check_ring(&RingKey::aes_gcm(&[0; 16]), 0, [&"00".repeat(16), sealed, tag]);

        let key = RingKey::aes_gcm(&array("feffe9928665731c6d6a8f9467308308"));
        let nonce = u128::from_le_bytes(array("cafebabefacedbaddecaf88800000000"));
        let plain = "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72\
                     1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b391aafd255";
        let sealed = "42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e\
                      21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091473f5985";
        check_ring(&key, nonce, [plain, sealed, "4d5c2af327cd64a62cf35abd2ba6fab4"]);
    }

    /// The standard's vectors have associated data, so OpenSSL made this one.
    #[test]
    fn chacha20_poly1305_matches_its_vector() {
        let key = RingKey::chacha(&std::array::from_fn(|at| at as u8));
        let vector = ["66617273696465", "818c42269b19f3", "c43d650868636b128bf1da82ad624244"];
        check_ring(&key, 0x0102_0304_0506, vector);
    }
}
