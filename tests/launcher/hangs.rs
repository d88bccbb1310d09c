//! What the launcher tells of a job that it ends.

use farside::{Job, Messages, Result};

use super::hosts::{Scratch, remote};
use super::*;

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

/// Gives the ranks ever more seconds to get stuck, until `end` returns a report of all that.
fn once_stuck(end: impl Fn(f64) -> String) {
    let mut report = String::new();
    let is_told = [0.7, 3.0, 20.0].into_iter().any(|seconds| {
        report = end(seconds);
        tells_all(&report)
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

#[test]
fn sigquit_tells_it_and_is_passed_on_and_the_records_are_written() -> Result<()> {
    if Launcher::is_present() {
        return get_stuck();
    }
    let folder = Scratch::new(b"-records");
    once_stuck(|seconds| {
        let mut command =
            around_this_test("-n 6 --stats --trace a.json", r#"ulimit -c 0; echo up; exec "$@""#);
        command.current_dir(&folder.0);
        let job = start(command);
        job.out.next();
        thread::sleep(Duration::from_secs_f64(seconds));
        job.child.signal(Signal::QUIT);
        let err = job.finish().complains(131, "SIGQUIT").err;
        if tells_all(&err) {
            let rows = err.lines().skip_while(|it| !it.contains("bytes out"));
            assert_eq!(
                rows.filter(|it| it.trim().starts_with(char::is_numeric)).count(),
                6,
                "{err}"
            );
        }
        err
    });
    let trace = fs::read_to_string(folder.0.join("a.json")).unwrap();
    let events: Vec<serde_json::Value> = serde_json::from_str(&trace).unwrap();
    for slice in events.iter().filter(|it| it["ph"] == "X") {
        assert!(slice["args"]["at"].as_str().is_some_and(|at| at.starts_with(file!())), "{slice}");
    }
    assert!(
        ["barrier", "receive", "lock"].iter().all(|mark| trace.contains(&site(mark))),
        "{trace}"
    );
    Ok(())
}

#[test]
fn ranks_that_cannot_answer_are_named() {
    let done = run(sh("-n 3 --timeout 0.2", "exec sleep 600"));
    done.complains(124, "ranks 0-2 have not joined the job");
}
