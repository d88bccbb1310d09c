//! Spawning. Tasks whose output the console collects make up a job, until all of it has ended.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    sync::{Arc, Mutex},
};

use super::{Console, EXPORTS, Failure, Outcome, tasks};
use crate::{Error, Hosts, Output, Spawn, Tid, unpoisoned};

#[derive(Default)]
pub(super) struct Jobs {
    started: u32,
    /// The job of each task whose output has not ended.
    members: Arc<Mutex<BTreeMap<Tid, u32>>>,
}

pub(super) fn list(console: &mut Console, arguments: &[String]) -> Outcome {
    let members = unpoisoned(console.jobs.members.lock()).clone();
    let mut jobs = BTreeMap::<u32, Vec<_>>::new();
    for task in console.task.tasks(None)? {
        if let Some(&job) = members.get(&task.tid) {
            jobs.entry(job).or_default().push(task);
        }
    }
    for (job, tasks) in jobs {
        let tids: String = tasks.iter().map(|task| format!(" {}", task.tid)).collect();
        console.say(format!("{job:>2}:{tids}"));
        if arguments == ["-l"] {
            tasks::table(console, &tasks, true)?;
        }
    }
    Ok(())
}

pub(super) fn spawn(console: &mut Console, arguments: &[String]) -> Outcome {
    let at = arguments.iter().position(|word| !word.starts_with('-')).ok_or(Failure::Usage)?;
    let mut what = Spawn::new(&arguments[at]).args(&arguments[at + 1..]).without_parent();
    let (mut count, mut output) = (1, None);
    for option in arguments[..at].iter().map(|word| &word[1..]) {
        match option.chars().next().ok_or(Failure::Usage)? {
            '0'..='9' => count = option.parse().map_err(|_| Failure::Usage)?,
            '?' => what = what.under_debugger(),
            '>' => output = Some(&option[1..]),
            '@' => return Err(Error::NotImpl.into()),
            _ => what = place(console, what, option.strip_prefix("-host=").unwrap_or(option))?,
        }
    }
    what = what.only_given_exports();
    for name in console.exports().into_iter().chain([EXPORTS.into()]) {
        if let Some(value) = console.variable(&name) {
            what = what.env(name, value);
        }
    }
    let job = output.map(|file| collect(console, file)).transpose()?;
    let started = console.task.spawn_many(&what, count);
    if let (Some(job), Ok(started)) = (job, &started) {
        unpoisoned(console.jobs.members.lock())
            .extend(started.iter().flatten().map(|&it| (it, job)));
        console.say(format!("[{job}]"));
    }
    if let Ok(started) = &started {
        console.say(format!("{} successful", started.iter().flatten().count()));
        let line =
            |it: &Result<Tid, Error>| it.as_ref().map_or_else(Error::to_string, Tid::to_string);
        console.said.extend(started.iter().map(line));
    }
    // The next step may already print what the tasks have written.
    console.show();
    console.task.set_children_output(None)?;
    Ok(started.map(drop)?)
}

/// `place` is a host or an architecture, a colon and a directory, or both.
fn place(console: &mut Console, mut what: Spawn, place: &str) -> Result<Spawn, Failure> {
    let (name, directory) = place.split_once(':').unwrap_or((place, ""));
    if !directory.is_empty() {
        what = what.directory(directory);
    }
    let is_architecture = console.task.hosts()?.iter().any(|host| host.architecture == name);
    Ok(what.on(match name {
        "" => Hosts::Any,
        _ if is_architecture => Hosts::Architecture(name.into()),
        _ => Hosts::Named(name.into()),
    }))
}

/// Starts a job whose output goes to `file`, to its end after a `>`, or to the screen.
fn collect(console: &mut Console, file: &str) -> Result<u32, Failure> {
    let opened = match file.strip_prefix('>') {
        Some(path) => Some(File::options().append(true).create(true).open(path)),
        None => (!file.is_empty()).then(|| File::create(file)),
    };
    let named = |error| Failure::Said(format!("{}: {error}", file.trim_start_matches('>')));
    let mut file = opened.transpose().map_err(named)?;
    console.jobs.started += 1;
    let (job, members) = (console.jobs.started, console.jobs.members.clone());
    let (screen, shows_tids) = (console.screen.clone(), console.options.shows_tids());
    console.task.catch_output(move |tid, output| {
        let mut members = unpoisoned(members.lock());
        let text = match output {
            Output::Begin => {
                members.insert(tid, job);
                return;
            }
            _ if shows_tids => output.labelled(&format!("{job}:{tid}")),
            Output::Line(line) => line.to_vec(),
            Output::End => Vec::new(),
        };
        match file.as_mut().map(|file| file.write_all(&text)) {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                screen.print_above_prompt(
                    format!("[{job}] cannot write its file: {error}\n").as_bytes(),
                );
                screen.print_above_prompt(&text);
                file = None;
            }
            None => screen.print_above_prompt(&text),
        }
        if output == Output::End {
            members.remove(&tid);
            if !members.values().any(|&other| other == job) {
                screen.print_above_prompt(format!("[{job}] finished\n").as_bytes());
            }
        }
    })?;
    Ok(job)
}
