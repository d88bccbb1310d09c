//! Datagrams that are damaged, repeated or meant for someone else change nothing.

use std::collections::HashSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::super::envelope::Envelope;
use super::super::first_unit;
use super::super::keys::{Keys, PHASE_LEN, Unit};
use super::super::number::{ChunkNumber, PacketNumber};
use super::super::wire::{
    Ack, Body, CONTROL_LEN, Content, HEADER_LEN, OVERHEAD, PacketHeader, Report, Seal, TRAILER_LEN,
};
use super::*;

const SECRET: &[u8] = b"the launch codes";
const PROTECTIONS: [Protection; 2] = [Protection::Encrypted, Protection::Trusted];

#[test]
fn only_a_trusted_network_sees_plaintext() {
    for protection in PROTECTIONS {
        let now = Instant::now();
        let [mut a, _] = pair(&settings(protection, STOCK_WINDOW), now);
        let datagram = send(&mut a, now, SECRET);
        let is_visible = datagram.windows(SECRET.len()).any(|bytes| bytes == SECRET);
        assert_eq!(is_visible, protection == Protection::Trusted);
        assert_eq!(first_unit(&datagram), Ok((A, datagram.len())));
    }
}

#[test]
fn each_packet_cipher_and_direction_has_its_own_keystream() {
    let mut seen = HashSet::new();
    for settings in each_suite(Suite::ChaCha) {
        for (sender, receiver, packet) in [(A, B, 1), (A, B, 2), (B, A, 1), (A, B, 1 + PHASE_LEN)] {
            let mut envelope = Envelope::new(&settings, sender, receiver);
            let mut datagram = [0; OVERHEAD];
            envelope.agree(settings.suite);
            envelope.seal(PacketNumber(packet), &mut datagram, |_| ());
            assert!(seen.insert(datagram[HEADER_LEN..][..CONTROL_LEN].to_vec()));
        }
    }
}

#[test]
fn aes_gcm_has_a_key_for_each_phase_and_unit() {
    let (mut keys, mut seen) = (Keys::new(encrypted().key, A, B), HashSet::new());
    for unit in [Unit::Packet, Unit::Record] {
        for (number, is_new) in [(0, true), (PHASE_LEN - 1, false), (PHASE_LEN, true), (1, false)] {
            assert_eq!(seen.insert(keys.aes_gcm(unit, number).seal(0, &mut [])), is_new);
        }
    }
}

#[test]
fn packets_open_in_any_order_around_a_change_of_key() {
    let now = Instant::now();
    let [mut a, mut b] = acquainted(&Settings { suite: Suite::AesGcm, ..encrypted() }, now);
    a.next_packet.0 = PHASE_LEN - 2;
    let datagrams = [(); 4].map(|()| send(&mut a, now, SECRET));
    let delivered = [0, 2, 1, 3].map(|nth| receive(&mut b, now, &datagrams[nth]).unwrap());
    assert_eq!(delivered.concat(), SECRET.repeat(4));
}

#[test]
fn the_ends_agree_on_the_best_suite_that_both_have() {
    for ours in each_suite(Suite::ChaCha) {
        for theirs in each_suite(Suite::ChaCha) {
            let (now, agreed) = (Instant::now(), ours.suite.min(theirs.suite));
            let ([a, _], [_, b]) = (pair(&ours, now), pair(&theirs, now));
            let mut ends = [a, b];
            for (from, suite) in [(0, Suite::ChaCha), (1, agreed), (0, agreed)] {
                let datagram = send(&mut ends[from], now, SECRET);
                assert_eq!(PacketHeader::parse(&datagram).unwrap().seal, Seal::Cipher(suite));
                assert_eq!(receive(&mut ends[1 - from], now, &datagram).unwrap(), SECRET);
            }
            assert_eq!(ends[0].record_room(1 << 20).is_some(), agreed > Suite::ChaCha);
        }
    }
}

