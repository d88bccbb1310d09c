//! The checker's findings.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One fault that the checker found. It displays as a few lines of text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// What sort of fault it is.
    pub fault: Fault,
    /// The calls that take part in it.
    pub sites: Vec<Site>,
    pub(crate) text: String,
}

/// The sorts of fault that the checker finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Fault {
    /// Two accesses overlap, one of them writes, and nothing orders them.
    Race,
    /// Ranks made different collective calls.
    Mismatch,
    /// Ranks wait for each other, and nothing can end their waits.
    Deadlock,
    /// A message was received as another type than it was sent as.
    WrongType,
    /// All ranks ended well, and a message was never received.
    Unreceived,
    /// A rank ended well with a request that it had neither completed nor dropped.
    Unfinished,
}

/// A call in a rank's program. It displays as `file:line:column`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Site {
    /// The caller's rank in the job.
    pub rank: usize,
    /// The source file.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
    /// The column, from 1.
    pub column: u32,
    /// The function that a program in another language called. The line and the column are then 0
    /// if they are not known.
    pub call: Option<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_site(f, (&self.file, self.line, self.column), self.call.as_deref())
    }
}

pub(crate) fn write_site(
    f: &mut fmt::Formatter<'_>,
    (file, line, column): (&str, u32, u32),
    call: Option<&str>,
) -> fmt::Result {
    f.write_str(file)?;
    [line, column].iter().filter(|&&it| it > 0).try_for_each(|number| write!(f, ":{number}"))?;
    call.map_or(Ok(()), |call| write!(f, " in {call}"))
}
