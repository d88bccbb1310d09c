//! What the launcher tells of a job that it ends.

use farside::{Epoch, Job, Messages, Result};
use rustix::process::Pid;

use super::hosts::{Scratch, remote};
use super::*;

/// Ever longer times for ranks to get stuck.
const SECONDS: [f64; 3] = [0.7, 3.0, 20.0];
const HOSTS: [&str; 2] = ["", "--hosts one.test:3,two.test:3"];

/// Each rank gets stuck in its own way, at the line that ends in its mark.
fn get_stuck() -> Result<()> {
    let job = Job::join()?;
    let (messages, mut window) = (Messages::new(&job)?, job.window::<u64>(1)?);
    if job.rank() == 5 {
        return window.lock(0, |epoch| {
            epoch.get(0, 0, &mut [0])?;
            job.barrier()?;
            loop {
                thread::park();
            }
        });
    }
    job.barrier()?;
    match job.rank() {
        0..3 => job.barrier(),                            // barrier
        3 => messages.receive::<u8>(5, 7).map(drop),      // receive
        _ => window.lock(0, |it| it.get(0, 0, &mut [0])), // lock
    }
}

fn site(mark: &str) -> String {
    let at = include_str!("hangs.rs").lines().position(|it| it.ends_with(&format!("// {mark}")));
    format!("{}:{}:", file!(), at.unwrap() + 1)
}

fn tells_all(report: &str) -> bool {
    let has = |who: &str, mark, end: &str| {
        report
            .lines()
            .any(|it| it.trim().starts_with(who) && it.contains(&site(mark)) && it.ends_with(end))
    };
    has("ranks 0-2 wait in barrier", "barrier", "for ranks 3-5")
        && has("rank 3 waits in receive", "receive", "for rank 5, with tag 7")
        && has("rank 4 waits in", "lock", "")
        && report.contains("rank 5 is busy")
}

fn once_stuck(end: impl Fn(f64) -> String) {
    until_told(tells_all, end);
}

/// Gives the ranks ever more seconds to get stuck, until `end` returns a report that `tells` it.
fn until_told(tells: impl Fn(&str) -> bool, end: impl Fn(f64) -> String) {
    let mut report = String::new();
    let is_told = SECONDS.into_iter().any(|seconds| {
        report = end(seconds);
        tells(&report)
    });
    assert!(is_told, "{report}");
}

#[test]
fn a_timeout_tells_where_every_rank_waits() -> Result<()> {
    if Launcher::is_present() {
        return get_stuck();
    }
    for options in ["--transport shm", "--transport udp", "--hosts one.test:3,two.test:3"] {
        once_stuck(|seconds| {
            let command = remote(run_this_test(&format!("-n 6 {options} --timeout {seconds}")));
            run(command).complains(124, "").err
        });
    }
    Ok(())
}

#[test]
fn a_launch_s_timeout_tells_it_too() {
    let Ok(seconds) = env::var("LIMIT") else {
        return once_stuck(|seconds| {
            let mut test = with(this_test(), "LIMIT", &seconds.to_string());
            test.arg("--nocapture");
            run(test).complains(0, "").err
        });
    };
    let result =
        job(6).timeout(Duration::from_secs_f64(seconds.parse().unwrap())).run(|_| get_stuck());
    assert!(matches!(result, Err(Error::TimedOut { .. })));
}