#[test]
fn a_suite_that_a_node_lacks_is_the_wrong_key() {
    for settings in each_suite(Suite::AesGcm) {
        let now = Instant::now();
        let [mut a, _] = acquainted(&settings, now);
        let suite = Suite::ALL[settings.suite as usize - 1];
        let [_, mut b] = pair(&Settings { suite, ..settings }, now);
        assert_eq!(receive(&mut b, now, &send(&mut a, now, SECRET)), Err(Rejected::WrongKey));
    }
}

#[test]
fn every_bit_flip_and_truncation_is_rejected() {
    let now = Instant::now();
    damage_a_datagram(pair(&encrypted(), now), now);
    each_suite(Suite::AesGcm).for_each(|it| damage_a_datagram(acquainted(&it, now), now));
}

fn damage_a_datagram([mut a, mut b]: [Stream; 2], now: Instant) {
    let datagram = send(&mut a, now, SECRET);
    for bit in 0..8 * datagram.len() {
        let mut damaged = datagram.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let reason = match bit / 8 {
            0 => Rejected::Malformed,
            1 => Rejected::WrongVersion,
            _ => Rejected::WrongKey,
        };
        assert_eq!(receive(&mut b, now, &damaged), Err(reason), "bit {bit}");
    }
    for len in 0..datagram.len() {
        let reason = if len < OVERHEAD { Rejected::Malformed } else { Rejected::WrongKey };
        assert_eq!(receive(&mut b, now, &datagram[..len]), Err(reason), "length {len}");
    }
    assert!(drain(&mut b, now + millis(100)).is_empty(), "a rejected datagram drew an answer");
    assert_eq!(receive(&mut b, now, &datagram).unwrap(), SECRET);
}

#[test]
fn another_job_node_or_protection_is_the_wrong_key() {
    for (protection, other) in PROTECTIONS.into_iter().zip(PROTECTIONS.into_iter().rev()) {
        let now = Instant::now();
        let ours = Settings { local: B, ..settings(protection, STOCK_WINDOW) };
        let [mut a, _] = pair(&ours, now);
        let datagram = send(&mut a, now, SECRET);
        for theirs in [
            Settings { key: Key::from_bytes([8; 32]), ..ours.clone() },
            Settings { local: NodeId([0xcc; 16]), ..ours.clone() },
            Settings { protection: other, ..ours.clone() },
        ] {
            let result = receive(&mut Stream::new(&theirs, A, now), now, &datagram);
            assert_eq!(result, Err(Rejected::WrongKey));
        }

        let mut reflected = datagram;
        assert_eq!(receive(&mut a, now, &reflected), Err(Rejected::WrongKey));
        reflected[2..18].copy_from_slice(&B.0);
        assert_eq!(receive(&mut a, now, &reflected), Err(Rejected::WrongKey));
    }
}

#[test]
fn a_replay_is_rejected_however_old() {
    for protection in PROTECTIONS {
        let now = Instant::now();
        let [mut a, mut b] = pair(&settings(protection, STOCK_WINDOW), now);
        let mut history = Vec::new();
        for skipped in [0, 0, 63, 900, 1024, 5000, 1 << 40] {
            a.next_packet.0 += skipped;
            history.push(send(&mut a, now, SECRET));
            assert_eq!(receive(&mut b, now, history.last().unwrap()).unwrap(), SECRET);
            for datagram in &history {
                assert_eq!(receive(&mut b, now, datagram), Err(Rejected::Replayed));
            }
        }
    }
}

#[test]
fn a_report_of_unsent_chunks_does_not_stop_the_probes() {
    let now = Instant::now();
    let [mut a, _] = pair(&encrypted(), now);
    let report = Some(Report { bitmap: &[[0xff; 8]], ..Report::default() });
    let ack =
        Ack { window: 10, suite: Suite::AesGcm, next_chunk: ChunkNumber(0).truncate(), report };
    let body = Body { ack, wants_ack: false, payload: Content::Nothing };
    let mut datagram = vec![0; body.datagram_len()];
    Envelope::new(&encrypted(), B, A).seal(PacketNumber::FIRST, &mut datagram, |b| body.write(b));
    receive(&mut a, now, &datagram).unwrap();
    send(&mut a, now, SECRET);
    assert_eq!(drain(&mut a, now + millis(10)).len(), 1);
}

