//! Atomics and signals. They are linearisable among all nodes, whichever transports those use, and
//! atomic against accumulates.

use std::slice;

use super::{Path, Pending, Remote};
use crate::{
    Error, Layout, Op, Placement, Result, Scalar,
    engine::Urgency,
    memory::{Contender, Memory},
    protocol::event_count::{Look, observe},
    scalar::Update,
};

impl Remote {
    /// Applies `op` to the scalar at `offset`, which must be a multiple of its size, and returns
    /// the old value. On a `Complex<f64>` it is a [`Remote::get_accumulate`] of one element.
    ///
    /// ```
    /// # use farside_dsm::{Config, Key, Node, Op};
    /// # let config = Config::new(Key::random()?);
    /// # let (owner, importer) = (Node::new(config.clone())?, Node::new(config)?);
    /// let segment = owner.export(64)?;
    /// let remote = importer.import(&segment.handle())?;
    /// remote.update(8, Op::Sum, 5_u64)?;
    /// remote.flush()?;
    /// assert_eq!(remote.fetch_op(8, Op::Max, 9_u64)?, 5);
    /// assert_eq!(remote.compare_swap(8, 9_u64, 1)?, 9);
    /// # Ok::<(), farside_dsm::Error>(())
    /// ```
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn fetch_op<T: Scalar>(&self, offset: usize, op: Op, operand: T) -> Result<T> {
        if T::KIND.is_wide() {
            let (layout, mut old) = (&Layout::contiguous(0, 1), T::zeroed());
            let place = Placement { layout, base: offset, unit: size_of::<T>() };
            self.get_accumulate(place, op, &[operand], slice::from_mut(&mut old))?;
            return Ok(old);
        }
        self.fetch(offset, Update::new(op, operand)).map(T::from_word)
    }

    /// Stores `new` if the scalar has exactly the bits of `expected`, and returns the old value.
    /// A `Complex<f64>` is [too wide](Error::TooWide).
    #[inline(always)]
    pub fn compare_swap<T: Scalar>(&self, offset: usize, expected: T, new: T) -> Result<T> {
        self.fetch(offset, swap_if(expected, new)).map(T::from_word)
    }

    /// Starts a [`Remote::fetch_op`], so that many can be in flight. It keeps its order with this
    /// thread's other atomics through this import, but a flush does not wait for it. On a
    /// `Complex<f64>` it blocks.
    ///
    /// ```
    /// # use farside_dsm::{Config, Key, Node, Op};
    /// # let config = Config::new(Key::random()?);
    /// # let (owner, importer) = (Node::new(config.clone())?, Node::new(config)?);
    /// let segment = owner.export(64)?;
    /// let remote = importer.import(&segment.handle())?;
    /// let first = remote.start_fetch_op(8, Op::Sum, 5_u64);
    /// let second = remote.start_compare_swap(8, 5_u64, 1);
    /// assert_eq!((second.wait()?, first.wait()?), (5, 0));
    /// # Ok::<(), farside_dsm::Error>(())
    /// ```
    pub fn start_fetch_op<T: Scalar>(&self, offset: usize, op: Op, operand: T) -> Pending<T> {
        if T::KIND.is_wide() {
            return Pending::ready(self.fetch_op(offset, op, operand));
        }
        self.start_fetch(offset, Update::new(op, operand))
    }

    /// Starts a [`Remote::compare_swap`], in the same way.
    pub fn start_compare_swap<T: Scalar>(&self, offset: usize, expected: T, new: T) -> Pending<T> {
        self.start_fetch(offset, swap_if(expected, new))
    }

