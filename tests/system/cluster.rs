//! `farside run` on three hosts, and what goes wrong between them.

use std::ffi::OsString;
use std::process::{Command, exit};
use std::{env, fs, io, thread, time::Duration};

use farside::{Error, Job, Result, Transport};
use rustix::process::Signal;

use crate::commands::{FARSIDE, Running, run, start, this_test, wait_until_gone};
use crate::support::lan;

const IS_A_RANK: &str = "IS_A_RANK";

/// The command that makes a rank of the calling test. In such a rank, this runs `case` and exits.
pub fn ranks(case: impl FnOnce(&Job) -> Result<()>) -> Vec<OsString> {
    processes(|| case(&Job::join()?))
}

/// The same for a `program` that joins in its own way.
pub fn processes(program: impl FnOnce() -> Result<()>) -> Vec<OsString> {
    if env::var_os(IS_A_RANK).is_some() {
        exit(program().inspect_err(|error| eprintln!("{error}")).is_err().into());
    }
    let test = this_test();
    let test = [test.get_program()].into_iter().chain(test.get_args()).map(Into::into);
    let words = ["env".into(), format!("{IS_A_RANK}=1").into()].into_iter().chain(test);
    words.chain(["--nocapture".into(), "--quiet".into()]).collect()
}

/// `farside run OPTIONS -- PROGRAM` on all three hosts.
pub fn farside_run(options: &str, program: &[OsString]) -> Command {
    let mut command = Command::new(FARSIDE);
    command.args(["run", "--hosts", &lan::HOSTS.join(",")]).args(options.split_whitespace());
    command.arg("--").args(program).env("FARSIDE_RSH", lan::RSH);
    command
}

/// Starts a job of three that [counts](count_until_told), and waits until it does.
pub fn start_counting(command: Command) -> Running {
    let job = start(command);
    for _ in 0..3 {
        while !job.out.next().contains("counting") {}
    }
    job
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Ranks on a host share memory, and the rest use UDP.
pub fn transports_suit_the_hosts(job: &Job) -> Result<()> {
    let mut hosts = job.window::<u8>(job.size())?;
    let own = host_name().pop().unwrap() as u8;
    hosts.fence(|epoch| (0..job.size()).try_for_each(|to| epoch.put(to, job.rank(), &[own])))?;
    let mut hosts = hosts.local()?.to_vec();
    for (other, &host) in hosts.iter().enumerate() {
        let expected = if host == own { Transport::Shm } else { Transport::Udp };
        assert_eq!(job.transport_to(other)?, expected);
    }
    hosts.sort_unstable();
    hosts.dedup();
    assert_eq!(hosts, b"123");
    job.barrier()
}

fn on_each_host(script: &str) {
    for host in lan::HOSTS {
        let mut command = lan::command_on(host, "sh");
        command.args(["-ec", script]);
        run(command).ends(0, "");
    }
}

#[test]
fn a_namesake_in_another_domain_is_another_host() {
    lan::enter();
    let on = |host| {
        let mut command = Command::new(FARSIDE);
        command.args(["run", "--rsh", "echo dialled >&2; exit 255; :", "--hosts", host, "true"]);
        run(command)
    };
    on("node1.lan.test").ends(0, "");
    on("node1.other.test").complains(1, "dialled");
}

#[test]
fn addresses_are_chosen_by_trying_them() {
    let program = ranks(transports_suit_the_hosts);
    lan::enter();
    run(farside_run("-n 5", &program)).ends(0, "");
    // Only IPv6 gets through, and only on some ports.
    on_each_host(
        "nft 'table inet wall { chain arriving { type filter hook input priority 0
             meta nfproto ipv6 udp dport 5000-5001 accept; meta l4proto udp drop; }; }'",
    );
    let blocked = start(farside_run("", &program));
    run(farside_run("-n 5 --ports 5000-5001", &program)).ends(0, "");
    run(farside_run("--ports 5000-5001 --interface fd77::/64", &program)).ends(0, "");
    let blocked = blocked.finish().complains(1, "found no network");
    assert!(
        ["node2", "10.77.0.2", "172.17.0.1", "fd77::2"].iter().all(|it| blocked.err.contains(it))
    );
}

#[test]
fn a_host_behind_a_stateful_firewall_is_named_before_any_rank_starts() {
    let program = ranks(transports_suit_the_hosts);
    lan::enter();
    let nft = |host, rules: &str| {
        let mut command = lan::command_on(host, "nft");
        command.arg(rules);
        run(command).ends(0, "");
    };
    let wall = "table inet wall { chain arriving { type filter hook input priority 0
        ct state established accept; udp dport 5000 accept; meta l4proto udp drop; }; }";
    // The first host is only probed, and the last only probes.
    for (host, clue) in [("node1", "UDP: node1 ("), ("node3", "only replies in to node3 (")] {
        nft(host, wall);
        let mut blocked = farside_run("", &["echo".into(), "started".into()]);
        blocked.env("FARSIDE_PEER_TIMEOUT", "4");
        assert_eq!(run(blocked).complains(1, clue).out, "");
        run(farside_run("--ports 5000-5000", &program)).ends(0, "");
        nft(host, "delete table inet wall");
    }
}

