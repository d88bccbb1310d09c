//! A real `slurmctld`, with a `slurmd` on each host.

use std::process::exit;
use std::{env, fs};

use farside::{Error, Job, Messages, Result};
use rustix::process::{Signal, getpid, kill_process};

use super::{
    all_met, await_port, command, libraries, meet_or_err, server, the_checker_works, unpacked,
};
use crate::cluster::ranks;
use crate::commands::{FARSIDE, Guard, run, wait_until};
use crate::support::lan;

const CONFIGURATION: &str = "/run/slurm/slurm.conf";
const SIZE: usize = 12;
/// Not among those that rank 0 watches.
const VICTIM: usize = 5;

fn start_slurm() -> Vec<Guard> {
    fs::create_dir_all("/run/slurm/tmp").unwrap();
    let settings = format!(
        "ClusterName=test\nSlurmctldHost=node1\nSlurmUser=root\nAuthType=auth/none\nCredType=cred/none
         ProctrackType=proctrack/pgid\nTaskPlugin=task/none\nSlurmdParameters=config_overrides
         PluginDir={}/slurm-wlm\nStateSaveLocation=/run/slurm/tmp\nSlurmdSpoolDir=/run/slurm/tmp
         TmpFS=/run/slurm/tmp\nSlurmctldPidFile=/run/slurm/pid\nSlurmdPidFile=/run/slurm/tmp/pid
         SlurmctldDebug=fatal\nSlurmdDebug=error\nMessageTimeout=60\nReturnToService=2\nMailProg=/bin/true
         NodeName=node[1-3] CPUs=4 State=IDLE\nPartitionName=all Nodes=ALL Default=YES\n",
        libraries().display()
    );
    fs::write(CONFIGURATION, settings).unwrap();
    let daemon = |host, name: &str, options: &str| {
        let path = unpacked(&format!("usr/sbin/{name}-wlm"));
        let start = format!("SLURM_CONF={CONFIGURATION} '{}' -D {options}", path.display());
        server(host, &format!("mount -t tmpfs -o mode=755 slurm /run/slurm/tmp; {start}; exit"))
    };
    let stepd = format!("-d '{}'", unpacked("usr/sbin/slurmstepd-wlm").display());
    let mut daemons = vec![daemon("node1", "slurmctld", "")];
    await_port("node1", 6817);
    daemons.extend(lan::HOSTS.map(|host| daemon(host, "slurmd", &stepd)));
    lan::HOSTS.iter().for_each(|host| await_port(host, 6818));
    daemons
}

/// The others wait for anyone's message, so most have no reason to watch the victim.
fn lose_a_rank(job: &Job, end: fn()) -> Result<()> {
    let messages = Messages::new(job)?;
    // It goes only when nobody needs it, as its last datagrams may go with it.
    let mark = |rank| format!("/run/lan/{}-{rank}", env::var("END").unwrap());
    fs::write(mark(job.rank()), "").unwrap();
    if job.rank() == VICTIM {
        wait_until("all are here", || (0..SIZE).all(|rank| fs::exists(mark(rank)).unwrap()));
        end();
    }
    match messages.receive::<u8>(None, 0) {
        Err(Error::PeerLost { rank: VICTIM, .. }) => println!("heard of it"),
        other => panic!("{other:?}"),
    }
    Ok(())
}

#[test]
fn srun_starts_jobs_whose_ranks_learn_of_failures() {
    let program = ranks(|job| match env::var("END").as_deref() {
        Ok("signal") => lose_a_rank(job, || kill_process(getpid(), Signal::KILL).unwrap()),
        Ok(_) => lose_a_rank(job, || exit(3)),
        Err(_) => meet_or_err(job),
    });
    lan::enter();
    let _daemons = start_slurm();
    let srun = |options: &str, wrapper: &str| {
        let mut srun = command("usr/bin/srun", &format!("--nodes=3 {options}"));
        srun.env("SLURM_CONF", CONFIGURATION);
        srun.args(["sh", "-c", &format!("{wrapper} exec \"$@\""), "sh"]).args(&program);
        run(srun)
    };
    all_met(srun("--mpi=pmi2 -n 5", ""), 5);
    all_met(srun("--mpi=pmix -n 5", ""), 5);
    the_checker_works(|variables| srun("--mpi=pmi2 -n 5", &format!("export {variables};")));

    // In an allocation, `farside run` needs no options and no remote shell.
    fs::create_dir("/run/slurm/bin").unwrap();
    std::os::unix::fs::symlink(unpacked("usr/bin/srun"), "/run/slurm/bin/srun").unwrap();
    let mut salloc = command("usr/bin/salloc", "--nodes=3 --ntasks-per-node=2");
    salloc.env("SLURM_CONF", CONFIGURATION).env_remove("FARSIDE_RSH");
    salloc.env("PATH", format!("/run/slurm/bin:{}", env::var("PATH").unwrap()));
    let script = r#"echo "rank $FARSIDE_RANK is on $(hostname)"; exec "$@""#;
    salloc.args([FARSIDE, "run", "sh", "-c", script, "sh"]).args(&program);
    let done = run(salloc);
    let is_placed = |rank| done.out.contains(&format!("rank {rank} is on node{}", rank / 2 + 1));
    assert!((0..6).all(is_placed), "{}\n{}", done.out, done.err);
    all_met(done, 6);

    srun("--mpi=none -n 3", "").complains(1, "one of several");
    srun("--mpi=pmi2 -n 3", "test $PMI_RANK = 1 && export FARSIDE_PORTS=x;")
        .complains(1, "rank 1 could not join");
    srun("--mpi=pmi2 -n 3", "test $PMI_RANK = 1 && exit; FARSIDE_JOIN_TIMEOUT=0.5")
        .complains(1, "not all ranks came");
    for end in ["signal", "status"] {
        let done =
            srun(&format!("--mpi=pmi2 --distribution=cyclic -n {SIZE}"), &format!("END={end}"));
        assert_eq!(done.out.matches("heard of it").count(), SIZE - 1, "{}\n{}", done.out, done.err);
    }
}

#[test]
#[ignore = "`.ci/shmem` builds its program"]
fn srun_starts_an_openshmem_program() {
    let program = env::var("OPENSHMEM_PROGRAM").unwrap();
    lan::enter();
    let _daemons = start_slurm();
    for interface in ["pmi2", "pmix"] {
        let mut srun = command("usr/bin/srun", &format!("--nodes=3 --mpi={interface} -n 5"));
        srun.env("SLURM_CONF", CONFIGURATION).arg(&program);
        let done = run(srun);
        let passed = done.out.matches("of 5 passed").count();
        assert_eq!((done.code, passed), (Some(0), 5), "{}\n{}", done.out, done.err);
    }
}
