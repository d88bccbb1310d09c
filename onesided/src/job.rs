//! Joining the job that this process belongs to.

use std::{
    ops::Deref,
    panic::Location,
    sync::{Mutex, OnceLock},
};

use farside_dsm::{Node, Segment};
use farside_runtime::{Group, Result, error::argument, join, waits};

use crate::{team::Team, unpoisoned};

/// The processes that were started together. It dereferences to the [`Team`] of all of them.
///
/// A process stays in its job until it exits, whether or not it keeps this handle. After that, it
/// is lost to ranks that still need it, so end a program with a [`Team::barrier`] if others may
/// still use its windows. An exit with status 0 first delivers all that the process has sent, for
/// as long as the receivers are not lost.
///
/// ```
/// # use farside_dsm::Op;
/// # use farside_onesided::Job;
/// let job = Job::join()?;
/// let mut total = [job.rank() + 1];
/// job.allreduce(&mut total, Op::Sum)?;
/// assert_eq!(total[0], (1..=job.size()).sum());
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Job(Team);

impl Job {
    /// Joins the job that `farside run`, `srun`, `mpiexec` or `mpirun` started, once all its ranks
    /// have. Without a launcher, that is a job of one, unless `FARSIDE_APERTURE`, `FARSIDE_RANK` and
    /// `FARSIDE_SIZE` name one that meets in a shared region.
    /// A program that a rank starts after joining is a job of one too.
    /// Collective the first time; later calls return the same job.
    ///
    /// A rank that ends before joining gives the others
    /// [`Error::PeerLost`](farside_runtime::Error::PeerLost). If one cannot reach its neighbours, all get
    /// [`Error::Refused`](farside_runtime::Error::Refused) with its reason. A process that is one of several
    /// and has no way to the others gets [`Error::Launch`](farside_runtime::Error::Launch).
    #[track_caller]
    pub fn join() -> Result<Self> {
        let _call = waits::enter("join", Location::caller(), None);
        Self::once(join::join)
    }

    /// Makes a job of processes that something else has connected, such as those of an MPI
    /// communicator. This one is `rank` of `size`. Collective, unless the process has joined already,
    /// in which case it returns that job, if the rank and the size are the same.
    ///
    /// `allgather(own, all)` must fill `all` with every rank's `own`, in the order of the ranks, as
    /// `MPI_Allgather` does with bytes. It is called some tens of times, on this thread, and never
    /// after this returns. It never carries the job's key in the clear. If it fails, so does this.
    ///
    /// ```
    /// # use farside_onesided::Job;
    /// let job = Job::join_with(0, 1, |own, all| {
    ///     all.copy_from_slice(own);
    ///     Ok(())
    /// })?;
    /// assert_eq!(job.size(), 1);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    pub fn join_with(
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let job = Self::once(|| join::join_with(rank, size, &mut allgather))?;
        let joined = (job.rank(), job.size());
        let problem =
            || format!("this process is already rank {} of another job of {}", joined.0, joined.1);
        if joined == (rank, size) { Ok(job) } else { Err(argument(problem())) }
    }

    fn once(join: impl FnOnce() -> Result<World>) -> Result<Self> {
        static JOB: OnceLock<Job> = OnceLock::new();
        static JOINING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = unpoisoned(JOINING.lock());
        if let Some(job) = JOB.get() {
            return Ok(job.clone());
        }
        let World(team) = join()?;
        Ok(JOB.get_or_init(|| Self(team)).clone())
    }
}

impl Deref for Job {
    type Target = Team;

    #[inline]
    fn deref(&self) -> &Team {
        &self.0
    }
}

/// The team of all ranks. Only a [`Job`] makes one, so each process has one node.
struct World(Team);

// SAFETY: a team imports only its own segments and its windows', as its endpoint does other
// endpoints', and keeps its group private.
unsafe impl join::World for World {
    fn export(node: &Node, size: usize) -> Result<Segment> {
        Team::export_world(node, size)
    }

    fn connect(all: Group, segment: Segment) -> Result<Self> {
        Team::world(all, segment).map(Self)
    }
}
