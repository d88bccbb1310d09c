//! Options, places and the first contact with the launcher.

use super::*;

#[test]
fn ranks_learn_their_place_and_only_the_options_given() {
    let script = "echo $r/$FARSIDE_SIZE ${FARSIDE_TRANSPORT-no} ${FARSIDE_TRUSTED_NETWORK-no}";
    assert_eq!(run(sh("-n 2", script)).ends(0, "").sorted(), ["0/2 no no", "1/2 no no"]);
    assert_eq!(run(sh("-n 1 --transport udp --trusted-network", script)).out, "0/1 udp 1\n");
}

#[test]
fn bad_requests_get_one_clear_message() {
    run(sh("-n 0", "")).complains(1, "1 to 4096");
    run(sh("-n 4097", "")).complains(1, "1 to 4096");
    run(sh("-n 1 --transport pigeon", "")).complains(2, "auto, shm, udp, sci, aperture or fabric");
    run(pipeline("ulimit -n 64; $0 run -n 32 true")).complains(1, "ulimit -Hn");
    run(pipeline("$0 run -n 4 /dev/null")).complains(126, "execute permission");
    let missing = run(pipeline("$0 run -n 4 ./absent")).complains(127, "`./absent`");
    assert_eq!(missing.err.lines().count(), 1);
}

#[test]
fn a_large_job_outgrows_the_soft_limit_on_descriptors() {
    let hard = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let size = hard.map_or(1000, |hard| (hard / 7).min(1000));
    let done = run(pipeline(&format!("ulimit -Sn 256; $0 run -n {size} echo hi"))).ends(0, "");
    assert_eq!(done.out, "hi\n".repeat(size as usize));
}

#[test]
fn ranks_are_bound_only_if_they_fit() {
    let cores = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    let masks = |options: String| {
        let done = run(sh(&options, "grep Cpus_allowed: /proc/self/status")).ends(0, "");
        let mut masks = done.sorted();
        masks.dedup();
        masks.len()
    };
    assert_eq!(masks(format!("-n {cores}")), cores);
    assert_eq!(masks(format!("-n {cores} --no-bind")), 1);
    assert_eq!(masks(format!("-n {}", cores + 1)), 1);
}

#[test]
fn a_wrapper_may_use_the_descriptors_up_to_9() {
    let script = r#"test "${FARSIDE_CONTROL%%:*}" -gt 9"#;
    run(sh("-n 3", script)).ends(0, "");
}

#[test]
fn cards_reach_every_rank() {
    let Some((launcher, welcome)) = Launcher::connect().unwrap() else {
        run(run_this_test("-n 5")).ends(0, "");
        return;
    };
    let cards = launcher.exchange(&[&[rank() as u8][..], welcome.key.as_bytes()].concat());
    let expected = (0..5).map(|rank| [&[rank][..], welcome.key.as_bytes()].concat());
    assert!(cards.unwrap().into_iter().eq(expected));
}

#[test]
fn one_job_runs_several_programs() {
    let second = "sh -c 'echo b$FARSIDE_RANK/$FARSIDE_SIZE'";
    for hosts in ["", "--hosts one.test,two.test"] {
        let script = format!("$0 run {hosts} -n 2 echo a : b : -n 1 {second} : -np 1 echo c");
        let done = run(hosts::remote(pipeline(&script))).ends(0, "");
        assert_eq!(done.sorted(), ["a : b", "a : b", "b2/4", "c"]);
    }
    let done = run(pipeline("$0 run -np 2 echo a -np : -np 1 echo b")).ends(0, "");
    assert_eq!(done.sorted(), ["a -np", "a -np", "b"]);
    run(pipeline("$0 run -n 1 true : -n 1")).complains(2, "a program is missing");
    run(pipeline("$0 run -n 1 true : -n 1 --check true")).complains(2, "only -n");
    run(pipeline("$0 run -n 1 true : -n 1 ./absent")).complains(127, "`./absent`");
}
