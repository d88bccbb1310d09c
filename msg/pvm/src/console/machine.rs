//! Commands about hosts and the mailbox.

use std::collections::BTreeSet;

use farside_runtime::hosts::HostLine;

use super::{Console, Failure, Outcome};
use crate::{Buffer, Encoding, MailboxEntry, Put, Result, Tid};

fn counted(count: usize, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn conf(console: &mut Console, _: &[String]) -> Outcome {
    let hosts = console.task.hosts()?;
    let formats: BTreeSet<_> = hosts.iter().map(|host| host.data_signature).collect();
    console.say(format!(
        "{}, {}",
        counted(hosts.len(), "host"),
        counted(formats.len(), "data format")
    ));
    console
        .say(format!("{:>24} {:>8} {:>8} {:>7} {:>10}", "HOST", "DTID", "ARCH", "SPEED", "DSIG"));
    for host in hosts {
        let (name, tid, architecture) = (host.name, host.tid.raw(), host.architecture);
        let (speed, signature) = (host.speed, host.data_signature);
        console.say(format!("{name:>24} {tid:>8x} {architecture:>8} {speed:>7} {signature:#010x}"));
    }
    Ok(())
}

fn report(console: &mut Console, names: &[String], column: &str, results: Vec<Result<String>>) {
    console.say(format!("{} successful", results.iter().flatten().count()));
    console.say(format!("{:>24} {column:>8}", "HOST"));
    for (name, result) in names.iter().zip(results) {
        console.say(format!("{name:>24} {:>8}", result.unwrap_or_else(|error| error.to_string())));
    }
}

/// A host's options follow it, in the same word or in words of their own.
pub(super) fn add(console: &mut Console, words: &[String]) -> Outcome {
    let mut lines = Vec::<String>::new();
    for word in words {
        let option = word.split_once('=').filter(|(key, _)| !key.contains(char::is_whitespace));
        match (option, lines.last_mut()) {
            (Some((key, value)), Some(line)) => {
                let quote = if value.contains('"') { '\'' } else { '"' };
                line.push_str(&format!(" {key}={quote}{value}{quote}"));
            }
            _ => lines.push(word.clone()),
        }
    }
    lines.first().ok_or(Failure::Usage)?;
    let names = lines.iter().map(|line| HostLine::parse(line).map(|host| host.name));
    let names =
        names.collect::<Result<Vec<_>, _>>().map_err(|error| Failure::Said(error.to_string()))?;
    let added = console.task.add_hosts(&lines)?.into_iter();
    report(console, &names, "DTID", added.map(|it| Ok(format!("{:x}", it?.raw()))).collect());
    Ok(())
}

pub(super) fn delete(console: &mut Console, names: &[String]) -> Outcome {
    names.first().ok_or(Failure::Usage)?;
    let deleted = console.task.delete_hosts(names)?.into_iter();
    report(console, names, "STATUS", deleted.map(|it| it.map(|_| "deleted".into())).collect());
    Ok(())
}

pub(super) fn status(console: &mut Console, hosts: &[String]) -> Outcome {
    hosts.first().ok_or(Failure::Usage)?;
    for host in hosts {
        let status =
            console.task.host(host).map_or_else(|error| error.to_string(), |_| "ok".into());
        console.say(format!("{host:>24}  {status}"));
    }
    Ok(())
}

pub(super) fn names(console: &mut Console, arguments: &[String]) -> Outcome {
    let mut last = None;
    for entry in console.task.entries(arguments.first().map_or("*", String::as_str))? {
        let MailboxEntry { name, index, owner, how } = entry;
        if last.as_ref() != Some(&name) {
            console.say(format!("<{name}>:"));
        }
        let flags = how.flags();
        let owner = owner.map_or(0, Tid::raw);
        console.say(format!("\tindex={index} owner={owner:#x}/{owner} flags={flags:#x}"));
        last = Some(name);
    }
    Ok(())
}

pub(super) fn put(console: &mut Console, arguments: &[String]) -> Outcome {
    let [name, flags] = arguments else { return Err(Failure::Usage) };
    let how = Put::from_flags(flags.parse().map_err(|_| Failure::Usage)?);
    console.task.put_entry(name, &Buffer::new(Encoding::Xdr), how)?;
    Ok(())
}

pub(super) fn reset(console: &mut Console, arguments: &[String]) -> Outcome {
    let which = match arguments {
        [] => return Ok(console.task.reset()?),
        [info, which @ ..] if info == "info" && which.len() <= 2 => which,
        _ => return Err(Failure::Usage),
    };
    for MailboxEntry { name, index, .. } in console.task.entries("*")? {
        if which.iter().zip([&name, &index.to_string()]).all(|(a, b)| a == b) {
            console.task.purge_entry(&name, index)?;
        }
    }
    Ok(())
}
