//! Runs a real engine, with no socket, on what a faulty peer that holds the key might send.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    interfaces::Interfaces,
    links::Links,
    stream::{Forger, Protection, Settings, Suite},
    worker::Worker,
};
use crate::{Key, NodeId, codec::Reader, memory::Memory, table::Table, transport::rma::Sink};

const SEGMENT_LEN: usize = 3 * 4096 + 5;
const SINK_LEN: usize = 40;
const MAX_RECORD: usize = 4096;
const SMALLEST_BARE_PIECE: usize = 128;
const UNTOUCHED: u8 = 0xa5;

/// Feeds datagrams, as they are after decryption, through the stream, the frame decoder and the
/// server, against a real segment whose name and serial number are 1.
///
/// The input is a list of entries: a control byte, a 16-bit length, and that many bytes. The low
/// two bits of the control byte say what they are, and the others how much time passes first.
pub fn fuzz_datagrams(input: &[u8]) {
    let mut buffer = [UNTOUCHED; 2 * SINK_LEN];
    let (mut worker, peer) = (worker(), NodeId([2; 16]));
    let id = worker.links.add(peer, None);
    let (mut forger, mut now) = (Forger::new(&worker.links.settings, peer), Instant::now());
    // Call 0 awaits data, and call 1 only an outcome.
    let link = worker.links[id].clone();
    let [get, _] = [(); 2].map(|()| link.lock().calls.begin());
    // SAFETY: the buffer is not used again until the engine is dropped.
    link.lock().calls.attach(get, Some(unsafe { Sink::new(&mut buffer[..SINK_LEN]) }));

    let mut reader = Reader(input);
    while let Some([control, low, high]) = reader.array() {
        let len = usize::from(u16::from_le_bytes([low, high])).min(reader.0.len());
        let bytes = reader.bytes(len).unwrap_or_default();
        now += Duration::from_micros(u64::from(control >> 2).pow(3));
        let mut datagram = match control & 3 {
            0 => forger.in_order(&link.lock().stream, bytes),
            1 => {
                // The last bytes may say how to damage it. A trusted network lets that through.
                let mut record = forger.record(&link.lock().stream, &bytes[..len.min(MAX_RECORD)]);
                if let [.., 0xff, at, flip] = *bytes {
                    record.get_mut(usize::from(at)).into_iter().for_each(|byte| *byte ^= flip);
                }
                record
            }
            2 => forger.raw(bytes),
            _ => {
                link.lock().stream.set_largest_datagram(64 * len);
                bytes.to_vec()
            }
        };
        // Every other one arrives in two parts.
        let cut = if control & 4 == 0 { 0 } else { datagram.len().min(SMALLEST_BARE_PIECE) };
        let (start, rest) = datagram.split_at_mut(if control & 3 == 1 { cut } else { 0 });
        for unit in [start, rest] {
            let _ = worker.deliver(now, id, unit, &mut None);
        }
        worker.retry_parked(now);
        worker.links.interfaces.transmit(&mut link.lock(), now);
        let deadline = link.lock().stream.deadline();
        assert!(deadline.is_none_or(|deadline| deadline > now), "the engine would spin");
    }
    drop((worker, link));
    assert_eq!(buffer[SINK_LEN..], [UNTOUCHED; SINK_LEN], "a reply overran its buffer");
}

fn worker() -> Worker {
    let (table, node) = (Arc::<Table>::default(), NodeId([1; 16]));
    let (memory, _) = Memory::create(SEGMENT_LEN).expect("there is memory for a small segment");
    table.insert(Some(1), Arc::new(memory), None).expect("the table is empty");
    let settings = Settings {
        key: Key::from_bytes([0; 32]),
        local: node,
        protection: Protection::Trusted,
        suite: Suite::BEST_BUILT,
        datagram_size: 1472,
        receive_window: 16,
        peer_timeout: Duration::from_secs(10),
    };
    Worker::new(Links::new(Arc::new(Interfaces::new(Vec::new())), settings, Arc::default()), table)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn plausible_entries_break_nothing(
            entries in vec((any::<u8>(), vec(prop_oneof![4 => 0..7_u8, 1 => 32..39_u8, 1 => any::<u8>()], 0..40)), 0..30),
        ) {
            let framed = |(control, bytes): &(u8, Vec<u8>)| [&[*control, bytes.len() as u8, 0], &bytes[..]].concat();
            super::fuzz_datagrams(&entries.iter().flat_map(framed).collect::<Vec<_>>());
        }
    }
}
