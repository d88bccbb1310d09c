//! Allocations, with stand-ins for the schedulers' commands. The system tests have a real Slurm.

use super::hosts::Scratch;
use super::*;

/// Each takes its arguments as the real one does. `pbsdsh` passes no input on.
const STARTERS: [(&str, &str); 4] = [
    ("srun", r#"while test "${1#--}" != "$1"; do shift; done; exec "$@""#),
    ("pbsdsh", r#"test $1 = -n; shift 3; exec "$@" </dev/null"#),
    ("qrsh", r#"test $1 = -inherit; shift 2; exec sh -c "$*""#),
    ("blaunch", r#"shift; exec sh -c "$*""#),
];

fn inside(name: &str, variables: &str, options: &str) -> Done {
    let folder = Scratch::new(name.as_bytes());
    fs::write(folder.0.join("nodes"), "n08.test\nn08.test\nn09.test\n").unwrap();
    fs::write(
        folder.0.join("pe"),
        "n08.test 2 all.q@n08.test UNDEFINED\nn09.test 1 all.q@n09.test <NULL>\n",
    )
    .unwrap();
    for (name, script) in STARTERS {
        fs::write(
            folder.0.join(format!("{name}.sh")),
            format!("#!/bin/sh -e\necho {name} >>used\n{script}\n"),
        )
        .unwrap();
    }
    // A file that this process has written may be busy while another thread forks.
    let mut command = pipeline(&format!(
        r#"for it in *.sh; do install $it ${{it%.sh}}; done; touch used
        echo typed | PATH=$PWD:$PATH {variables} $0 run {options} sh -c 'echo $FARSIDE_RANK $FARSIDE_HOST $(cat)' && cat used"#
    ));
    command.current_dir(&folder.0).env("FARSIDE_INTERFACE", "lo").env("FARSIDE_PEER_TIMEOUT", "60");
    command.env_remove("FARSIDE_RSH");
    run(command)
}

const SLURM: &str = "SLURM_JOB_NODELIST='n[08-09].test' SLURM_TASKS_PER_NODE='2(x1),1'";
const PLACES: [&str; 3] = ["0 n08.test typed", "1 n08.test", "2 n09.test"];

#[test]
fn each_scheduler_gives_the_places_and_starts_the_agents() {
    for (starter, variables) in [
        ("srun", SLURM),
        ("pbsdsh", "PBS_NODEFILE=nodes"),
        ("pbsdsh", "PBS_NODEFILE=nodes FARSIDE_PORTS=21700-21799"),
        ("blaunch", "LSB_DJOB_HOSTFILE=nodes"),
        ("qrsh", "PE_HOSTFILE=pe"),
        ("blaunch", "LSB_MCPU_HOSTS='n08.test 2 n09.test 1 '"),
        ("blaunch", "LSB_HOSTS='n08.test n08.test n09.test'"),
    ] {
        let done = inside("-schedulers", variables, "").ends(0, "");
        assert_eq!(done.sorted(), [&PLACES[..], &[starter; 2]].concat());
    }
}

#[test]
fn a_remote_shell_or_a_list_of_hosts_comes_first() {
    let rsh = format!(r#"{SLURM} FARSIDE_RSH='f() {{ shift; sh -c "$*"; }}; f'"#);
    assert_eq!(inside("-shell", &rsh, "").ends(0, "").sorted(), PLACES);
    assert_eq!(inside("-shell", SLURM, "--hosts localhost").ends(0, "").out, "0 localhost typed\n");
}

#[test]
fn an_allocation_that_cannot_be_read_is_refused() {
    inside("-unreadable", "PBS_NODEFILE=absent", "-n 2").complains(1, "PBS_NODEFILE");
    inside("-unreadable", "SLURM_JOB_NODELIST=a.test SLURM_TASKS_PER_NODE=1,1", "")
        .complains(1, "`1,1`");
}
