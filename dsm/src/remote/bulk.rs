//! Puts, gets and accumulates along a layout.

use super::{Path, Pending, Remote};
use crate::{
    Error, Op, Placement, Result, Scalar,
    memory::{Accumulation, Contender, Memory},
};

impl Remote {
    /// A [`Remote::put`] of packed elements to the places that `place` names.
    ///
    /// ```
    /// # use farside_dsm::{Config, Key, Layout, Node, Placement};
    /// # let config = Config::new(Key::random()?);
    /// # let (owner, importer) = (Node::new(config.clone())?, Node::new(config)?);
    /// let segment = owner.export(64)?;
    /// let remote = importer.import(&segment.handle())?;
    /// let place = Placement { layout: &Layout::indexed([3, 1]), base: 8, unit: 2 };
    /// remote.scatter(place, b"abcd")?;
    /// remote.flush()?;
    ///
    /// let (mut now, mut later) = ([0; 4], [0; 4]);
    /// // SAFETY: `later` is left alone until the wait.
    /// let pending = unsafe { remote.start_gather(place, &mut later) };
    /// remote.gather(place, &mut now)?;
    /// pending.wait()?;
    /// assert_eq!((&now, &later), (b"abcd", b"abcd"));
    /// # Ok::<(), farside_dsm::Error>(())
    /// ```
    pub fn scatter(&self, place: Placement<'_>, data: &[u8]) -> Result<()> {
        self.check_place(place, data.len(), 1)?;
        match &self.path {
            Path::Mapped(memory) | Path::Cached(memory) => {
                memory.scatter(place, 0, data).ok_or_else(|| self.invalid_request())
            }
            Path::Engine(import) => import.scatter(place, None, data),
        }
    }

    /// A [`Remote::get`] from the places that `place` names, packed into `out`.
    pub fn gather(&self, place: Placement<'_>, out: &mut [u8]) -> Result<()> {
        self.check_place(place, out.len(), 1)?;
        match &self.path {
            Path::Mapped(memory) | Path::Cached(memory) => {
                self.check_offered(memory)?;
                memory.gather(place, 0, out).ok_or_else(|| self.invalid_request())
            }
            Path::Engine(import) => {
                // SAFETY: the operation is waited for or dropped here, while `out` is borrowed.
                unsafe { import.start_gather(place, None, out) }?.wait().map(drop)
            }
        }
    }

    /// Starts a [`Remote::gather`].
    ///
    /// # Safety
    /// Nothing else may use or free `out` until the result has been waited for or dropped. It must
    /// not be leaked before that.
    pub unsafe fn start_gather(&self, place: Placement<'_>, out: &mut [u8]) -> Pending<()> {
        let Path::Engine(import) = &self.path else {
            return Pending::ready(self.gather(place, out));
        };
        let checked = self.check_place(place, out.len(), 1);
        // SAFETY: the caller's promise.
        let start = |()| unsafe { import.start_gather(place, None, out) };
        Pending::started(checked.and_then(start), drop)
    }

