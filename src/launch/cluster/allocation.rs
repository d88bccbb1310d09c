//! The hosts that a batch scheduler has given to this job, and its way to start a program on one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, iter, process::Command};

use farside_runtime::hosts::{Host, Hostfile, is_same_host, remote_shell::quote};
use farside_runtime::{Result, control::Launcher, error::refusal, join::is_in_a_job};

use super::tunnel::Ticket;

/// Each would make `srun` give an agent less than its host, or change the bytes that it writes.
const SRUN_SETTINGS: [&str; 9] = [
    "SLURM_CPUS_PER_TASK",
    "SLURM_DISTRIBUTION",
    "SLURM_EXACT",
    "SLURM_HOSTFILE",
    "SLURM_LABELIO",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_TRES_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SRUN_TRES_PER_TASK",
];

/// An allocation of Slurm, PBS, Grid Engine or LSF.
#[derive(Clone, Debug)]
pub struct Allocation {
    scheduler: Scheduler,
    hostfile: Hostfile,
}

#[derive(Clone, Copy, Debug)]
enum Scheduler {
    Slurm,
    Pbs,
    GridEngine,
    Lsf,
}

impl Allocation {
    /// The one that this process runs in. A rank of some job has none: its share is where it runs.
    pub fn from_env() -> Result<Option<Self>> {
        use Scheduler::*;
        type Read = fn(&str) -> Result<Hostfile, String>;
        let file: Read =
            |path| Hostfile::read(path.as_ref()).map_err(|error| format!("{path}: {error}"));
        let list: Read = |list| Hostfile::from_list(list).map_err(|error| error.to_string());
        let sources = [
            (Slurm, "SLURM_JOB_NODELIST", slurm_s as Read),
            (Slurm, "SLURM_NODELIST", slurm_s),
            (Pbs, "PBS_NODEFILE", file),
            (GridEngine, "PE_HOSTFILE", file),
            (Lsf, "LSB_MCPU_HOSTS", list),
            (Lsf, "LSB_DJOB_HOSTFILE", file),
            (Lsf, "LSB_HOSTS", list),
        ];
        let found = sources.into_iter().find_map(|source| Some((variable(source.1)?, source)));
        let found = found.filter(|_| !Launcher::is_present() && !is_in_a_job());
        let Some((value, (scheduler, name, read))) = found else { return Ok(None) };
        let hostfile =
            read(&value).and_then(|it| it.slots().map(|_| it).map_err(|error| error.to_string()));
        let hostfile = hostfile.map_err(|problem| {
            refusal(format!(
                "cannot use the allocation in {name}: {problem}; or name the hosts with --hosts"
            ))
        })?;
        Ok(Some(Self { scheduler, hostfile }))
    }

    /// Its hosts and their slots.
    pub fn hostfile(&self) -> &Hostfile {
        &self.hostfile
    }

    /// The command that starts `agent` on `host`, if that is one of its hosts. `own_agent` is the same
    /// command here. A ticket must be kept until the agent has greeted.
    pub(super) fn agent_on(
        &self,
        host: &Host,
        agent: &Path,
        own_agent: &Path,
    ) -> Option<(Command, Option<Ticket>)> {
        let nth =
            self.hostfile.lines.iter().position(|line| is_same_host(&line.name, host.name()))?;
        let (name, serve) = (&self.hostfile.lines[nth].name, ["run", "--serve"]);
        let mut command;
        match self.scheduler {
            Scheduler::Slurm => {
                command = Command::new("srun");
                command.args(["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--unbuffered"]);
                command.args(["--mpi=none", "--cpu-bind=none", "--export=ALL"]);
                command.arg(format!("--nodelist={name}")).arg(agent).args(serve);
                // Versions that do not know these as options ignore them as variables.
                command.envs([("SLURM_OVERLAP", "1"), ("SLURM_WHOLE", "1")]);
                SRUN_SETTINGS.into_iter().for_each(|name| _ = command.env_remove(name));
            }
            Scheduler::Pbs => {
                let ticket = Ticket::new();
                command = Command::new(own_agent);
                command.args(serve).arg("--ticket").arg(ticket.path());
                // PBS Professional knows a host only by its line in the file.
                command.args(["--", "pbsdsh", "-n", &nth.to_string(), "--"]).arg(agent);
                command.args(serve).arg("--ticket").arg(ticket.path());
                return Some((command, Some(ticket)));
            }
            Scheduler::GridEngine => {
                command = Command::new(qrsh());
                command.args(["-inherit", name]).arg(quote(agent.as_ref())).args(serve);
            }
            Scheduler::Lsf => {
                command = Command::new("blaunch");
                command.arg(name).arg(quote(agent.as_ref())).args(serve);
            }
        }
        Some((command, None))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// A job's `PATH` often lacks it.
fn qrsh() -> OsString {
    let installed =
        || Some(PathBuf::from_iter([&variable("SGE_ROOT")?, "bin", &variable("ARC")?, "qrsh"]));
    installed().filter(|path| path.exists()).map_or("qrsh".into(), Into::into)
}

fn slurm_s(nodes: &str) -> Result<Hostfile, String> {
    let mut hostfile = Hostfile::from_list(nodes).map_err(|error| error.to_string())?;
    let count = hostfile.lines.len();
    // Inside a step, the first counts only that step's nodes.
    let given: Vec<_> = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"]
        .into_iter()
        .filter_map(variable)
        .collect();
    match given.iter().find_map(|text| slurm_counts(text, count)) {
        Some(slots) => iter::zip(&mut hostfile.lines, slots)
            .for_each(|(line, it)| line.options.slots = Some(it)),
        None if given.is_empty() => {}
        None => {
            return Err(format!(
                "it has {count} nodes, and their slots are `{}`",
                given[0].escape_debug()
            ));
        }
    }
    Ok(hostfile)
}

/// Reads `2(x2),1`, if that has a number for each node.
fn slurm_counts(text: &str, nodes: usize) -> Option<Vec<usize>> {
    let mut counts = Vec::new();
    for item in text.split(',').map(str::trim) {
        let (count, times) =
            item.strip_suffix(')').map_or(Some((item, "1")), |it| it.split_once("(x"))?;
        let times = times.parse().ok().filter(|&times| times <= nodes - counts.len())?;
        counts.extend(iter::repeat_n(count.parse::<u32>().ok()? as usize, times));
    }
    (counts.len() == nodes).then_some(counts)
}
