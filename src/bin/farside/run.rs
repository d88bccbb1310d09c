//! `farside run`: the launcher's options, from the command line.

use std::io::{self, IsTerminal, Write};
use std::{
    env, ffi::OsString, ops::RangeInclusive, path::PathBuf, process::ExitCode, time::Duration,
};

use farside::cluster::{self, Allocation, Cluster, Hostfile, HostfileError};
use farside::dsm::probing::Interfaces;
use farside::{Launch, Transport};
use farside_dsm::settings;

use crate::error::{Error, Result};
use crate::programs;

#[derive(clap::Args)]
pub struct Args {
    /// The number of ranks, from 1 to 4096 [default with hosts or in an allocation: one for each slot]
    #[arg(short = 'n', long, value_name = "N")]
    ranks: Option<usize>,

    /// Start the ranks on these hosts: [USER@]HOST[:SLOTS],... [default: those of the allocation of Slurm,
    /// PBS, Grid Engine or LSF, or else this one]
    #[arg(long, value_name = "LIST", value_parser = hosts, conflicts_with = "hostfile")]
    hosts: Option<Hostfile>,

    /// Start them on the hosts in a file of Open MPI's, MPICH's, PVM's or a scheduler's form. A line
    /// with no number has one slot, not one for each core as in Open MPI
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,

    /// The command that reaches a host, called as `CMD HOST COMMAND...` [default: the scheduler's, or ssh]
    #[arg(long, value_name = "CMD", env = settings::RSH.name)]
    rsh: Option<OsString>,

    /// Where this command is on the hosts [default: where it is here]
    #[arg(long, value_name = "PATH", env = settings::AGENT.name)]
    agent: Option<PathBuf>,

    /// Use only these interfaces or subnets between hosts, such as ib0 or 10.1.0.0/16,fd00::/8
    #[arg(long, value_name = "LIST")]
    interface: Option<Interfaces>,

    /// Use only these UDP ports, at least one for each rank of a host
    #[arg(long, value_name = "FIRST-LAST", value_parser = ports)]
    ports: Option<RangeInclusive<u16>>,

    /// How the ranks reach each other: auto, shm, udp, sci, aperture or fabric [default: auto]
    #[arg(long, value_name = "T")]
    transport: Option<Transport>,

    /// A DAX device, PCI resource or file that the ranks share
    #[arg(long, value_name = "PATH")]
    aperture: Option<PathBuf>,

    /// Use the aperture even if it holds other data or a live job
    #[arg(long)]
    overwrite_aperture: bool,

    /// Send packets without encryption
    #[arg(long)]
    trusted_network: bool,

    /// Look for races, mismatched collectives and deadlocks
    #[arg(long)]
    check: bool,

    /// Print each rank's calls, bytes and waiting time when the job ends
    #[arg(long)]
    stats: bool,

    /// Save the bytes that pass between each pair of ranks
    #[arg(long, value_name = "FILE")]
    traffic: Option<PathBuf>,

    /// Save a timeline of the ranks' calls
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// After this long, print where each rank waits, and end the job with status 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// Start each line of output with `[RANK] `
    #[arg(long)]
    tag_output: bool,

    /// Start this rank under gdb, and give it the input
    #[arg(long, value_name = "RANK")]
    gdb: Option<usize>,

    /// When a rank fails, let the others carry on
    #[arg(long)]
    keep_going: bool,

    /// Do not bind ranks to cores
    #[arg(long)]
    no_bind: bool,

    /// Be a launcher's agent on this host
    #[arg(long, hide = true)]
    serve: bool,

    /// With --serve: reach the launcher by this file, or with a command be the launcher's end
    #[arg(long, hide = true, requires = "serve")]
    ticket: Option<PathBuf>,

    /// The program and its arguments. `: -n N PROGRAM...` adds ranks that run another
    #[arg(value_name = "PROGRAM", required_unless_present = "serve", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(args: Args) -> ExitCode {
    match &args.ticket {
        Some(ticket) if args.command.is_empty() => cluster::serve_through_tunnel(ticket),
        Some(ticket) => cluster::open_tunnel(ticket, &args.command),
        None if args.serve => cluster::serve(),
        None => match cluster(&args) {
            Ok(cluster) => run(args, cluster).unwrap_or_else(|error| fail(&error, 2)),
            Err(error) => fail(&error, 1),
        },
    }
}

fn fail(error: &Error, status: u8) -> ExitCode {
    let _ = writeln!(io::stderr(), "farside: {error}");
    ExitCode::from(status)
}

