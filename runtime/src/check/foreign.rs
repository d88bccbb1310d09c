//! Calls from other languages, whose lines `#[track_caller]` cannot give.

use std::{cell::Cell, fmt, marker::PhantomData};

use crate::report::write_site;

thread_local!(static CURRENT: Cell<Option<&'static ForeignCall>> = const { Cell::new(None) });

/// A line of a program in another language, and the function that it calls.
#[derive(Debug)]
pub struct ForeignCall {
    /// The function.
    pub name: String,
    /// The source file, or whatever else is known of the place.
    pub file: String,
    /// From 1, or 0 if it is not known.
    pub line: u32,
    /// Likewise.
    pub column: u32,
}

/// Until this is dropped, the checker and the meter ascribe the thread's calls to a [`ForeignCall`].
#[derive(Debug)]
#[must_use]
pub struct InForeignCall(Option<&'static ForeignCall>, PhantomData<*const ()>);

impl ForeignCall {
    /// Says that this thread is now in the call.
    pub fn enter(&'static self) -> InForeignCall {
        InForeignCall(CURRENT.replace(Some(self)), PhantomData)
    }

    pub(crate) fn current() -> Option<&'static Self> {
        CURRENT.get()
    }
}

impl Drop for InForeignCall {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl fmt::Display for ForeignCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_site(f, (&self.file, self.line, self.column), Some(&self.name))
    }
}