/// Atomics, locks and bulk transfers, each checked to the last word.
fn exact_results(job: &Job) -> Result<()> {
    const WORDS: usize = 1 << 17;
    let (mut window, right) = (job.window::<usize>(WORDS)?, (job.rank() + 1) % job.size());
    for _ in 0..30 {
        window.lock_all(|epoch| epoch.fetch_add(0, 0, 1))?;
        window.lock(0, |epoch| {
            let mut count = [0];
            epoch.get(0, 1, &mut count)?;
            epoch.put(0, 1, &[count[0] + 1])
        })?;
    }
    job.barrier()?;
    assert!(job.rank() != 0 || window.local()?[..2] == [30 * job.size(); 2]);
    let pattern = |rank| (0..WORDS).map(move |at| at * job.size() + rank);
    let (sent, mut back): (Vec<_>, _) = (pattern(right).collect(), vec![0; WORDS]);
    window.fence(|epoch| epoch.put(right, 0, &sent))?;
    assert!(window.local()?.iter().copied().eq(pattern(job.rank())));
    window.fence(|epoch| epoch.get(right, 0, &mut back))?;
    assert!(back == sent);
    job.barrier()
}

#[test]
fn results_are_exact_under_loss() {
    let program = ranks(exact_results);
    lan::enter();
    for percent in [1, 10] {
        lan::order(&format!("loss {percent}"));
        run(farside_run("-n 4", &program)).ends(0, "");
        assert!(lan::order("dropped").trim().parse::<u32>().unwrap() > 0);
    }
}

/// Draws tickets until rank 0's input ends, and checks that each was counted once.
pub fn count_until_told(job: &Job) -> Result<()> {
    let mut counters = job.window::<u64>(1)?;
    let input = thread::spawn(|| io::read_to_string(io::stdin()));
    let (mut stop, mut rounds) = (job.window::<u8>(1)?, 0);
    println!("counting");
    while stop.local()?[0] == 0 {
        counters.lock_all(|epoch| {
            (0..job.size()).try_for_each(|at| epoch.fetch_add(at, 0, 1).map(drop))
        })?;
        let is_told = job.rank() == 0 && input.is_finished();
        stop.fence(|epoch| {
            (0..job.size()).filter(|_| is_told).try_for_each(|to| epoch.put(to, 0, &[1]))
        })?;
        rounds += 1;
        thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(counters.local()?[0], rounds * job.size() as u64);
    job.barrier()
}

/// The same, but a rank that loses another says which, and ends well.
pub fn count_until_lost(job: &Job) -> Result<()> {
    match count_until_told(job) {
        Err(Error::PeerLost { rank, .. }) if env::var_os("SURVIVE").is_some() => {
            println!("{} lost {rank}", job.rank());
            Ok(())
        }
        result => result,
    }
}

#[test]
fn ranks_find_a_host_lost_even_if_the_launcher_still_reaches_it() {
    let program = ranks(count_until_lost);
    lan::enter();
    let mut command = farside_run("--keep-going", &program);
    command.env("SURVIVE", "1");
    let mut job = start_counting(command);
    lan::order("cut node3");
    // Its input stays open, or it would stop counting.
    job.child.code();
    let done = job.finish().ends(0, "");
    assert!(done.out.contains("0 lost 2") && done.out.contains("1 lost 2"), "{}", done.out);
}

#[test]
fn nothing_survives_a_killed_launcher() {
    lan::enter();
    let script = "trap '' TERM HUP; sleep 600 & echo $$ $! $PPID; wait";
    let job = start(farside_run("", &["sh", "-c", script].map(Into::into)));
    let pids = [job.out.next(), job.out.next(), job.out.next()].join(" ");
    job.child.signal(Signal::KILL);
    pids.split(' ').for_each(wait_until_gone);
}

#[test]
fn the_kernels_verify_their_results() {
    lan::enter();
    let header = "%%MatrixMarket matrix coordinate real symmetric\n20 20 39\n1 1 2\n";
    let rows: String =
        (2..=20).map(|row| format!("{row} {row} 2\n{row} {} -1\n", row - 1)).collect();
    fs::write("/run/lan/matrix", [header, &rows].concat()).unwrap();
    for (name, input) in [
        ("stencil", "--size=60"),
        ("transpose", "--size=60"),
        ("gups", "--size=4096"),
        ("lu", "--size=100"),
        ("cg", "/run/lan/matrix"),
    ] {
        let program = [FARSIDE, "kernel", name, "--json", input].map(Into::into);
        let report = run(farside_run("-n 4", &program)).ends(0, "").out.replace(' ', "");
        assert!(report.contains(r#""verified":true"#), "{name}: {report}");
    }
}
