//! The ranks' input and output.

use super::*;

#[test]
fn lines_stay_whole() {
    let script = "for i in $(seq 200); do printf $r; printf $r >&2; echo $r; echo $r >&2; done";
    let done = run(with(sh("-n 4", script), "FARSIDE_WHOLE_LINES", "1"));
    for text in [done.out, done.err] {
        assert_eq!(text.lines().count(), 800);
        assert!(text.lines().all(|line| ["00", "11", "22", "33"].contains(&line)));
    }
}

#[test]
fn an_unfinished_line_appears_while_its_rank_waits() {
    let mut child = spawn_piped(sh("-n 2", r"test $r = 1 && printf '\r1 of 2'; exec sleep 600"));
    let out = child.0.stdout.take().unwrap();
    wait_until("it shows", || rustix::io::ioctl_fionread(&out).unwrap() == 7);
}

#[test]
fn tags_name_each_line_s_rank() {
    let done = run(sh("-n 2 --tag-output", r"printf 'a\nb'; echo c >&2"));
    assert_eq!(done.sorted(), ["[0] a", "[0] b", "[1] a", "[1] b"]);
    assert!(done.err.contains("[1] c\n"), "{}", done.err);
}

#[test]
fn the_rank_under_the_debugger_gets_the_input() {
    let command = sh("-n 3 --gdb 1", "echo $r:$DEBUGGED:$(cat)");
    let mut job = start(with(command, "FARSIDE_DEBUGGER", "env DEBUGGED=yes"));
    job.type_in("run");
    assert_eq!(job.finish().ends(0, "").sorted(), ["0::", "1:yes:run", "2::"]);
    run(sh("-n 3 --gdb 3", "")).complains(2, "rank 3");
}

#[test]
fn bytes_and_unfinished_lines_are_kept() {
    assert_eq!(run(sh("-n 1", r"printf '\377\0\n\376'")).bytes, b"\xff\0\n\xfe");
    assert_eq!(run(sh("-n 2", "printf end$r")).sorted(), ["end0", "end1"]);
}

#[test]
fn both_streams_keep_their_order_in_one_file() {
    let done = run(pipeline("$0 run -n 1 sh -c 'echo a; echo b >&2; echo c' 2>&1"));
    assert_eq!(done.out, "a\nb\nc\n");
}

#[test]
fn an_endless_line_takes_bounded_memory() {
    let script = "head -c 100000000 /dev/zero; grep VmHWM /proc/$PPID/status >&2";
    let done = run(pipeline(&format!("$0 run -n 1 sh -c '{script}' | wc -c")));
    assert_eq!(done.out.trim(), "100000000");
    let kib: u64 = done.err.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kib < 32 << 10, "{kib} KiB");
}

#[test]
fn a_closed_stream_ends_the_writers_and_a_full_one_is_an_error() {
    let done = run(pipeline("$0 run -n 2 yes | head -n 1")).complains(0, "SIGPIPE");
    assert_eq!(done.out, "y\n");
    run(pipeline("$0 run -n 1 echo hi >/dev/full")).complains(1, "write the ranks' output");
}

#[test]
fn a_stuck_reader_delays_neither_notices_nor_signals() {
    let Some((launcher, _)) = Launcher::connect().unwrap() else {
        let mut child = spawn_piped(run_this_test("-n 2 --keep-going"));
        let err = Lines::of(child.0.stderr.take().unwrap());
        while err.next() != "heard of 1" {}
        child.signal(Signal::TERM);
        return assert_eq!(child.code(), Some(3));
    };
    launcher.exchange(b"").unwrap();
    if rank() == 1 {
        thread::sleep(Duration::from_millis(300));
        exit(3);
    }
    launcher.listen(|rank| eprintln!("heard of {rank}")).unwrap();
    loop {
        println!("{:1000}", "");
    }
}

#[test]
fn a_leftover_child_neither_hangs_the_launcher_nor_survives_it() {
    wait_until_gone(run(sh("-n 1", "sleep 600 & echo $!")).ends(0, "").out.trim());
    run(sh("-n 1", "while echo more; do :; done &")).ends(0, "");
}

#[test]
fn input_goes_to_rank_0_only() {
    let mut job = start(sh("-n 3", "echo $r:$(cat)"));
    job.type_in("typed");
    assert_eq!(job.finish().sorted(), ["0:typed", "1:", "2:"]);
}

#[test]
fn rank_0_prompts_and_reads_at_a_terminal() {
    let mut terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let fd = terminal.as_raw_fd();
    // SAFETY: `fd` is an open terminal master, and the descriptor returned is new.
    let side = unsafe {
        assert_eq!(libc::unlockpt(fd), 0);
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        let side = libc::ioctl(fd, libc::TIOCGPTPEER, flags);
        assert!(side >= 0);
        File::from_raw_fd(side)
    };
    let script = "test -t 0 && printf 'name? ' && read name && echo hello $name; sleep 600";
    let mut command = sh("-n 2", script);
    command.stdin(side.try_clone().unwrap()).stdout(side.try_clone().unwrap()).stderr(side);
    let take_terminal = || {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
    };
    // SAFETY: the closure makes only system calls.
    let mut child = spawn(unsafe { command.pre_exec(take_terminal) });

    wait_until("the prompt shows", || rustix::io::ioctl_fionread(&terminal).unwrap() > 0);
    let screen = Lines::of(terminal.try_clone().unwrap());
    terminal.write_all(b"you\n").unwrap();
    assert_eq!([screen.next(), screen.next()], ["name? you", "hello you"]);
    terminal.write_all(b"\x03").unwrap();
    assert_eq!(child.code(), Some(130));
}
