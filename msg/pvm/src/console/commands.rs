//! The table of commands, and those that concern only the console itself.

use std::env;

use super::{Console, EXPORTS, Ending, Failure, Outcome, jobs, machine, options, tasks};
use crate::Error;

pub(super) struct Command {
    pub(super) name: &'static str,
    pub(super) syntax: &'static str,
    /// A line that sums it up, and then any details.
    purpose: &'static str,
    pub(super) run: fn(&mut Console, &[String]) -> Outcome,
}

const fn command(
    name: &'static str,
    syntax: &'static str,
    purpose: &'static str,
    run: fn(&mut Console, &[String]) -> Outcome,
) -> Command {
    Command { name, syntax, purpose, run }
}

const PS: &str = "List tasks
  -a       on all hosts
  -hTID    on the host with this id
  -nNAME   on the host with this name
  -l       with parents and process ids
  -x       with consoles too
  FLAG has f for a task that was spawned, and c for one that is enrolled.";

const SPAWN: &str = "Start tasks
  -COUNT               so many
  -HOST, -ARCH         there; --host=NAME for a name that starts with a digit
  -HOST:DIR, -:DIR     in this directory
  -?                   under the debugger
  ->, ->FILE, ->>FILE  show their output here, write it to a file, or append it";

pub(super) const COMMANDS: &[Command] = &[
    command(
        "add",
        "HOST [OPTION=VALUE...]...",
        "Add hosts, with the options of a host file",
        machine::add,
    ),
    command("alias", "[NAME [COMMAND...]]", "Define or list aliases", alias),
    command("conf", "", "List the hosts", machine::conf),
    command("delete", "HOST...", "Remove hosts", machine::delete),
    command("echo", "[WORD...]", "Print the arguments", echo),
    command("export", "[VARIABLE...]", "Pass variables to the tasks that are spawned", export),
    command("getopt", "[OPTION]", "Show the console's options", options::get),
    command("halt", "", "End all tasks, all daemons and the console", halt),
    command("help", "[COMMAND]", "List the commands, or explain one", help),
    command("id", "", "Print the console's task id", tasks::id),
    command("jobs", "[-l]", "List the jobs whose output is being collected", jobs::list),
    command("kill", "[-c] TID...", "End tasks\n  -c   and their children", tasks::kill),
    command("mstat", "HOST...", "Say whether hosts are there", machine::status),
    command("names", "[PATTERN]", "List the mailbox's entries", machine::names),
    command("ps", "[-alx] [-hTID] [-nNAME]", PS, tasks::list),
    command("pstat", "TID...", "Say whether tasks are running", tasks::status),
    command("put", "NAME FLAGS", "Put an empty message in the mailbox", machine::put),
    command("quit", "", "End the console, and leave the rest running", quit),
    command(
        "reset",
        "[info [NAME [INDEX]]]",
        "End all tasks but consoles, and empty groups and the mailbox\n  \
         info   only delete the mailbox's entries whose owners are gone",
        machine::reset,
    ),
    command("setenv", "[NAME [VALUE]]", "Show or set variables", setenv),
    command("setopt", "OPTION VALUE", "Set an option of the console", options::set),
    command("sig", "SIGNAL TID...", "Send tasks a signal, by its number", tasks::signal),
    command("spawn", "[OPTION...] PROGRAM [ARGUMENT...]", SPAWN, jobs::spawn),
    command("trace", "", "Not available: tasks are not traced", |_, _| Err(Error::NotImpl.into())),
    command("unalias", "NAME...", "Forget aliases", unalias),
    command("unexport", "VARIABLE...", "Stop passing variables to tasks", unexport),
    command("version", "", "Print the version of PVM that this stands in for", version),
];

fn help(console: &mut Console, arguments: &[String]) -> Outcome {
    if arguments.is_empty() {
        for Command { name, purpose, .. } in COMMANDS {
            console.say(format!("  {name:<12}{}", purpose.lines().next().unwrap_or_default()));
        }
    }
    for name in arguments {
        let command = COMMANDS.iter().find(|command| command.name == name);
        let command =
            command.ok_or_else(|| Failure::Said(format!("no command is named {name}")))?;
        console.say(format!("{name} {}\n{}", command.syntax, command.purpose));
    }
    Ok(())
}

fn alias(console: &mut Console, arguments: &[String]) -> Outcome {
    if let [name, meaning @ ..] = arguments
        && !meaning.is_empty()
    {
        console.aliases.insert(name.clone(), meaning.to_vec());
        return Ok(());
    }
    let listed = console.aliases.iter().filter(|(name, _)| arguments.iter().all(|it| it == *name));
    console.said.extend(listed.map(|(name, meaning)| format!("{name}\t{}", meaning.join(" "))));
    Ok(())
}

fn unalias(console: &mut Console, names: &[String]) -> Outcome {
    console.aliases.retain(|name, _| !names.contains(name));
    Ok(())
}

fn echo(console: &mut Console, words: &[String]) -> Outcome {
    console.say(words.join(" "));
    Ok(())
}

fn version(console: &mut Console, _: &[String]) -> Outcome {
    console.say("3.4.6");
    Ok(())
}

fn quit(console: &mut Console, _: &[String]) -> Outcome {
    console.ending = Some(Ending::Quit);
    Ok(())
}

fn halt(console: &mut Console, _: &[String]) -> Outcome {
    console.ending = Some(Ending::Halt);
    Ok(())
}

fn setenv(console: &mut Console, arguments: &[String]) -> Outcome {
    let Some((name, value)) = arguments.split_first() else {
        let inherited = env::vars_os().map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        });
        let all: std::collections::BTreeMap<_, _> =
            inherited.chain(console.variables.clone()).collect();
        console.said.extend(all.iter().map(|(name, value)| format!("{name}={value}")));
        return Ok(());
    };
    if name.is_empty() || name.contains('=') {
        return Err(Failure::Usage);
    }
    console.variables.insert(name.clone(), value.join(" "));
    Ok(())
}

fn export(console: &mut Console, names: &[String]) -> Outcome {
    unexport(console, names)?;
    let list = [&console.exports()[..], names].concat().join(":");
    if names.is_empty() {
        console.say(format!("{EXPORTS}={list}"));
    }
    console.variables.insert(EXPORTS.into(), list);
    Ok(())
}

fn unexport(console: &mut Console, names: &[String]) -> Outcome {
    let mut list = console.exports();
    list.retain(|name| !names.contains(name));
    console.variables.insert(EXPORTS.into(), list.join(":"));
    Ok(())
}
