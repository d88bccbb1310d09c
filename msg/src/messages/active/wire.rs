//! The format of active messages.
//!
//! A call that travels alone is one message: its label is in the tag, and its argument is the data.
//! A *batch* is a message of several *records*, each a word with the label and the length, and then
//! the argument, padded to whole words.

/// The longest argument that goes into a batch.
pub(super) const MAX_BATCHED: usize = 1024;
pub(super) const MAX_HANDLERS: u32 = 1 << 16;
/// No message has it.
pub(super) const UNUSED_TAG: u32 = u32::MAX;

const LABEL_BITS: u32 = 19;
const PHASE_SHIFT: u32 = 30;

/// What a message or a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    /// An argument for the handler of this number.
    Send(u32),
    /// The same, from a rank that expects an answer.
    Call(u32),
    /// The result of the oldest call that has no answer yet.
    Answer,
    /// The text of that call's error.
    Failure,
    Batch,
    /// The descriptions of the sender's handlers.
    Table,
    /// A step in detecting termination.
    Wave,
    /// Bytes that belong in front of those of the sender's next message, waves aside.
    Piece,
}

impl Label {
    #[inline(always)]
    pub(super) fn handler(self) -> Option<u32> {
        if let Self::Send(number) | Self::Call(number) = self { Some(number) } else { None }
    }

    #[inline(always)]
    pub(super) fn is_answer(self) -> bool {
        matches!(self, Self::Answer | Self::Failure)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn bits(self) -> u32 {
        let kind = match self {
            Self::Send(_) => 0,
            Self::Call(_) => 1,
            Self::Answer => 2,
            Self::Failure => 3,
            Self::Batch => 4,
            Self::Table => 5,
            Self::Wave => 6,
            Self::Piece => 7,
        };
        kind * MAX_HANDLERS + self.handler().unwrap_or(0)
    }

    /// Reads a tag, or the first word of a record.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn of(word: u32) -> Option<Self> {
        let number = word % MAX_HANDLERS;
        Some(match word % (1 << LABEL_BITS) / MAX_HANDLERS {
            0 => Self::Send(number),
            1 => Self::Call(number),
            2 => Self::Answer,
            3 => Self::Failure,
            4 => Self::Batch,
            5 => Self::Table,
            6 => Self::Wave,
            7 if number == 0 => Self::Piece,
            _ => return None,
        })
    }

    #[inline(always)]
    pub(super) fn tag(self, phase: Phase) -> u32 {
        phase.0 << PHASE_SHIFT | self.bits()
    }

    /// The first word of a record of at most [`MAX_BATCHED`] bytes.
    #[inline(always)]
    pub(super) fn header(self, len: usize) -> u32 {
        (len as u32) << LABEL_BITS | self.bits()
    }
}

/// Whether the message with this tag may have a handler run.
pub(in crate::messages) fn holds_calls(tag: u32) -> bool {
    matches!(Label::of(tag), Some(Label::Send(_) | Label::Call(_) | Label::Batch))
}

/// How often a rank has seen termination, modulo 4. Ranks are at most one apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Phase(u32);

impl Phase {
    pub(super) fn of(tag: u32) -> Self {
        Self(tag >> PHASE_SHIFT)
    }

    pub(super) fn next(self) -> Self {
        Self((self.0 + 1) % 4)
    }
}

/// How far a receiver has got.
#[derive(Debug, Default)]
pub(super) struct Cursor {
    /// In the batch in hand.
    pub(super) offset: usize,
    /// How many calls and answers it has ever taken.
    pub(super) taken: u64,
}

/// The arguments of calls in a row that have one label and one length. A handler's loop over them is
/// so short that the processor overlaps their cache misses.
///
/// Its drop moves the cursor past those that were taken, so an error or a panic loses no other.
#[derive(Debug)]
pub(super) struct Run<'a> {
    /// From the first argument on.
    bytes: &'a [u8],
    len: usize,
    stride: usize,
    count: usize,
    taken: usize,
    cursor: &'a mut Cursor,
}

impl<'a> Run<'a> {
    /// That of a call which travelled alone.
    #[inline(always)]
    pub(super) fn alone(bytes: &'a [u8], cursor: &'a mut Cursor) -> Self {
        Self { bytes, len: bytes.len(), stride: 0, count: 1, taken: 0, cursor }
    }

    /// The one at the cursor, of up to `most` sends, or one other record. `None` if it is malformed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn of(
        batch: &'a [u8],
        cursor: &'a mut Cursor,
        most: usize,
    ) -> Option<(Label, Self)> {
        let records = batch.get(cursor.offset..)?;
        let (header, bytes) = records.split_first_chunk()?;
        let word = u32::from_ne_bytes(*header);
        let (label, len) = (Label::of(word)?, (word >> LABEL_BITS) as usize);
        let stride = 4 + len.next_multiple_of(4);
        let (mut rest, mut count) = (records.get(stride..)?, 1);
        while matches!(label, Label::Send(_))
            && count < most
            && rest.len() >= stride
            && rest.first_chunk() == Some(header)
        {
            (rest, count) = (&rest[stride..], count + 1);
        }
        Some((label, Self { bytes, len, stride, count, taken: 0, cursor }))
    }
}

impl<'a> Iterator for Run<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        (self.taken < self.count).then(|| {
            self.taken += 1;
            &self.bytes[(self.taken - 1) * self.stride..][..self.len]
        })
    }
}

impl Drop for Run<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.cursor.offset += self.taken * self.stride;
        self.cursor.taken += self.taken as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::{super::batch, *};

    #[test]
    fn records_of_every_length_come_back() {
        let (mut writer, mut reader) = batch::pair(1024);
        let data = Vec::from_iter((0..MAX_BATCHED).map(|at| at as u8));
        let labels = [Label::Send(0), Label::Call(MAX_HANDLERS - 1), Label::Answer, Label::Failure];
        for len in 0..=MAX_BATCHED {
            let (label, mut bytes) = (labels[len % 4], Vec::new());
            writer.open(&mut reader);
            (0..3).for_each(|_| assert!(writer.push(label.header(len), &data[..len])));
            reader.take(&mut bytes);
            let (mut cursor, mut runs) = (Cursor::default(), 0);
            assert!(Run::of(&bytes[..3 + len], &mut cursor, 2).is_none());
            while let Some((found, mut run)) = Run::of(&bytes, &mut cursor, 2) {
                assert!(found == label && run.all(|argument| argument == &data[..len]));
                runs += 1;
            }
            let expected = if label == Label::Send(0) { 2 } else { 3 };
            assert_eq!((cursor.offset, cursor.taken, runs), (bytes.len(), 3, expected));
        }
    }

    #[test]
    fn a_tag_holds_a_label_and_a_phase() {
        let mut phase = Phase::default();
        for label in [Label::Batch, Label::Table, Label::Wave, Label::Send(7), Label::Call(9)] {
            phase = phase.next();
            let tag = label.tag(phase);
            assert_eq!((Label::of(tag), Phase::of(tag)), (Some(label), phase));
        }
        assert_eq!(Label::of(UNUSED_TAG), None);
    }
}