/// What a faulty peer that holds the key might do next.
#[derive(Clone, Debug)]
enum Step {
    Noise(Vec<u8>),
    /// Numbers are offsets from plausible values, so that they get past the first checks.
    Lie {
        window: u16,
        offsets: [i8; 3],
        delay_micros: u16,
        bitmap: Option<Vec<[u8; 8]>>,
        chunk: bool,
    },
    Write(usize),
    Wait(u64),
    Abandon,
}

fn any_step() -> impl Strategy<Value = Step> {
    let offset = || prop_oneof![-3..3i8, any::<i8>()];
    let window = prop_oneof![0..4u16, any::<u16>()];
    let bitmap = proptest::option::of(vec(any::<[u8; 8]>(), 0..3));
    let lie = (window, [offset(), offset(), offset()], any::<u16>(), bitmap, any::<bool>());
    prop_oneof![
        10 => vec(prop_oneof![0..2u8, 0..20u8, any::<u8>()], 0..60).prop_map(Step::Noise),
        100 => lie.prop_map(|(window, offsets, delay_micros, bitmap, chunk)| {
            Step::Lie { window, offsets, delay_micros, bitmap, chunk }
        }),
        20 => (0..60usize).prop_map(Step::Write),
        20 => prop_oneof![0..1000u64, 0..30_000_000u64].prop_map(Step::Wait),
        1 => Just(Step::Abandon),
    ]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn authentic_garbage_never_panics_or_spins(steps in vec((any_step(), 1..40u64), 1..120)) {
        let mut now = Instant::now();
        let [mut a, _] = pair(&encrypted(), now);
        let mut envelope = Envelope::new(&encrypted(), B, A);
        for (index, (step, disorder)) in (0..).zip(steps) {
            let mut datagram = Vec::new();
            let packet = PacketNumber(16 * index + disorder);
            match step {
                Step::Noise(noise) => {
                    datagram.resize(HEADER_LEN + noise.len() + TRAILER_LEN, 0);
                    envelope.seal(packet, &mut datagram, |body| body.copy_from_slice(&noise));
                }
                Step::Lie { window, offsets, delay_micros, bitmap, chunk } => {
                    let near = |n: u64, field: usize| n.wrapping_add_signed(offsets[field].into());
                    let newest_packet = PacketNumber(near(a.next_packet.0, 0));
                    let next_chunk = ChunkNumber(near(a.outbox.first_undelivered().0, 1));
                    let number = ChunkNumber(near(a.inbox.next_chunk().0, 2)).truncate();
                    let report = bitmap
                        .as_deref()
                        .map(|bitmap| Report { newest_packet, delay_micros, bitmap });
                    let ack = Ack { window, suite: Suite::AesGcm, next_chunk: next_chunk.truncate(), report };
                    let payload = if chunk { Content::Chunk(number, SECRET) } else { Content::Nothing };
                    let body = Body { ack, wants_ack: !chunk, payload };
                    datagram.resize(body.datagram_len(), 0);
                    envelope.seal(packet, &mut datagram, |bytes| body.write(bytes));
                }
                Step::Write(chunks) => (0..chunks).for_each(|_| a.chunk(1404).push(1)),
                Step::Wait(duration) => now += micros(duration),
                Step::Abandon => a.abandon_sending(),
            }
            prop_assert_ne!(receive(&mut a, now, &datagram), Err(Rejected::WrongKey));
            drain(&mut a, now);
            prop_assert!(a.deadline().is_none_or(|deadline| deadline > now));
        }
    }
}
