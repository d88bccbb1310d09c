//! Ranks that each have a network namespace of their own.

use std::process::Command;

use crate::cluster::ranks;
use crate::commands::{FARSIDE, run};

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
