//! Which other launcher started this process, if any, as its variables show.

use std::{io, time::Duration};

use farside_dsm::settings::{ALONE, JOIN_TIMEOUT};

use super::{
    pmi1::Pmi1,
    pmix::Pmix,
    store::{Client, variable},
};
use crate::{Error, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The variables by which other launchers make a process a rank. The first five count the ranks.
pub const LAUNCHERS_VARIABLES: [&str; 8] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "PMI_PORT",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "PMI_FD",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
];

/// What the environment says of the launcher.
#[derive(Debug, PartialEq, Eq)]
enum Sign {
    Pmi1,
    Pmix,
    /// This variable shows that there are other processes, and none shows a way to them.
    Stranded(&'static str),
}

/// Whether another launcher started this process, perhaps as one of several.
pub(in crate::join) fn is_offered() -> bool {
    sign(variable).is_some()
}

/// `None` if no other launcher started this process, or if it started no others.
pub(super) fn connect() -> Result<Option<Client<'static>>> {
    ALONE.get()?;
    let Some(sign) = sign(variable) else { return Ok(None) };
    let timeout = JOIN_TIMEOUT.get()?.unwrap_or(DEFAULT_TIMEOUT);
    let connected = match sign {
        Sign::Pmi1 => Pmi1::connect(timeout),
        Sign::Pmix => match Pmix::connect(timeout) {
            Err(_) if is_open_mpi_s_only_rank(variable) => return Ok(None),
            connection => connection,
        },
        Sign::Stranded(name) => Err(io::Error::other(format!(
            "{name} is {}, and the launcher offers neither PMI_FD nor PMIx",
            variable(name).unwrap_or_default()
        ))),
    };
    connected.map(Some).map_err(|cause| Error::Launch {
        problem: format!(
            "this process is one of several, and cannot reach the others: {cause}. Start it with \
             `srun --mpi=pmi2`, `srun --mpi=pmix`, mpiexec or mpirun; or set {ALONE}=1 to make it \
             a job of one"
        ),
        cause: Some(cause),
    })
}

/// Launchers start each other's daemons, so an outer one's variables may be present too.
fn sign(variable: impl Fn(&str) -> Option<String>) -> Option<Sign> {
    let has = |name: &str| variable(name).is_some();
    let is_alone =
        variable(ALONE.name).is_some_and(|it| matches!(ALONE.parse(it.as_ref()), Ok(Some(true))));
    if is_alone {
        return None;
    }
    let counts = *LAUNCHERS_VARIABLES.first_chunk::<5>()?;
    // A count of 1 may be an outer launcher's, so it decides only if no other says more.
    let several = counts.into_iter().find(|name| variable(name).is_some_and(|count| count != "1"));
    let has_pmix = has("PMIX_NAMESPACE") && has("PMIX_RANK");
    if several.is_none() && counts.into_iter().any(has) {
        // `prterun` sets no count, so PMIx must be asked, unless the count is known to be its own.
        let is_slurm_s = variable("PMIX_NAMESPACE").is_some_and(|it| it.starts_with("slurm.pmix."));
        (has_pmix && !(is_slurm_s && has("SLURM_STEP_NUM_TASKS"))).then_some(Sign::Pmix)
    } else if has("PMI_FD") && !(has_pmix && several == Some(counts[0])) {
        Some(Sign::Pmi1)
    } else if has_pmix {
        Some(Sign::Pmix)
    } else {
        several.map(Sign::Stranded)
    }
}

/// Such a process needs no PMIx library.
fn is_open_mpi_s_only_rank(variable: impl Fn(&str) -> Option<String>) -> bool {
    let is = |name, value| variable(name).is_some_and(|it| it == value);
    is("OMPI_COMM_WORLD_SIZE", "1") && is("PMIX_RANK", "0")
}

#[test]
fn the_innermost_launcher_counts() {
    let sign = |environment: &str| {
        let variables: std::collections::HashMap<_, _> =
            environment.split(' ').filter_map(|it| it.split_once('=')).collect();
        sign(|name| variables.get(name).map(ToString::to_string))
    };
    let (pmi, pmix) = ("PMI_FD=5 PMI_SIZE=4", "PMIX_NAMESPACE=n PMIX_RANK=0");
    assert_eq!(sign("SLURM_NTASKS=8 SLURM_PROCID=0"), None, "a batch script is one process");
    assert_eq!(sign("SLURM_STEP_NUM_TASKS=1"), None);
    assert_eq!(sign("SLURM_STEP_NUM_TASKS=2"), Some(Sign::Stranded("SLURM_STEP_NUM_TASKS")));
    assert_eq!(sign("SLURM_STEP_NUM_TASKS=2 FARSIDE_ALONE=1"), None);
    assert_eq!(sign("PMI_PORT=a:1 SLURM_STEP_NUM_TASKS=1"), Some(Sign::Stranded("PMI_PORT")));
    assert_eq!(sign(pmix), Some(Sign::Pmix));
    for outer in ["SLURM_STEP_NUM_TASKS=1", "PMI_FD=5 PMI_SIZE=1", "OMPI_COMM_WORLD_SIZE=1"] {
        assert_eq!(sign(&format!("{pmix} {outer}")), Some(Sign::Pmix), "under {outer}");
    }
    assert_eq!(sign("PMIX_NAMESPACE=slurm.pmix.7.0 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1"), None);
    assert_eq!(sign(&format!("{pmi} {pmix} SLURM_STEP_NUM_TASKS=1")), Some(Sign::Pmi1));
    assert_eq!(sign(&format!("{pmi} {pmix} OMPI_COMM_WORLD_SIZE=8")), Some(Sign::Pmix));
    assert_eq!(sign(&format!("{pmix} PMI_SIZE=1 SLURM_STEP_NUM_TASKS=8")), Some(Sign::Pmix));
    assert_eq!(sign(&format!("{pmi} {pmix} OMPI_COMM_WORLD_SIZE=1")), Some(Sign::Pmi1));
    assert_eq!(sign(&format!("{pmi} FARSIDE_ALONE=false")), Some(Sign::Pmi1));
}
