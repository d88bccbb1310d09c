//! The examples, run as their users run them.

use std::{
    env, fs,
    path::PathBuf,
    process::{self, Command, Stdio},
};

/// Builds the example, because `cargo test --test examples` would leave it missing or stale.
fn build(name: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--message-format=json", "--example", name]);
    cargo.arg(if cfg!(debug_assertions) { "--profile=test" } else { "--release" });
    // Build scripts watch the variables that cargo sets for a test, and would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            cargo.env_remove(name);
        }
    }
    let messages = output_of(cargo.current_dir(env!("CARGO_MANIFEST_DIR")));
    let (_, rest) = messages.rsplit_once(r#""executable":""#).expect("cargo names the example");
    rest.split('"').next().unwrap().into()
}

fn output_of(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    assert!(!String::from_utf8_lossy(&output.stderr).contains("farside: warning"), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// `verdict` gives what a job of that size prints once it has checked its result.
fn check(name: &str, verdict: impl Fn(usize) -> String) {
    let example = build(name);
    for (transport, check) in [("shm", "0"), ("udp", "0"), ("shm", "1"), ("udp", "1")] {
        for size in [None, Some(1), Some(5)] {
            let mut command = Command::new("timeout");
            command.args(["--signal=KILL", "120"]).env("FARSIDE_TRANSPORT", transport);
            command.env("FARSIDE_CHECK", check);
            if let Some(size) = size {
                command.args([env!("CARGO_BIN_EXE_farside"), "run", "-n", &size.to_string(), "--"]);
            }
            let output = output_of(command.arg(&example));
            assert_eq!(output.matches(&verdict(size.unwrap_or(4))).count(), 1, "{output}");
        }
    }
}

#[test]
fn ring() {
    check("ring", |size| format!("came back from {size} ranks as {}\n", size * (size - 1) / 2));
}

#[test]
fn work_stealing() {
    check("work_stealing", |size| format!("{size} ranks found 17984 primes"));
}

#[test]
fn heat() {
    check("heat", |size| format!("{size} ranks match the serial run exactly"));
}

#[test]
fn bfs() {
    check("bfs", |size| format!("{size} ranks reached 1500 vertices in 6 levels: verified\n"));
}

#[test]
fn fock() {
    check("fock", |size| format!("{size} ranks found tr(FD) = 19.827756: verified\n"));
}

#[test]
fn kmer() {
    check("kmer", |size| format!("{size} ranks counted 267 distinct 11-mers: verified\n"));
}

#[test]
fn restart() {
    let example = build("restart");
    let folder =
        PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("restart-{}", process::id()));
    fs::create_dir_all(&folder).unwrap();
    for transport in ["shm", "udp"] {
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", "120"]).arg(&example).current_dir(&folder);
        let output = output_of(command.env("FARSIDE_TRANSPORT", transport));
        let story = "3 ranks go on from step 20\n3 of 4 ranks match the serial run exactly\n";
        assert_eq!(output, story);
    }
    fs::remove_dir(&folder).expect("the example left a file");
}
