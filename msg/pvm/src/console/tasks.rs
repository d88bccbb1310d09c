//! Commands about running tasks.

use super::{Console, Failure, Outcome};
use crate::{TaskInfo, Tid};

/// In hexadecimal, with or without a `t`.
fn tid(word: &str) -> Result<Tid, Failure> {
    let digits = word.strip_prefix('t').or(word.strip_prefix("0x")).unwrap_or(word);
    let raw = i32::from_str_radix(digits, 16);
    raw.map(Tid::from_raw)
        .map_err(|_| Failure::Said(format!("{word} is no id; write it as t40001")))
}

fn tids(words: &[String]) -> Result<Vec<Tid>, Failure> {
    words.first().ok_or(Failure::Usage)?;
    words.iter().map(|word| tid(word)).collect()
}

pub(super) fn id(console: &mut Console, _: &[String]) -> Outcome {
    console.say(console.task.tid().to_string());
    Ok(())
}

pub(super) fn list(console: &mut Console, options: &[String]) -> Outcome {
    let (mut scope, mut long, mut consoles) = (Some(console.task.tid().host()), false, false);
    for option in options {
        let mut letters = option.strip_prefix('-').unwrap_or(option).chars();
        while let Some(letter) = letters.next() {
            match letter {
                'a' => scope = None,
                'l' => long = true,
                'x' => consoles = true,
                'h' => scope = Some(tid(&letters.by_ref().collect::<String>())?),
                'n' => scope = Some(console.task.host(&letters.by_ref().collect::<String>())?.tid),
                _ => return Err(Failure::Usage),
            }
        }
    }
    let mut tasks = console.task.tasks(scope)?;
    let own = console.task.tid();
    tasks.retain(|it| consoles || it.tid != own && !(it.survives_reset && it.program.is_empty()));
    table(console, &tasks, long)
}

pub(super) fn table(console: &mut Console, tasks: &[TaskInfo], long: bool) -> Outcome {
    let hosts = console.task.hosts()?;
    let row = |[host, tid, parent, pid, flags, command]: [&str; 6]| {
        let details = if long { format!(" {parent:>8} {pid:>6}") } else { String::new() };
        format!("{host:>24} {tid:>8}{details} {flags:>9} {command}")
    };
    console.say(row(["HOST", "TID", "PTID", "PID", "FLAG 0x", "COMMAND"]));
    for task in tasks {
        let host = hosts.iter().find(|host| host.tid == task.tid.host());
        let hex = |tid: Tid| format!("{:x}", tid.raw());
        let letters = [(task.enrolled, "c"), (!task.program.is_empty(), "f")];
        let letters: Vec<_> = letters.iter().filter(|it| it.0).map(|it| it.1).collect();
        let program = task.program.to_string_lossy();
        console.say(row([
            host.map_or("?", |host| &host.name),
            &hex(task.tid),
            &task.parent.map_or("-".into(), hex),
            &task.pid.to_string(),
            &format!("{:x}/{}", task.flags(), letters.join(",")),
            if program.is_empty() { "-" } else { &program },
        ]));
    }
    Ok(())
}

pub(super) fn status(console: &mut Console, arguments: &[String]) -> Outcome {
    for tid in tids(arguments)? {
        let status = if console.task.is_running(tid)? { "run" } else { "No such task" };
        console.say(format!("t{:>8x}  {status}", tid.raw()));
    }
    Ok(())
}

pub(super) fn kill(console: &mut Console, arguments: &[String]) -> Outcome {
    let with_children = arguments.first().is_some_and(|first| first == "-c");
    let named = tids(&arguments[usize::from(with_children)..])?;
    let all = if with_children { console.task.tasks(None)? } else { Vec::new() };
    let children = all.iter().filter(|it| it.parent.is_some_and(|parent| named.contains(&parent)));
    for tid in children.map(|child| child.tid).chain(named.iter().copied()) {
        console.task.kill(tid)?;
    }
    Ok(())
}

pub(super) fn signal(console: &mut Console, arguments: &[String]) -> Outcome {
    let (signal, targets) = arguments.split_first().ok_or(Failure::Usage)?;
    let signal = signal.parse().map_err(|_| Failure::Usage)?;
    Ok(tids(targets)?.into_iter().try_for_each(|tid| console.task.signal(tid, signal))?)
}