    /// Combines `operands` into the scalars that `place` names. Like a put, it needs a flush.
    ///
    /// Each scalar is updated atomically with respect to other accumulates and to
    /// [atomics](Remote::fetch_op). That is slower from the segment's start to the last scalar that
    /// an atomic, a signal or a wait has used. One thread's accumulates and atomics through one
    /// import keep their order.
    ///
    /// ```
    /// # use farside_dsm::{Config, Key, Layout, Node, Op, Placement};
    /// # let config = Config::new(Key::random()?);
    /// # let (owner, importer) = (Node::new(config.clone())?, Node::new(config)?);
    /// let segment = owner.export(64)?;
    /// let remote = importer.import(&segment.handle())?;
    /// let place = Placement { layout: &Layout::contiguous(0, 2), base: 0, unit: 8 };
    /// let mut old = [0.0; 2];
    /// remote.accumulate(place, Op::Sum, &[1.0, 2.0])?;
    /// remote.get_accumulate(place, Op::Product, &[3.0, 3.0], &mut old)?;
    /// assert_eq!(old, [1.0, 2.0]);
    ///
    /// // SAFETY: it is waited for at once.
    /// unsafe { remote.start_get_accumulate(place, Op::Keep, &[0.0; 2], &mut old) }.wait()?;
    /// assert_eq!(old, [3.0, 6.0]);
    /// # Ok::<(), farside_dsm::Error>(())
    /// ```
    pub fn accumulate<T: Scalar>(
        &self,
        place: Placement<'_>,
        op: Op,
        operands: &[T],
    ) -> Result<()> {
        let (how, operands) = (Accumulation { kind: T::KIND, op }, bytemuck::cast_slice(operands));
        op.check::<T>()?;
        self.check_place(place, operands.len(), size_of::<T>())?;
        match &self.path {
            Path::Mapped(memory) | Path::Cached(memory) => {
                self.accumulate_mapped(memory, place, how, operands, None)
            }
            Path::Engine(import) => import.scatter(place, Some(how), operands),
        }
    }

    /// A [`Remote::accumulate`] that fills `old` with what was there before, and is then complete.
    pub fn get_accumulate<T: Scalar>(
        &self,
        place: Placement<'_>,
        op: Op,
        operands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        // SAFETY: the operation is waited for or dropped here, while `old` is borrowed.
        unsafe { self.start_get_accumulate(place, op, operands, old) }.wait()
    }

    /// Starts a [`Remote::get_accumulate`].
    ///
    /// # Safety
    /// As for [`Remote::start_gather`], with `old` as the buffer.
    pub unsafe fn start_get_accumulate<T: Scalar>(
        &self,
        place: Placement<'_>,
        op: Op,
        operands: &[T],
        old: &mut [T],
    ) -> Pending<()> {
        let (how, operands) = (Accumulation { kind: T::KIND, op }, bytemuck::cast_slice(operands));
        let old = bytemuck::cast_slice_mut(old);
        let check = |len| self.check_place(place, len, size_of::<T>());
        if let Err(error) = op.check::<T>().and(check(operands.len())).and(check(old.len())) {
            return Pending::ready(Err(error));
        }
        match &self.path {
            Path::Mapped(memory) | Path::Cached(memory) => Pending::ready(
                self.check_offered(memory)
                    .and_then(|()| self.accumulate_mapped(memory, place, how, operands, Some(old))),
            ),
            Path::Engine(import) => {
                // SAFETY: the caller's promise.
                Pending::started(
                    unsafe { import.start_gather(place, Some((how, operands)), old) },
                    drop,
                )
            }
        }
    }

    #[inline]
    fn accumulate_mapped(
        &self,
        memory: &Memory,
        place: Placement<'_>,
        how: Accumulation,
        operands: &[u8],
        old: Option<&mut [u8]>,
    ) -> Result<()> {
        let contender = Contender::blocking(self.engine.address.node.tag());
        let done = memory.accumulate(contender, (place, 0), how, operands, old);
        let done = done.ok_or_else(|| self.invalid_request())?;
        self.settle(done.wake);
        if done.left == 0 { Ok(()) } else { Err(Error::TimedOut) }
    }

    #[inline]
    fn check_place(&self, place: Placement<'_>, len: usize, alignment: usize) -> Result<()> {
        let size = place
            .size_within(self.len)
            .filter(|_| (place.base | place.unit).is_multiple_of(alignment));
        match size {
            Some(size) if size == len => Ok(()),
            Some(size) => Err(Error::WrongLength { layout: size, buffer: len }),
            None => {
                let span = place.layout.span();
                let offset = span.start.saturating_mul(place.unit).saturating_add(place.base);
                Err(self.out_of_bounds(offset, span.len().saturating_mul(place.unit)))
            }
        }
    }
}
