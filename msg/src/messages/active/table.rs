//! Whether two ranks mean the same handler by a number.
//!
//! A rank sends the descriptions of its handlers ahead of its first call to another. Ranks may
//! register matching handlers on different lines, or be different programs. So two handlers differ
//! only if their types do, or if each rank has the other's under another number.

use std::{any::type_name, fmt, panic::Location};

use farside_runtime::{Result, error::argument};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

const REMEDY: &str = "register the same handlers in the same order on all ranks";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Description {
    /// The types, without their modules, which differ between programs.
    signature: String,
    /// Where it was registered.
    line: String,
    /// The name of the function, which tells apart those that one line registers.
    body: String,
}

impl Description {
    #[track_caller]
    pub(super) fn of<A: ?Sized, R>(body: &str) -> Self {
        let signature = without_modules(&format!("{} -> {}", type_name::<A>(), type_name::<R>()));
        Self { signature, line: Location::caller().to_string(), body: body.into() }
    }

    fn has_source_of(&self, other: &Self) -> bool {
        (&self.line, &self.body, &self.signature) == (&other.line, &other.body, &other.signature)
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` from {}", self.signature, self.line)
    }
}

fn without_modules(name: &str) -> String {
    let is_in_path = |it: char| it.is_alphanumeric() || "_:{}".contains(it);
    let pieces = name.split_inclusive(|it| !is_in_path(it));
    pieces.map(|piece| piece.rsplit_once("::").map_or(piece, |(_, last)| last)).collect()
}

#[derive(Debug, Default)]
pub(super) struct Tables {
    own: Vec<Description>,
    /// The tables that do not wholly agree with this rank's. An entry is `true` once it does.
    doubtful: FxHashMap<usize, (Vec<Description>, Vec<bool>)>,
}

impl Tables {
    pub(super) fn add(&mut self, description: Description) {
        self.own.push(description);
    }

    /// Takes in a rank's table. `None` if it is malformed.
    #[cold]
    pub(super) fn learn(&mut self, rank: usize, mut bytes: &[u8]) -> Option<()> {
        let mut theirs = Vec::new();
        while !bytes.is_empty() {
            let description;
            (description, bytes) = postcard::take_from_bytes(bytes).ok()?;
            theirs.push(description);
        }
        let agreed = Vec::from_iter((0..theirs.len()).map(|it| agree(&self.own, &theirs, it)));
        match agreed.contains(&false) {
            true => self.doubtful.insert(rank, (theirs, agreed)),
            false => self.doubtful.remove(&rank),
        };
        Some(())
    }

    /// Refuses a call from a rank that means another handler.
    #[inline(always)]
    pub(super) fn check(&mut self, rank: usize, number: usize) -> Result<()> {
        if self.doubtful.is_empty() { Ok(()) } else { self.check_doubtful(rank, number) }
    }

    #[inline(never)]
    fn check_doubtful(&mut self, rank: usize, number: usize) -> Result<()> {
        let Some((theirs, agreed)) = self.doubtful.get_mut(&rank) else { return Ok(()) };
        let Some(agreed) = agreed.get_mut(number) else { return Ok(()) };
        // This rank may have registered it since.
        *agreed = *agreed || agree(&self.own, theirs, number);
        if *agreed {
            return Ok(());
        }
        let own = self.own.get(number).map_or("none".into(), Description::to_string);
        Err(argument(format!(
            "handler {number} of rank {rank} is {}, but its receiver has {own}; {REMEDY}",
            theirs[number]
        )))
    }

    /// The error for a call to a handler that has no body here.
    #[cold]
    pub(super) fn lacking(&self, rank: usize, number: usize) -> farside_runtime::Error {
        let problem = match self.own.get(number) {
            Some(own) => format!("has declared as {own}, and not defined"),
            None => format!("lacks; {REMEDY}"),
        };
        argument(format!("rank {rank} called handler {number}, which its receiver {problem}"))
    }
}

fn agree(own: &[Description], theirs: &[Description], number: usize) -> bool {
    let (Some(here), there) = (own.get(number), &theirs[number]) else { return false };
    let has = |table: &[Description], wanted| table.iter().any(|it| it.has_source_of(wanted));
    here.has_source_of(there)
        || here.signature == there.signature && !(has(own, there) && has(theirs, here))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(lines: &str) -> Vec<Description> {
        let of = |line: char| Description { line: line.into(), ..Description::of::<u8, ()>("") };
        lines.chars().map(of).collect()
    }

    #[test]
    fn handlers_of_one_type_differ_only_if_they_have_changed_places() {
        let agreed = |own, theirs| [0, 1].map(|it| agree(&table(own), &table(theirs), it));
        assert_eq!(agreed("ab", "ab"), [true, true]);
        assert_eq!(agreed("ab", "ba"), [false, false]);
        assert_eq!(agreed("bc", "abc"), [true, false]);
        assert_eq!(agreed("a", "ab"), [true, false]);
        // Two branches, and two that share a function for the handlers which they only call.
        assert_eq!(agreed("ab", "cd"), [true, true]);
        assert_eq!(agreed("as", "sb"), [true, true]);
    }

    #[test]
    fn signatures_leave_out_modules() {
        let name = "(worker::main::{{closure}}::Job, alloc::vec::Vec<[a::B; 3]>) -> ()";
        assert_eq!(without_modules(name), "(Job, Vec<[B; 3]>) -> ()");
    }
}
