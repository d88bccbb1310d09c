//! Telling a rank that data has come, and waiting to be told.

use bytemuck::Pod;
use farside_dsm::{Op, Scalar};
use farside_runtime::Result;

use super::Epoch;

/// Besides its elements, each part has *signals*: 64-bit words that start at 0. There are 256 and
/// one more for each rank, so a rank's number can serve as a signal's.
impl<T: Pod + Send + Sync> Epoch<'_, '_, T> {
    /// Combines `value` into a signal of `rank`, atomically, and wakes it. Whoever sees the new
    /// value sees all that this thread did to that rank's part before. It needs no flush, and costs
    /// no round trip once the epoch has its lock.
    ///
    /// ```
    /// # use farside_dsm::Op;
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u8>(0)?;
    /// window.lock_all(|epoch| epoch.signal(0, 3, Op::Sum, 1))?;
    /// if job.rank() == 0 {
    ///     let everyone = job.size() as u64;
    ///     assert_eq!(window.wait_signal(3, None, |count| count == everyone)?, everyone);
    /// }
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn signal(&self, rank: usize, signal: usize, op: Op, value: u64) -> Result<()> {
        self.origin().signal(rank, signal, op, value)
    }

    /// An [`Epoch::put`], and then an [`Epoch::signal`] that stores `value`.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// # let (mut window, left, right) = (job.window::<f64>(2)?, 0, 0);
    /// let mut halo = [0.0; 2];
    /// window.lock_all(|epoch| {
    ///     epoch.put_signal(right, 0, &[1.5, 2.5], 0, 1)?;
    ///     epoch.wait_signal(0, Some(left), |value| value == 1)?;
    ///     epoch.get(job.rank(), 0, &mut halo)
    /// })?;
    /// assert_eq!(halo, [1.5, 2.5]);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn put_signal(
        &self,
        rank: usize,
        index: usize,
        data: &[T],
        signal: usize,
        value: u64,
    ) -> Result<()> {
        self.origin().own.signal_offset(signal)?;
        self.put(rank, index, data)?;
        self.signal(rank, signal, Op::Replace, value)
    }

    /// Waits until one of this rank's signals satisfies `until`, and returns its value. With
    /// `|_| true` it only reads.
    ///
    /// It gives [`Error::PeerLost`](crate::Error::PeerLost) if the rank `from` goes first. With
    /// `None`, that is when any rank has failed or all the others have exited.
    #[track_caller]
    pub fn wait_signal(
        &self,
        signal: usize,
        from: Option<usize>,
        until: impl FnMut(u64) -> bool,
    ) -> Result<u64> {
        self.raw.wait_signal(signal, from, until)
    }
}

impl<T: Scalar> Epoch<'_, '_, T> {
    /// Like [`Epoch::wait_signal`], for an element of this rank's part that others change with
    /// atomics or accumulates. A put to it is a race, and wakes nobody: it is noticed within 50 ms.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let mut window = job.window::<u32>(1)?;
    /// window.lock_all(|epoch| {
    ///     epoch.fetch_add(0, 0, 2)?;
    ///     assert_eq!(epoch.wait_until(0, None, |value| value > 0)?, 2);
    ///     Ok(())
    /// })?;
    /// assert_eq!(window.wait_until(0, None, |_| true)?, 2);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn wait_until(
        &self,
        index: usize,
        from: Option<usize>,
        until: impl FnMut(T) -> bool,
    ) -> Result<T> {
        self.raw.wait_until(index, from, until)
    }
}
