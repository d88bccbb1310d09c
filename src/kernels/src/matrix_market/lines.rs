//! From bytes, which may be gzipped, to numbered lines of bounded length.

use std::io::{self, BufRead, BufReader, Chain, Cursor, ErrorKind, Read, Take};

use flate2::read::MultiGzDecoder;

use super::error::{Error, MAX_EXPANSION, MAX_LINE, Problem};

/// Gzip data of any size may expand to this much.
const FREE_EXPANSION: u64 = 16 << 20;

const GZIP: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Line<'a> {
    pub number: u64,
    /// Without space at either end, and never empty.
    pub text: &'a [u8],
    /// The file ends here, without a line end.
    pub is_unfinished: bool,
}

pub struct Lines<R> {
    input: BufReader<Input<R>>,
    text: Vec<u8>,
    number: u64,
    is_unfinished: bool,
    follows_return: bool,
    bytes: u64,
}

impl<R: Read> Lines<R> {
    pub fn new(mut source: R) -> Result<Self, Error> {
        let mut start = Vec::new();
        source.by_ref().take(2).read_to_end(&mut start).map_err(Problem::Read)?;
        let is_gzip = start == GZIP;
        let source = Cursor::new(start).chain(source);
        let input = match is_gzip {
            true => Input::Gzip(Box::new(MultiGzDecoder::new(source.take(u64::MAX)))),
            false => Input::Plain(source),
        };
        Ok(Self {
            input: BufReader::with_capacity(MAX_LINE, input),
            text: Vec::new(),
            number: 0,
            is_unfinished: false,
            follows_return: false,
            bytes: 0,
        })
    }

    /// The number of the last line read.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The next line that is not blank.
    pub fn next_text(&mut self) -> Result<Option<Line<'_>>, Error> {
        self.next_where(|_| true)
    }

    /// The next line that is neither blank nor a comment.
    pub fn next_data(&mut self) -> Result<Option<Line<'_>>, Error> {
        self.next_where(|first| first != b'%')
    }

    fn next_where(&mut self, begins: impl Fn(u8) -> bool) -> Result<Option<Line<'_>>, Error> {
        while self.advance()? {
            if self.number == 1 && self.text.starts_with(BYTE_ORDER_MARK) {
                self.text.drain(..BYTE_ORDER_MARK.len());
            }
            if self.text.trim_ascii().first().is_some_and(|&first| begins(first)) {
                let (number, is_unfinished) = (self.number, self.is_unfinished);
                return Ok(Some(Line { number, text: self.text.trim_ascii(), is_unfinished }));
            }
        }
        Ok(None)
    }

    /// Reads a line that ends in LF, CRLF or CR, if there is one more.
    fn advance(&mut self) -> Result<bool, Error> {
        self.text.clear();
        loop {
            let bytes = match self.input.fill_buf() {
                Ok(bytes) => bytes,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) => return Err(self.input.get_ref().explain(cause).into()),
            };
            if bytes.is_empty() {
                self.is_unfinished = !self.text.is_empty();
                self.number += u64::from(self.is_unfinished);
                return Ok(self.is_unfinished);
            }
            let start = usize::from(self.follows_return && bytes[0] == b'\n');
            let end = bytes[start..].iter().position(|&byte| matches!(byte, b'\n' | b'\r'));
            let piece = &bytes[start..][..end.unwrap_or(bytes.len() - start)];
            if self.text.len() + piece.len() > MAX_LINE {
                return Err(Problem::LongLine.at(self.number + 1));
            }
            self.text.extend_from_slice(piece);
            let used = start + piece.len() + usize::from(end.is_some());
            self.follows_return = bytes[used - 1] == b'\r';
            self.input.consume(used);
            self.bytes += used as u64;
            if self.bytes > self.input.get_ref().allowance() {
                return Err(Problem::Expansion.into());
            }
            if end.is_some() {
                self.number += 1;
                return Ok(true);
            }
        }
    }
}

/// A source, with the bytes that were read to detect gzip put back.
type Rewound<R> = Chain<Cursor<Vec<u8>>, R>;

enum Input<R> {
    Plain(Rewound<R>),
    /// `Take` counts the compressed bytes, down from the largest number.
    Gzip(Box<MultiGzDecoder<Take<Rewound<R>>>>),
}

impl<R> Input<R> {
    /// The limit on the bytes of text so far.
    fn allowance(&self) -> u64 {
        let Self::Gzip(decoder) = self else { return u64::MAX };
        FREE_EXPANSION + MAX_EXPANSION * (u64::MAX - decoder.get_ref().limit())
    }

    fn explain(&self, cause: io::Error) -> Problem {
        match (self, cause.kind()) {
            (Self::Gzip(_), ErrorKind::UnexpectedEof) => Problem::GzipTruncated,
            (Self::Gzip(_), ErrorKind::InvalidInput | ErrorKind::InvalidData) => {
                Problem::GzipDamaged(cause)
            }
            _ => Problem::Read(cause),
        }
    }
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(source) => source.read(buffer),
            Self::Gzip(decoder) => decoder.read(buffer),
        }
    }
}
