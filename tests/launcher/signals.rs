//! Signals to the launcher.

use super::*;

#[test]
fn each_is_forwarded() {
    let traps = "for s in INT TERM HUP QUIT USR1 USR2; do trap \"echo $s\" $s; done";
    let job =
        start(sh("-n 2", &format!("ulimit -c 0; {traps}; echo; while :; do sleep 0.05; done")));
    let both = || [job.out.next(), job.out.next()];
    both();
    use Signal as S;
    let signals = [S::INT, S::TERM, S::HUP, S::QUIT, S::USR1, S::USR2];
    for (signal, name) in signals.into_iter().zip("INT TERM HUP QUIT USR1 USR2".split(' ')) {
        job.child.signal(signal);
        assert_eq!(both(), [name; 2]);
    }
    thread::sleep(Duration::from_millis(300));
    job.child.signal(Signal::INT);
    job.finish().complains(137, "came twice");
}

#[test]
fn a_forwarded_signal_is_no_fault_of_a_rank() {
    let job = start(sh("-n 2", "echo; exec sleep 600"));
    job.out.next();
    job.child.signal(Signal::TERM);
    job.finish().ends(143, "farside: the job was ended by SIGTERM\n");
}

#[test]
fn the_job_stops_and_continues_with_the_launcher() {
    let job = start(sh("-n 2", "echo $$; exec sleep 600"));
    let pids = [job.out.next(), job.out.next(), job.child.0.id().to_string()];
    for (signal, state) in [(Signal::TSTP, "T"), (Signal::CONT, "S")].repeat(2) {
        job.child.signal(signal);
        wait_until(state, || pids.iter().all(|pid| stat(pid, 0).unwrap() == state));
    }
}

#[test]
fn nothing_survives_a_killed_launcher() {
    let job = start(sh("-n 3", "trap '' TERM HUP IO; sleep 600 & echo $$ $!; wait"));
    let pids = [job.out.next(), job.out.next(), job.out.next()].join(" ");
    job.child.signal(Signal::KILL);
    pids.split(' ').for_each(wait_until_gone);
}

#[test]
fn an_idle_launcher_uses_no_time() {
    let job = start(sh("-n 3", "test $r = 0 && exit; echo; exec sleep 600 >&- 2>&-"));
    job.out.next();
    let pid = job.child.0.id().to_string();
    let ticks = || [11, 12].map(|field| stat(&pid, field).unwrap().parse::<u64>().unwrap());
    let before: u64 = ticks().iter().sum();
    thread::sleep(Duration::from_millis(500));
    assert!(ticks().iter().sum::<u64>() - before <= 3);
}

#[test]
fn every_rank_gets_time_to_save_whatever_the_others_do() {
    // Three seconds are more than a rank gets after another's failure.
    let script =
        "case $r in 0) trap 'sleep 3; echo saved; exit' TERM;; 1) trap 'exit 3' TERM;; esac
                  echo; sleep 600 & wait";
    let job = start(sh("-n 3", script));
    (0..3).for_each(|_| drop(job.out.next()));
    job.child.signal(Signal::TERM);
    assert_eq!(job.finish().out, "saved\n");
}

#[test]
fn a_setting_limits_the_time_to_save() {
    let job = start(with(sh("-n 1", "trap '' TERM; echo; sleep 600"), "FARSIDE_GRACE", "0.1"));
    job.out.next();
    job.child.signal(Signal::TERM);
    job.finish().complains(137, "FARSIDE_GRACE allows more");
}
