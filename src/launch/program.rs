//! What every rank executes.

use std::{
    collections::VecDeque,
    ffi::{OsStr, OsString},
};

use serde::{Deserialize, Serialize};

use super::outcome::Outcome;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Program {
    pub path: OsString,
    pub args: Vec<OsString>,
    /// Its `argv[0]`, if that is not the path.
    pub name: Option<OsString>,
    /// Present if the program is this one, which must find its way back to the call.
    pub script: Option<Script>,
    /// Takes the place of the starting process's own.
    pub environment: Option<Vec<(OsString, OsString)>>,
}

impl Program {
    pub fn new(path: impl AsRef<OsStr>, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let args = args.into_iter().map(|arg| arg.as_ref().to_owned()).collect();
        Self { path: path.as_ref().to_owned(), args, name: None, script: None, environment: None }
    }
}

/// The way to one launch. A rank gets it in a file: a long loop would outgrow the environment.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Script {
    /// The name of the thread that launches.
    pub thread: String,
    /// The site and the outcome of each of its earlier launches.
    pub earlier: VecDeque<(String, Outcome)>,
    /// The site of this one.
    pub goal: String,
}
