//! The standard ciphers, behind one interface. Nothing here has associated data.
//!
//! AEGIS (RFC 10032) is built on the AES round. AEGIS-128L starts fastest, so it seals packets.
//! AEGIS-128X2 is nearly twice as fast once started, so it seals records. ChaCha20-Poly1305
//! (RFC 8439) is for processors without AES instructions.

use aegis::{aegis128l::Aegis128L, aegis128x2::Aegis128X2};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};

pub(super) const TAG_LEN: usize = 16;
/// AEGIS-128X2 takes this much at a time, and is slower for pieces of other lengths.
pub(super) const RECORD_BLOCK: usize = 64;

pub(super) type Tag = [u8; TAG_LEN];

/// A nonce has the number's low bytes, least first.
#[derive(Clone, Copy)]
pub(super) enum PacketKey<'a> {
    Aegis(&'a [u8; 16]),
    ChaCha(&'a [u8; 32]),
}

impl PacketKey<'_> {
    #[inline(always)]
    pub fn seal(self, nonce: u128, body: &mut [u8]) -> Tag {
        match self {
            Self::Aegis(key) => {
                Aegis128L::new(key, &nonce.to_le_bytes()).encrypt_in_place(body, &[])
            }
            Self::ChaCha(key) => seal_with_chacha(key, nonce, body),
        }
    }

    /// After `None`, `body` holds nothing of use.
    #[inline(always)]
    pub fn open(self, nonce: u128, body: &mut [u8], tag: &Tag) -> Option<()> {
        match self {
            Self::Aegis(key) => {
                Aegis128L::new(key, &nonce.to_le_bytes()).decrypt_in_place(body, tag, &[]).ok()
            }
            Self::ChaCha(key) => open_with_chacha(key, nonce, body, tag),
        }
    }
}

#[inline(never)]
fn seal_with_chacha(key: &[u8; 32], nonce: u128, body: &mut [u8]) -> Tag {
    let (key, nonce) = chacha(key, nonce);
    let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), body);
    let tag = tag.expect("a datagram is short enough for ChaCha20");
    std::array::from_fn(|at| tag.as_ref()[at])
}

#[inline(never)]
fn open_with_chacha(key: &[u8; 32], nonce: u128, body: &mut [u8], tag: &Tag) -> Option<()> {
    let (key, nonce) = chacha(key, nonce);
    key.open_in_place_separate_tag(nonce, Aad::empty(), (*tag).into(), body, 0..).ok().map(drop)
}

fn chacha(key: &[u8; 32], nonce: u128) -> (LessSafeKey, Nonce) {
    let key = UnboundKey::new(&CHACHA20_POLY1305, key).expect("the key has 256 bits");
    let nonce = std::array::from_fn(|at| nonce.to_le_bytes()[at]);
    (LessSafeKey::new(key), Nonce::assume_unique_for_key(nonce))
}

/// Seals a record piece by piece, from one buffer into another.
pub(super) fn record_sealer(key: &[u8; 16], nonce: u128) -> RecordSealer {
    Aegis128X2::new(key, &nonce.to_le_bytes()).encryptor(&[])
}

pub(super) type RecordSealer = aegis::aegis128x2::Encryptor<TAG_LEN>;

