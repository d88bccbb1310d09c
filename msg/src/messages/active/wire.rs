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
}

impl Label {
    #[inline(always)]
    pub(super) fn handler(self) -> Option<u32> {
        if let Self::Send(number) | Self::Call(number) = self { Some(number) } else { None }
    }

    #[inline(always)]
    fn bits(self) -> u32 {
        let kind = match self {
            Self::Send(_) => 0,
            Self::Call(_) => 1,
            Self::Answer => 2,
            Self::Failure => 3,
            Self::Batch => 4,
            Self::Table => 5,
            Self::Wave => 6,
        };
        kind * MAX_HANDLERS + self.handler().unwrap_or(0)
    }

    /// Reads a tag, or the first word of a record.
    #[inline(always)]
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

/// The first record of `batch`, and how many bytes it takes. `None` if it is malformed.
#[inline(always)]
pub(super) fn first_record(batch: &[u8]) -> Option<(Label, &[u8], usize)> {
    let (header, rest) = batch.split_first_chunk()?;
    let header = u32::from_ne_bytes(*header);
    let len = (header >> LABEL_BITS) as usize;
    Some((Label::of(header)?, rest.get(..len)?, 4 + len.next_multiple_of(4)))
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
            assert!(writer.push(label.header(len), &data[..len]));
            reader.take(&mut bytes);
            assert_eq!(first_record(&bytes), Some((label, &data[..len], bytes.len())));
            assert_eq!(first_record(&bytes[..3 + len]), None);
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
