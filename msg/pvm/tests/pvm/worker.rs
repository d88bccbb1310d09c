//! What spawned tasks do.

use std::{fs, os::unix::process::parent_id, path::Path, process, thread};

use farside_pvm::{Error, Filter, Result, Task, Tid};

use crate::support::{eventually, number};

pub const BURST: i32 = 20;
pub const LARGE: usize = 1 << 20;
/// Lines of 1 KiB: more than a task with the least limit holds, and its daemon sends ahead.
pub const LINES: usize = 6 << 10;

pub fn play(role: &str) -> Result<()> {
    if role == "late echo" {
        eventually(|| Path::new("go").exists());
    } else if role == "never enrols" {
        return Ok(());
    }
    let mut task = Task::enrol()?;
    let parent = task.parent()?;
    match role {
        "burst" => (0..BURST).try_for_each(|value| task.send(parent, 1, &number(value))),
        "ceaseless" => loop {
            match task.send_slice(parent, 1, &[0_u8]) {
                Err(error) if error.code() == Error::OutOfRes.code() => thread::yield_now(),
                sent => sent?,
            }
        },
        "ceaseless talker" => loop {
            println!("more");
        },
        "long talker" => {
            task.receive(Filter::from(parent))?;
            let line = "x".repeat(1023);
            (0..LINES).for_each(|_| println!("{line}"));
            fs::write("printed", "").unwrap();
            Ok(())
        }
        "exits unflushed" => {
            let receiver = Tid::from_raw(task.receive(Filter::from(parent))?.unpack_one()?);
            task.send_slice(receiver, 1, &[7_u8])?;
            task.receive(Filter::from(parent))?;
            task.send_slice(receiver, 2, &[7_u8; 200_000])?;
            task.send(parent, 2, &number(0))?;
            process::exit(0)
        }
        "forks and dies" => {
            task.send(parent, 1, &number(process::id() as i32))?;
            task.receive(Filter::from(parent))?;
            // SAFETY: the child makes only system calls. It waits until the daemon closes its output.
            unsafe {
                if libc::fork() == 0 {
                    libc::poll(&mut libc::pollfd { fd: 1, events: 0, revents: 0 }, 1, 120_000);
                    libc::_exit(0)
                }
                libc::_exit(0)
            }
        }
        "sends and idles" => {
            task.send(parent, 1, &number(process::id() as i32))?;
            task.receive(Filter::from(parent))?;
            task.send_slice(parent, 2, &vec![0_u8; LARGE])?;
            task.flush()?;
            fs::write("sent", "").unwrap();
            task.receive(Filter::from(parent)).map(drop)
        }
        "panics" => panic!("out of cheese"),
        "panics when told" => panic!("{:?}", task.receive(parent.into()).map(drop)),
        "idler" => {
            task.send(parent, 1, &number(process::id() as i32))?;
            loop {
                thread::park();
            }
        }
        "flood" => {
            (0..40).try_for_each(|round| task.send_slice(parent, 1, &vec![round; LARGE]))?;
            task.receive(parent.into()).map(drop)
        }
        "late echo" => (0..3).try_for_each(|_| {
            let message = task.receive(Filter::ANY)?;
            task.send(parent, message.header().tag, &message)
        }),
        "member" => {
            let instance = task.group("g").join()?;
            task.send(parent, 1, &number(instance as i32))?;
            task.receive(Filter::from(parent))?;
            task.group("g").barrier(Some(2))
        }
        "names its daemon" => task.send(parent, 1, &number(parent_id() as i32)),
        "tells lengths" => {
            task.send(parent, 1, &number(process::id() as i32))?;
            loop {
                let len = task.receive(Filter::ANY)?.as_bytes().len();
                task.send(parent, 2, &number(len as i32))?;
            }
        }
        "talker" => {
            print!("\none\ntw");
            println!("o");
            Ok(())
        }
        _ => panic!("there is no role `{role}`"),
    }
}
