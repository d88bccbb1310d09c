//! Text files as people save them.

#[cfg(feature = "files")]
mod file;

#[cfg(feature = "files")]
pub use file::{decode, read};

/// The lines of `text`, whichever system ended them. Files that were joined have a byte-order mark
/// at the start of a line, which is left out.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r')).map(|line| line.trim_start_matches('\u{feff}'))
}

/// A user's word for an error message: short, and with nothing that a terminal would act on.
pub fn quoted(word: &str) -> String {
    format!("`{}`", word.chars().take(80).flat_map(char::escape_debug).collect::<String>())
}
