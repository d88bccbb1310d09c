//! `farside::launch`, which runs this executable again.

use super::*;

/// True in the outermost process, which runs the test again to see its output.
fn is_watcher() -> bool {
    env::var_os("WATCHED").is_none()
}

fn watched(flag: &str) -> Running {
    let mut command = this_test();
    command.arg(flag).env("WATCHED", "1");
    start(command)
}

#[test]
fn settings_reach_the_ranks() {
    let launch = job(3).transport(Transport::Udp).trusted_network(true);
    let result = launch.env("A", "all").rank_env(1, "A", "one").run(|_| {
        let var = |name| env::var(name).unwrap();
        assert_eq!(var("A"), if rank() == 1 { "one" } else { "all" });
        assert_eq!([var("FARSIDE_TRANSPORT"), var("FARSIDE_TRUSTED_NETWORK")], ["udp", "1"]);
        Ok(())
    });
    result.unwrap();
}

#[test]
fn statuses_tell_how_each_rank_ended() {
    let statuses = job(4).keep_going(true).statuses(|_| match rank() {
        0 => Ok(()),
        1 => Err(Error::other("no good")),
        2 => panic!("on purpose"),
        _ => kill_process(getpid(), Signal::KILL).map_err(Error::other),
    });
    let statuses: Vec<_> = statuses.unwrap().iter().map(|s| (s.code(), s.signal())).collect();
    assert_eq!(statuses, [(Some(0), None), (Some(1), None), (Some(101), None), (None, Some(9))]);
}

#[test]
fn earlier_launches_are_replayed() {
    let mut seen = Vec::new();
    for code in [0, 3, 0, 4] {
        seen.push(format!("{:?}", job(1).run(|_| exit(code))));
    }
    seen.push(format!("{:?}", job(0).run(|_| Ok(()))));
    seen.push(format!("{:?}", job(1).run_command("sh", ["-c", "exit $(($$ % 200 + 1))"])));
    seen.push(format!("{:?}", job(2).statuses(|_| Ok(()))));
    let brief = Duration::from_millis(50);
    let slow = job(2).timeout(brief).run(|_| {
        loop {
            thread::park()
        }
    });
    assert!(matches!(slow, Err(Error::TimedOut { limit }) if limit == brief));
    assert_eq!(seen[..2], ["Ok(())", "Err(RankFailed: rank 0 failed with exit status: 3)"]);

    let seen = seen.join("\n");
    let same = |_: &_| {
        assert_eq!(env::var("SEEN").unwrap(), seen);
        Ok(())
    };
    job(2).env("SEEN", &seen).run(same).unwrap();
}

#[test]
fn a_rank_that_takes_another_path_is_an_error() {
    match env::var("PATH_TAKEN").as_deref() {
        Ok("return") => return println!("turned back"),
        Ok("other") => job(1).run(|_| Ok(())).unwrap(),
        _ => {}
    }
    for (path, clue) in [("return", "turned back"), ("other", "instead of")] {
        let error = job(1).env("PATH_TAKEN", path).run(|_| Ok(())).unwrap_err().to_string();
        assert!(error.contains("before it reached the launch") && error.contains(clue), "{error}");
    }
}

#[test]
fn misuse_is_an_error() {
    let elsewhere = thread::spawn(|| job(1).run(|_| Ok(()))).join().unwrap();
    assert!(elsewhere.unwrap_err().to_string().contains("main thread"));
    let beyond = job(2).rank_env(2, "A", "").run(|_| Ok(()));
    assert!(beyond.unwrap_err().to_string().contains("rank 2"));
}

#[test]
fn output_and_input_begin_at_the_call() {
    if is_watcher() {
        let mut test = watched("--nocapture");
        test.type_in("for the job");
        let done = test.finish().ends(0, "before\nrank 1: no good\n");
        assert_eq!(done.out.matches("running 1 test").count(), 1);
        assert_eq!(done.out.matches("unfinished").count(), 1);
        return assert!(
            done.out.contains("0 read `for the job`\n") && done.out.contains("1 read ``")
        );
    }
    print!("unfinished");
    eprintln!("before");
    if Launcher::is_present() {
        assert_eq!(io::read_to_string(io::stdin()).unwrap(), "");
    }
    let result = job(2).keep_going(true).run(|_| {
        println!("{} read `{}`", rank(), io::read_to_string(io::stdin()).unwrap());
        if rank() == 1 { Err(Error::other("no good")) } else { Ok(()) }
    });
    assert!(matches!(result, Err(Error::RankFailed { rank: 1, .. })));
}

#[test]
fn the_harness_captures_output() {
    if is_watcher() {
        assert!(!watched("--quiet").finish().ends(0, "").out.contains("from a rank"));
        return assert!(watched("--show-output").finish().out.contains("from a rank"));
    }
    job(1)
        .run(|_| {
            println!("from a rank");
            Ok(())
        })
        .unwrap();
}

#[test]
fn under_the_command_a_launch_joins_its_job() {
    if !Launcher::is_present() {
        return assert_eq!(run(run_this_test("-n 2")).ends(0, "").out.matches("ran").count(), 2);
    }
    farside::launch(7, |_| {
        println!("ran");
        Ok(())
    })
    .unwrap();
    assert!(job(7).statuses(|_| Ok(())).is_err());
}

#[test]
fn parallel_launches_reap_only_their_own_children() {
    let mut bystander = spawn(Command::new("sh").args(["-c", "exit 42"]));
    thread::scope(|scope| {
        for code in 1..=8 {
            scope.spawn(move || {
                let result = job(4).run_command("sh", ["-c", &format!("exit {code}")]);
                let Err(Error::RankFailed { status, .. }) = result else { panic!("{result:?}") };
                assert_eq!(status.code(), Some(code));
            });
        }
    });
    assert_eq!(bystander.code(), Some(42));
}

#[test]
fn values_come_back_by_rank() {
    let small = job(3).values(|job| Ok(format!("rank {}", job.rank()))).unwrap();
    assert_eq!(small, ["rank 0", "rank 1", "rank 2"]);
    let large = job(2).values(|job| Ok(vec![(job.rank() + small.len()) as u8; 300_000])).unwrap();
    assert!(large == [vec![3; 300_000], vec![4; 300_000]]);
    let failed = job(2).values(|job| if job.rank() == 1 { exit(3) } else { Ok(1) });
    assert!(matches!(failed, Err(Error::RankFailed { rank: 1, .. })));
    let missing = job(1).values::<u8>(|_| exit(0)).unwrap_err();
    assert!(missing.to_string().contains("without returning a value"), "{missing}");
}

#[test]
fn under_the_command_every_rank_gets_the_values() {
    if !Launcher::is_present() {
        return drop(run(run_this_test("-n 2")).ends(0, ""));
    }
    assert_eq!(farside::launch_values(7, |job| Ok(job.rank())).unwrap(), [0, 1]);
}
