//! A message ring delivers whole fragments in order, reuses no room early, and loses no wake-up.

use std::rc::Rc;

use super::{spawn, wait, with_preemptions};
use crate::{
    protocol::event_count::{EventCount, observe},
    ring::{Cell, Credit, Cursor, FastboxCell, FragmentHeader, Geometry, LINE, PollFlag},
    shim::{AtomicU64, Ordering},
};

/// The smallest in which cells and bulk both wrap.
const GEOMETRY: Geometry = Geometry { cells: 2, bulk: 4 * LINE as u32, fragment: LINE as u32 };

#[derive(Default)]
struct Pair {
    cells: [Cell; 2],
    /// Each line holds the number of the cell that it goes with.
    bulk: [loom::cell::Cell<u64>; 4],
    poll_flag: PollFlag,
    doorbell: (EventCount, AtomicU64),
    credit: (EventCount, AtomicU64),
}

impl Pair {
    /// Sends the first `fragments` of a message, as a send ring does.
    fn send(&self, written: &mut Cursor, len: usize, fragments: usize) {
        let mut header = FragmentHeader { remaining: len, first: true, kind: 0 };
        for _ in 0..fragments {
            let fragment = written.fragment(header.remaining, GEOMETRY);
            wait(&self.credit.0, |_| {
                fragment.next.is_within(Credit(observe(&self.credit.1)), GEOMETRY).then_some(())
            });
            if let Some(offset) = fragment.bulk {
                self.bulk[offset / LINE].set(written.cells);
            }
            let body = [written.cells + 1, 0, 0, 0, 0, 0, 0];
            self.cells[written.cell(GEOMETRY)].publish(header.to_word(*written), &body);
            if !self.poll_flag.is_set() {
                let _ = self.doorbell.0.publish(&self.doorbell.1, 1);
            }
            *written = fragment.next;
            header = FragmentHeader {
                remaining: header.remaining - fragment.len,
                first: false,
                kind: 0,
            };
        }
    }

    fn peek(&self, read: Cursor) -> Option<FragmentHeader> {
        FragmentHeader::from_word(self.cells[read.cell(GEOMETRY)].header(), read)
    }

    /// Takes the next fragment, as an inbox does: watch, look, stop watching, look, sleep.
    fn receive(&self, read: &mut Cursor) -> (usize, bool) {
        let header = loop {
            self.poll_flag.set();
            if let Some(header) = self.peek(*read) {
                break header;
            }
            self.poll_flag.clear();
            if self.peek(*read).is_none() {
                wait(&self.doorbell.0, |_| (observe(&self.doorbell.1) != 0).then_some(()));
                self.doorbell.1.swap(0, Ordering::SeqCst);
            }
        };
        assert_eq!(self.cells[read.cell(GEOMETRY)].body()[0], read.cells + 1);
        let fragment = read.fragment(header.remaining, GEOMETRY);
        if let Some(offset) = fragment.bulk {
            assert_eq!(self.bulk[offset / LINE].get(), read.cells);
        }
        let last = Credit::new(*read, false);
        *read = fragment.next;
        assert!(read.owes(last, GEOMETRY));
        let _ = self.credit.0.publish(&self.credit.1, Credit::new(*read, false).0);
        (header.remaining, header.first)
    }
}

/// Sends messages of these lengths, cut off after so many fragments, and checks what arrives.
fn check(preemptions: usize, sent: &'static [(usize, usize)], expected: &'static [(usize, bool)]) {
    with_preemptions(preemptions, move || {
        let pair = Rc::<Pair>::default();
        let sender = spawn(&pair, move |pair| {
            let mut written = Cursor::default();
            sent.iter().for_each(|&(len, fragments)| pair.send(&mut written, len, fragments));
        });
        let mut read = Cursor::default();
        for &fragment in expected {
            assert_eq!(pair.receive(&mut read), fragment);
        }
        sender.join().unwrap();
        assert_eq!(pair.peek(read), None);
    });
}

#[test]
fn a_receiver_that_stops_watching_is_woken_and_sees_the_data() {
    check(4, &[(LINE, 1)], &[(LINE, true)]);
}

#[test]
fn a_cell_is_not_reused_before_it_is_read() {
    check(2, &[(8, 1), (0, 1), (3, 1)], &[(8, true), (0, true), (3, true)]);
}

#[test]
fn a_message_longer_than_the_ring_arrives_in_order() {
    let expected = &[(320, true), (256, false), (192, false), (128, false), (64, false)];
    check(1, &[(5 * LINE, 5)], expected);
}

#[test]
fn a_message_that_is_given_up_does_not_disturb_the_next() {
    check(2, &[(3 * LINE, 1), (LINE, 1)], &[(3 * LINE, true), (LINE, true)]);
}

/// Three messages, of which the first and the last go by the slot if it is empty.
#[test]
fn messages_in_the_slot_keep_their_place_among_those_in_cells() {
    with_preemptions(3, || {
        let shared = Rc::<(FastboxCell, [Cell; 2])>::default();
        let sender = spawn(&shared, |(slot, cells)| {
            let mut written = Cursor::default();
            for number in 0..3 {
                let header = FragmentHeader { remaining: 8, first: true, kind: 0 }.to_word(written);
                let body = [number + 1, 0, 0, 0, 0, 0, 0];
                if number == 1 || !slot.offer(header, &body) {
                    cells[written.cell(GEOMETRY)].publish(header, &body);
                    written = written.fragment(8, GEOMETRY).next;
                }
            }
        });
        let ((slot, cells), mut read, mut got) = (&*shared, Cursor::default(), Vec::new());
        let mut look = || {
            let cell = &cells[read.cell(GEOMETRY)];
            let in_cell = FragmentHeader::from_word(cell.header(), read);
            if slot.header(read).is_some() {
                got.push(slot.body()[0]);
                slot.empty();
            } else if in_cell.is_some() {
                got.push(cell.body()[0]);
                read = read.fragment(8, GEOMETRY).next;
            }
        };
        (0..3).for_each(|_| look());
        sender.join().unwrap();
        (0..3).for_each(|_| look());
        assert_eq!(got, [1, 2, 3]);
    });
}
