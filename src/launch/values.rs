//! Launches that return each rank's value to their caller.

use farside_onesided::Job;
use farside_runtime::{Error, Result, control::codec, join};
use serde::{Serialize, de::DeserializeOwned};

use super::{Launch, is_a_rank, outcome::LaunchError};

/// Like [`launch`](super::launch), and returns each rank's value, by rank.
///
/// This is [`Launch::new(size).values(rank)`](Launch::values).
///
/// ```
/// let squares = farside::launch_values(3, |job| Ok(job.rank().pow(2)))?;
/// assert_eq!(squares, [0, 1, 4]);
/// # Ok::<(), farside::Error>(())
/// ```
#[track_caller]
pub fn launch_values<T: Serialize + DeserializeOwned>(
    size: usize,
    rank: impl Fn(&Job) -> Result<T>,
) -> Result<Vec<T>> {
    Launch::new(size).values(rank)
}

impl Launch {
    /// Like [`run`](Self::run), and returns what `rank` returned in each process, by rank.
    ///
    /// The values travel in `postcard`'s encoding, and may have 1 GiB together. In a process that is
    /// already a rank, the ranks exchange their values, and each gets them all.
    #[track_caller]
    pub fn values<T: Serialize + DeserializeOwned>(
        &self,
        rank: impl Fn(&Job) -> Result<T>,
    ) -> Result<Vec<T>> {
        let encoded = |job: &Job| Ok::<_, Error>(codec::try_to_bytes(&rank(job)?)?);
        let values = if is_a_rank() {
            let job = Job::join()?;
            exchange(&job, &encoded(&job)?)?
        } else {
            let ended = self.run_closure(|job| join::return_value(&encoded(job)?))?;
            ended.result()?;
            ended.values.into_iter().map(|value| value.map(|it| it.into_vec())).collect()
        };
        let decode = |(rank, value): (usize, Option<Vec<u8>>)| {
            let value = value.ok_or_else(|| refusal(rank, "exited without returning a value"))?;
            codec::from_bytes(&value)
                .ok_or_else(|| refusal(rank, "returned a value that `postcard` cannot read back"))
        };
        values.into_iter().enumerate().map(decode).collect()
    }
}

fn exchange(job: &Job, own: &[u8]) -> Result<Vec<Option<Vec<u8>>>> {
    Ok(job.all_to_all_vecs(&vec![own; job.size()])?.into_iter().map(Some).collect())
}

fn refusal(rank: usize, problem: &str) -> Error {
    LaunchError::refused(format!("rank {rank} {problem}")).into()
}
