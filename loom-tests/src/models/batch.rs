//! Each record of a batch of active messages is taken once, whole and in order, by either thread.

use std::rc::Rc;

use super::{exhaustively, spawn};
use crate::{
    batch::{self, Reader},
    shim::Mutex,
};

fn take((reader, taken): &mut (Reader, Vec<u8>)) {
    let mut bytes = Vec::new();
    reader.take(&mut bytes);
    taken.extend(bytes);
}

#[test]
fn records_are_taken_once_while_the_writer_adds_and_starts_again() {
    exhaustively(|| {
        let (mut writer, mut reader) = batch::pair(4);
        writer.open(&mut reader);
        let queue = Rc::new(Mutex::new((reader, Vec::new())));
        let flusher = spawn(&queue, |queue| (0..2).for_each(|_| take(&mut queue.lock().unwrap())));
        for byte in 1..=3 {
            let header = u32::from_ne_bytes([byte; 4]);
            while !writer.push(header, &[byte; 4]) {
                let mut queue = queue.lock().unwrap();
                take(&mut queue);
                writer.open(&mut queue.0);
            }
        }
        flusher.join().unwrap();
        let mut queue = queue.lock().unwrap();
        take(&mut queue);
        assert_eq!(queue.1, [[1; 8], [2; 8], [3; 8]].concat());
    });
}
