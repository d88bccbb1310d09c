//! AEGIS-128L starts fastest, so it seals packets. AEGIS-128X2 is nearly twice as fast once started,
//! so it seals records. A nonce has the number's bytes, least first.

use aegis::{aegis128l::Aegis128L, aegis128x2::Aegis128X2};

use super::{TAG_LEN, Tag};

#[inline]
pub fn seal_packet(key: &[u8; 16], nonce: u128, body: &mut [u8]) -> Tag {
    Aegis128L::new(key, &nonce.to_le_bytes()).encrypt_in_place(body, &[])
}

/// After `None`, `body` holds nothing of use.
#[inline]
pub fn open_packet(key: &[u8; 16], nonce: u128, body: &mut [u8], tag: &Tag) -> Option<()> {
    Aegis128L::new(key, &nonce.to_le_bytes()).decrypt_in_place(body, tag, &[]).ok()
}

/// Seals a record piece by piece, from one buffer into another.
pub fn record_sealer(key: &[u8; 16], nonce: u128) -> RecordSealer {
    Aegis128X2::new(key, &nonce.to_le_bytes()).encryptor(&[])
}

pub type RecordSealer = aegis::aegis128x2::Encryptor<TAG_LEN>;

/// Gives the start of `out`, with the record, if that is authentic and fits.
pub fn open_record<'a, 'o>(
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
    use super::super::tests::{array, check, hex};
    use super::*;

    /// Vectors 1 and 2 of the standard.
    #[test]
    fn packets_are_sealed_as_aegis_128l_prescribes() {
        let key = &array("10010000000000000000000000000000");
        let nonce = u128::from_le_bytes(array("10000200000000000000000000000000"));
        let sealed = "c1c0e58bd913006feba00f4b3cc3594e";
        for vector in [
            [&"00".repeat(16), sealed, "abe0ece80c24868a226a35d16bdae37a"],
            ["", "", "c2b879a67def9d74e6c14f708bbcc9b4"],
        ] {
            let seal = |nonce, body: &mut _| seal_packet(key, nonce, body);
            check(seal, |nonce, body, tag| open_packet(key, nonce, body, tag), nonce, vector);
        }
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
