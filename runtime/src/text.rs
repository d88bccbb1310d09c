//! Text files as people save them.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    path::Path,
};

/// Reads a file of at most `limit` bytes.
pub fn read(path: &Path, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        let problem = format!("it is over the limit of {} MiB", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
    }
    Ok(decode(&bytes).into_owned())
}

/// UTF-8, or what a byte-order mark names. Other bytes become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The lines of `text`, whichever system ended them. Files that were joined have a byte-order mark
/// at the start of a line, which is left out.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r')).map(|line| line.trim_start_matches('\u{feff}'))
}

/// A user's word for an error message: short, and with nothing that a terminal would act on.
pub fn quoted(word: &str) -> String {
    format!("`{}`", word.chars().take(80).flat_map(char::escape_debug).collect::<String>())
}
