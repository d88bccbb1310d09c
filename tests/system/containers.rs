//! Ranks that each have a network namespace of their own.

use std::process::Command;

use crate::cluster::ranks;
use crate::commands::{FARSIDE, run};
use crate::namespace::private_network;

#[test]
fn ranks_in_containers_work_or_are_refused_with_the_cause() {
    let program =
        ranks(|job| job.window::<u8>(2)?.fence(|epoch| epoch.put(1 - job.rank(), 0, &[1])));
    for (transport, before) in
        [("auto", ""), ("udp", ""), ("auto", "exec ${FARSIDE_CONTROL%%:*}>&-")]
    {
        let mut command = Command::new(FARSIDE);
        command.args([
            "run",
            "-n",
            "2",
            "--transport",
            transport,
            "unshare",
            "--net",
            "bash",
            "-ec",
        ]);
        command
            .args([&format!(r#"ip link set lo up; eval "{before}"; exec "$@""#), "bash"])
            .args(&program);
        let done = run(command);
        if done.code != Some(0) || transport == "udp" || !before.is_empty() {
            done.complains(1, "network namespace");
        }
    }
}

#[test]
fn containers_are_joined_by_the_interface_that_the_user_names() {
    let program = ranks(|job| {
        let mut window = job.window::<usize>(1)?;
        window.fence(|epoch| epoch.put(1 - job.rank(), 0, &[job.rank() + 7]))?;
        println!("rank {} got {}", job.rank(), window.local()?[0]);
        Ok(())
    });
    private_network(
        "ip link add hub type bridge; ip addr add 10.9.0.9/24 dev hub; ip link set hub up",
    );
    // Each rank plugs its own end, `inner`, into the bridge in the launcher's namespace.
    let plug = r#"r=$FARSIDE_RANK; ip link set lo up
        ip link add inner type veth peer name end$r$PPID netns $PPID
        nsenter --net=/proc/$PPID/ns/net ip link set end$r$PPID master hub up
        ip addr add 10.9.0.$((r + 1))/24 dev inner; ip link set inner up; exec "$@""#;
    for transport in ["auto", "udp"] {
        let mut command = Command::new(FARSIDE);
        command
            .args(["run", "-n", "2", "--transport", transport])
            .env("FARSIDE_INTERFACE", "inner");
        command.args(["unshare", "--net", "sh", "-ec", plug, "sh"]).args(&program);
        let out = run(command).ends(0, "").out;
        assert!(out.contains("rank 0 got 8") && out.contains("rank 1 got 7"), "{out}");
    }
}