    /// Like [`Remote::fetch_op`] without the old value. Like a put, it needs a [`Remote::flush`],
    /// and many travel in one packet.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn update<T: Scalar>(&self, offset: usize, op: Op, operand: T) -> Result<()> {
        if T::KIND.is_wide() {
            let layout = &Layout::contiguous(0, 1);
            let place = Placement { layout, base: offset, unit: size_of::<T>() };
            return self.accumulate(place, op, &[operand]);
        }
        self.post(offset, Update::new(op, operand), Urgency::Coalesce)
    }

    /// Applies `op` to the word at `offset` after all earlier puts through this import, and wakes
    /// those that [wait](crate::Segment::wait) on it. Whoever sees the word sees the puts. It is
    /// sent at once and costs no round trip.
    #[inline(always)]
    pub fn signal(&self, offset: usize, op: Op, operand: u64) -> Result<()> {
        self.post(offset, Update::new(op, operand), Urgency::Now)
    }

    /// A [`Remote::put`], then a [`Remote::signal`] that stores `value` in the word at `word`.
    #[inline(always)]
    pub fn put_signal(&self, offset: usize, data: &[u8], word: usize, value: u64) -> Result<()> {
        self.check_scalar(word, 8)?;
        self.put(offset, data)?;
        self.signal(word, Op::Replace, value)
    }

    /// Like [`Segment::wait`](crate::Segment::wait), for a word that is in this host's
    /// [coherent memory](Remote::mapping), next to one that the caller is about to write. Once
    /// `interruption` gives an answer the word gets a last look, and that answer is the error.
    #[inline]
    pub fn watch<E: From<Error>>(
        &self,
        offset: usize,
        mut until: impl FnMut(u64) -> bool,
        mut interruption: impl FnMut() -> Option<E>,
    ) -> Result<(), E> {
        let found = self.memory().and_then(|memory| Some((memory, memory.word(offset)?)));
        let (memory, word) = found.ok_or_else(|| self.invalid_request())?;
        let mut failure = None;
        self.engine.wait_for(memory.event_count(offset), |look| {
            // Fetched for writing, the line moves once and not twice.
            memory.prefetch_to_write(offset);
            if until(observe(word)) {
                return Some(());
            } else if look == Look::Thorough {
                failure = interruption();
                return failure.is_some().then_some(());
            }
            None
        });
        failure.filter(|_| !until(observe(word))).map_or(Ok(()), Err)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn fetch(&self, offset: usize, update: Update) -> Result<u64> {
        update.check()?;
        match &self.path {
            Path::Mapped(memory) => {
                self.check_offered(memory)?;
                self.update_mapped(memory, offset, update)
            }
            Path::Engine(import) => {
                self.check_scalar(offset, update.kind.size())?;
                import.fetch(offset, update)
            }
            Path::Cached(memory) => {
                self.check_offered(memory)?;
                self.allow_atomics(memory, offset)?;
                self.update_cached(memory, offset, update)
            }
        }
    }

    fn start_fetch<T: Scalar>(&self, offset: usize, update: Update) -> Pending<T> {
        let Path::Engine(import) = &self.path else {
            return Pending::ready(self.fetch(offset, update).map(T::from_word));
        };
        let checked = update.check().and_then(|()| self.check_scalar(offset, update.kind.size()));
        let started = checked.and_then(|()| import.start_fetch(offset, update));
        Pending::started(started, |outcome| T::from_word(outcome.value))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post(&self, offset: usize, update: Update, urgency: Urgency) -> Result<()> {
        update.check()?;
        match &self.path {
            Path::Mapped(memory) => self.update_mapped(memory, offset, update).map(drop),
            Path::Engine(import) => {
                self.check_scalar(offset, update.kind.size())?;
                import.update(offset, update, urgency)
            }
            Path::Cached(memory) => {
                self.allow_atomics(memory, offset)?;
                self.update_cached(memory, offset, update).map(drop)
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn update_mapped(&self, memory: &Memory, offset: usize, update: Update) -> Result<u64> {
        let outside = || self.out_of_bounds(offset, update.kind.size());
        self.allow_atomics(memory, offset)?;
        let (old, wake) = memory.update(offset, update).ok_or_else(outside)?;
        self.settle(wake);
        Ok(old)
    }

    #[inline(always)]
    fn allow_atomics(&self, memory: &Memory, offset: usize) -> Result<()> {
        memory.allow_atomics(offset, || Contender::blocking(self.engine.address.node.tag()))
    }
}

#[inline(always)]
fn swap_if<T: Scalar>(expected: T, new: T) -> Update {
    Update { expected: Some(expected.to_word()), ..Update::new(Op::Replace, new) }
}