/// Gives the start of `out`, with the record, if that is authentic and fits.
pub(super) fn open_record<'a, 'o>(
    key: &[u8; 16],
    nonce: u128,
    mut pieces: impl Iterator<Item = &'a [u8]>,
    tag: &Tag,
    out: &'o mut [u8],
) -> Option<&'o [u8]> {
    let mut opener = Aegis128X2::new(key, &nonce.to_le_bytes()).decryptor(&[], out);
    pieces.try_for_each(|piece| opener.update(piece)).ok()?;
    opener.finalize(tag).ok().map(|record| &*record)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hex(text: &str) -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
        (0..text.len()).step_by(2).map(byte).collect()
    }

    fn array<const N: usize>(text: &str) -> [u8; N] {
        hex(text).try_into().unwrap()
    }

    fn check(key: PacketKey<'_>, nonce: u128, [plain, sealed, tag]: [&str; 3]) {
        let mut body = hex(plain);
        assert_eq!(key.seal(nonce, &mut body), array(tag));
        assert_eq!(body, hex(sealed));
        assert_eq!(key.open(nonce + 1, &mut body.clone(), &array(tag)), None);
        assert_eq!(key.open(nonce, &mut body, &array(tag)), Some(()));
        assert_eq!(body, hex(plain));
    }

    /// Vectors 1 and 2 of the standard.
    #[test]
    fn packets_are_sealed_as_aegis_128l_prescribes() {
        let key = PacketKey::Aegis(&array("10010000000000000000000000000000"));
        let nonce = u128::from_le_bytes(array("10000200000000000000000000000000"));
        let sealed = "c1c0e58bd913006feba00f4b3cc3594e";
        check(key, nonce, [&"00".repeat(16), sealed, "abe0ece80c24868a226a35d16bdae37a"]);
        check(key, nonce, ["", "", "c2b879a67def9d74e6c14f708bbcc9b4"]);
    }

    /// The standard's vectors have associated data, so OpenSSL made this one.
    #[test]
    fn packets_are_sealed_as_chacha20_poly1305_prescribes() {
        let key = PacketKey::ChaCha(&std::array::from_fn(|at| at as u8));
        check(
            key,
            0x0102_0304_0506,
            ["66617273696465", "818c42269b19f3", "c43d650868636b128bf1da82ad624244"],
        );
    }

    /// Vectors 1 and 2 of the standard. The second has associated data, so it goes to the crate.
    #[test]
    fn records_are_sealed_as_aegis_128x2_prescribes() {
        let key = array("000102030405060708090a0b0c0d0e0f");
        let nonce = array("101112131415161718191a1b1c1d1e1f");
        let tag = record_sealer(&key, u128::from_le_bytes(nonce)).finalize();
        assert_eq!(tag, array("63117dc57756e402819a82e13eca8379"));

        let (cipher, plain) = (Aegis128X2::new(&key, &nonce), hex(&"04050607".repeat(30)));
        let sealed = hex("5795544301997f93621b278809d6331b3bfa6f18e90db12c4aa35965b5e98c5f\
                          c6fb4e54bcb6111842c20637252eff747cb3a8f85b37de80919a589fe0f24872\
                          bc926360696739e05520647e390989e1eb5fd42f99678a0276a498f8c454761c\
                          9d6aacb647ad56be62b29c22cd4b5761b38f43d5a5ee062f");
        let tag = array::<TAG_LEN>("1aebc200804f405cab637f2adebb6d77");
        assert_eq!(cipher.encrypt(&plain, &hex("0102030401020304")), (sealed, tag));
    }

    #[test]
    fn a_record_is_the_same_however_it_is_cut() {
        let (key, plain) = ([7; 16], (0..=255).collect::<Vec<u8>>());
        let (sealed, tag) = Aegis128X2::new(&key, &9_u128.to_le_bytes()).encrypt(&plain, &[]);
        for cut in 1..=plain.len() {
            let (mut sealer, mut out) = (record_sealer(&key, 9), [0; 256]);
            plain.chunks(cut).zip(out.chunks_mut(cut)).for_each(|(it, out)| sealer.update(it, out));
            assert_eq!((&out[..], sealer.finalize()), (&sealed[..], tag));
            assert_eq!(open_record(&key, 9, sealed.chunks(cut), &tag, &mut out), Some(&plain[..]));
            assert_eq!(open_record(&key, 8, sealed.chunks(cut), &tag, &mut out), None);
            assert_eq!(open_record(&key, 9, sealed.chunks(cut), &tag, &mut out[1..]), None);
        }
    }
}