/// Has `end` begin a job with more options, and end it, until the records show that it was stuck.
fn leaves_records(name: &str, end: impl Fn(&dyn Fn(&str) -> Running, f64) -> Done) {
    let folder = Scratch::new(name.as_bytes());
    let begin = |options: &str| {
        let options = format!("-n 6 --stats --trace a.json {options}");
        let mut command = remote(around_this_test(&options, r#"ulimit -c 0; echo up; exec "$@""#));
        command.current_dir(&folder.0);
        start(command)
    };
    let mut seen = String::new();
    for seconds in SECONDS {
        let err = end(&begin, seconds).err;
        let trace = fs::read_to_string(folder.0.join("a.json")).unwrap_or_default();
        if !["barrier", "receive", "lock"].iter().all(|mark| trace.contains(&site(mark))) {
            seen = err + &trace;
            continue;
        }
        let rows = err.lines().skip_while(|it| !it.contains("bytes out"));
        assert_eq!(rows.filter(|it| it.trim().starts_with(char::is_numeric)).count(), 6, "{err}");
        let events: Vec<serde_json::Value> = serde_json::from_str(&trace).unwrap();
        for slice in events.iter().filter(|it| it["ph"] == "X") {
            let at = slice["args"]["at"].as_str();
            assert!(at.is_some_and(|at| at.starts_with(file!())), "{slice}");
        }
        return;
    }
    panic!("{seen}");
}

fn signal_after(job: Running, seconds: f64, signal: Signal) -> Done {
    job.out.next();
    thread::sleep(Duration::from_secs_f64(seconds));
    job.child.signal(signal);
    job.finish()
}

#[test]
fn sigquit_tells_it_and_is_passed_on() -> Result<()> {
    if Launcher::is_present() {
        return get_stuck();
    }
    for hosts in HOSTS {
        once_stuck(|seconds| {
            let script = r#"ulimit -c 0; echo up; exec "$@""#;
            let job = start(remote(around_this_test(&format!("-n 6 {hosts}"), script)));
            signal_after(job, seconds, Signal::QUIT).complains(131, "SIGQUIT").err
        });
    }
    Ok(())
}

#[test]
fn the_records_are_written_after_a_signal() -> Result<()> {
    if Launcher::is_present() {
        return get_stuck();
    }
    for hosts in HOSTS {
        for (signal, code, name) in [
            (Signal::TERM, 143, "SIGTERM"),
            (Signal::QUIT, 131, "SIGQUIT"),
            (Signal::USR1, 138, "SIGUSR1"),
        ] {
            leaves_records(name, |begin, seconds| {
                signal_after(begin(hosts), seconds, signal).complains(code, name)
            });
        }
    }
    Ok(())
}

#[test]
fn the_records_are_written_after_a_timeout() -> Result<()> {
    if Launcher::is_present() {
        return get_stuck();
    }
    for hosts in HOSTS {
        leaves_records("-timeout", |begin, seconds| {
            begin(&format!("{hosts} --timeout {seconds}")).finish().complains(124, "")
        });
    }
    Ok(())
}

/// Once rank 0 has stopped, each other rank makes one kind of access to it, at the marked line.
fn access_a_stopped_rank() -> Result<()> {
    let job = Job::join()?;
    let (mut window, heap) = (job.window::<u64>(1 << 10)?, job.heap()?);
    let (word, mut pid) = (heap.alloc_symmetric::<u64>(1)?.on(0), [std::process::id()]);
    job.broadcast(0, &mut pid)?;
    let body = |epoch: &Epoch<u64>| {
        epoch.get(0, 0, &mut [0])?;
        heap.read(word)?;
        job.barrier()?;
        if job.rank() == 1 {
            // Until all have left the barrier, one may still need rank 0.
            heap.wait_until(word.on(1), None, |ready| ready == job.size() as u64 - 1)?;
            kill_process(Pid::from_raw(pid[0] as i32).unwrap(), Signal::STOP).unwrap();
        } else {
            heap.add(word.on(1), 1)?;
            heap.flush(1)?;
        }
        wait_until("rank 0 stops", || stat(&pid[0].to_string(), 0).unwrap() == "T");
        epoch.put(0, 0, &[1])?;
        heap.write(word, 1)?;
        match job.rank() {
            1 => epoch.get(0, 0, &mut [0]),          // get
            2 => epoch.flush(0),                     // flush
            3 => epoch.fetch_add(0, 1, 1).map(drop), // atomic
            4 => epoch.flush_all(),                  // flush_all
            5 => (0..).try_for_each(|_: u64| epoch.put(0, 0, &[0; 1 << 10])), // put
            6 => heap.read(word).map(drop),          // heap's get
            7 => heap.flush(0),                      // heap's flush
            8 => heap.swap(word, 1).map(drop),       // heap's atomic
            _ => Ok(()),
        }
    };
    window.lock_all(|epoch| body(epoch)) // unlock
}

#[test]
fn an_access_to_a_stopped_rank_is_told_with_its_line() -> Result<()> {
    if Launcher::is_present() {
        return access_a_stopped_rank();
    }
    let waits = [
        ("get", "get"),
        ("flush", "flush"),
        ("an atomic", "atomic"),
        ("flush_all", "flush_all"),
        ("put", "put"),
        ("get", "heap's get"),
        ("flush", "heap's flush"),
        ("an atomic", "heap's atomic"),
        ("lock", "unlock"),
    ];
    let tells = |report: &str| {
        report.contains("rank 0 does not answer")
            && (1..).zip(waits).all(|(rank, (call, mark))| {
                let start = format!("  rank {rank} waits in {call} at {}", site(mark));
                report.lines().any(|it| it.starts_with(&start) && it.ends_with(" for rank 0"))
            })
    };
    until_told(tells, |seconds| {
        let command = run_this_test(&format!("-n 10 --transport udp --timeout {seconds}"));
        run(with(command, "FARSIDE_PEER_TIMEOUT", "600")).complains(124, "").err
    });
    Ok(())
}

#[test]
fn a_job_that_gets_on_does_not_look_stuck() -> Result<()> {
    if Launcher::is_present() {
        let job = Job::join()?;
        loop {
            thread::sleep(Duration::from_millis(20 * job.rank() as u64));
            job.barrier()?; // brief
        }
    }
    let start = format!("wait in barrier at {}", site("brief"));
    let is_brief = |line: &str| line.contains(&start) && line.ends_with("the calls keep returning");
    until_told(
        |report| report.lines().any(is_brief) && !report.contains(" for rank"),
        |seconds| run(run_this_test(&format!("-n 3 --timeout {seconds}"))).complains(124, "").err,
    );
    Ok(())
}

#[test]
fn ranks_that_cannot_answer_are_named() {
    let done = run(sh("-n 3 --timeout 0.2", "exec sleep 600"));
    done.complains(124, "ranks 0-2 have not joined the job");
}