/// An error is one of the command line.
fn run(args: Args, cluster: Option<Cluster>) -> Result<ExitCode> {
    let slots = cluster.as_ref().and_then(|cluster| cluster.hostfile.slots().ok());
    let count = args
        .ranks
        .or(slots)
        .ok_or(Error::Usage("give the number of ranks with -n, or name the hosts".into()))?;
    let mut programs = programs::split(&args.command, count)?;
    if args.ranks.is_none() && programs.len() > 1 {
        return Err(Error::Usage("with several programs, give -n for the first one too".into()));
    }
    if args.ranks.is_none()
        && args.hostfile.is_some()
        && cluster.as_ref().is_some_and(|it| it.hostfile.is_bare())
    {
        let _ = writeln!(
            io::stderr(),
            "farside: starting one rank on each host, not one on each core as Open MPI would; \
             write `slots=N` in the hostfile, or give -n"
        );
    }
    let size = programs[programs.len() - 1].ranks.end;
    let mut launch = Launch::new(size)
        .keep_going(args.keep_going)
        .bind(!args.no_bind)
        .tag_output(args.tag_output);
    if let Some(rank) = args.gdb {
        programs.push(programs::under_debugger(&programs, rank)?);
        launch = launch.interactive(rank);
        // Other hosts would give up a rank that stands at a breakpoint.
        if env::var_os(settings::PEER_TIMEOUT.name).is_none() {
            launch = launch.env(settings::PEER_TIMEOUT.name, "1000000");
        }
    }
    for program in &programs[1..] {
        launch = launch.rank_command(program.ranks.clone(), &program.words[0], &program.words[1..]);
    }
    if let Some(limit) = args.timeout {
        launch = launch.timeout(limit);
    }
    if let Some(cluster) = cluster {
        launch = launch.across(cluster);
    }
    if let Some(ports) = args.ports {
        launch = launch.env(settings::PORTS.name, format!("{}-{}", ports.start(), ports.end()));
    }
    if let Some(transport) = args.transport {
        launch = launch.transport(transport);
    }
    if let Some(path) = args.aperture {
        launch = launch.aperture(path);
    }
    if args.overwrite_aperture {
        launch = launch.overwrite_aperture(true);
    }
    if args.trusted_network {
        launch = launch.trusted_network(true);
    }
    if args.check {
        launch = launch.check(true);
    }
    if args.stats {
        launch = launch.statistics(true);
    }
    if let Some(path) = args.traffic {
        launch = launch.traffic(path);
    }
    if let Some(path) = args.trace {
        launch = launch.trace(path);
    }
    // A rank's stderr is a pipe, so it cannot tell by itself whether to draw a progress bar.
    if io::stdin().is_terminal() && io::stderr().is_terminal() {
        launch = launch.rank_env(0, settings::TERMINAL.name, "1");
    }
    Ok(launch.run_as_main(&programs[0].words[0], &programs[0].words[1..]))
}

fn cluster(args: &Args) -> Result<Option<Cluster>> {
    let read = |path: &PathBuf| {
        let refusal = |error| Error::Usage(format!("hostfile {}: {error}", path.display()));
        Hostfile::read(path).and_then(with_slots).map_err(refusal)
    };
    let from_file = args.hostfile.as_ref().map(read).transpose()?;
    let hostfile = match from_file.or_else(|| args.hosts.clone()) {
        None => Allocation::from_env()?.map(|allocation| allocation.hostfile().clone()),
        given => given,
    };
    let Some(hostfile) = hostfile else { return Ok(None) };
    let mut cluster = Cluster::new(hostfile, env::current_exe()?)?;
    cluster.agent = args.agent.clone().unwrap_or(cluster.agent);
    cluster.rsh = args.rsh.clone().filter(|rsh| !rsh.as_encoded_bytes().trim_ascii().is_empty());
    cluster.interfaces = args.interface.clone().unwrap_or(cluster.interfaces);
    cluster.ports = args.ports.clone().or(cluster.ports);
    Ok(Some(cluster))
}

fn hosts(list: &str) -> Result<Hostfile, HostfileError> {
    Hostfile::from_list(list).and_then(with_slots)
}

fn with_slots(hostfile: Hostfile) -> Result<Hostfile, HostfileError> {
    hostfile.slots().map(|_| hostfile)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("give a number of seconds above 0")
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let ports = settings::PORTS.parse(text.as_ref()).ok().flatten();
    ports.ok_or("give a range of ports, such as 5000-5099")
}
