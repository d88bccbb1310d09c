//! Mellor-Crummey and Scott's queue lock.
//!
//! The queue's tail is on one PE. Each PE has a node: its successor, and a bit that its predecessor
//! sets. PEs are stored as their number plus 1, so a free lock is 0 everywhere. Each waits only on its
//! own memory, and they get the lock in the order of arrival. Every access is sequentially consistent.

use crate::shim::{AtomicU32, Ordering::SeqCst};

const GRANTED: u32 = 1 << 31;

/// One PE's access to a lock's words, and the protocol on them. The updates give the old value.
pub(crate) trait QueueLock {
    type Error;

    /// This PE, as it is stored.
    fn me(&self) -> u32;
    fn own_node(&self) -> &AtomicU32;
    fn swap_tail(&self, new: u32) -> Result<u32, Self::Error>;
    fn compare_swap_tail(&self, expected: u32, new: u32) -> Result<u32, Self::Error>;
    /// Sets bits in another PE's node, and wakes that PE.
    fn set_in_node(&self, stored_pe: u32, bits: u32) -> Result<(), Self::Error>;
    /// Waits until `look`, which reads this PE's node, answers.
    fn wait(&self, look: impl FnMut() -> Option<u32>) -> Result<u32, Self::Error>;

    fn await_in_node(&self, bits: u32) -> Result<u32, Self::Error> {
        self.wait(|| Some(self.own_node().load(SeqCst) & bits).filter(|&it| it != 0))
    }

    fn acquire(&self) -> Result<(), Self::Error> {
        let last = self.swap_tail(self.me())?;
        if last != 0 {
            self.set_in_node(last, self.me())?;
            self.await_in_node(GRANTED)?;
        }
        Ok(())
    }

    fn try_acquire(&self) -> Result<bool, Self::Error> {
        Ok(self.compare_swap_tail(0, self.me())? == 0)
    }

    fn release(&self) -> Result<(), Self::Error> {
        let is_last = self.own_node().load(SeqCst) & !GRANTED == 0
            && self.compare_swap_tail(self.me(), 0)? == self.me();
        let next = if is_last { None } else { Some(self.await_in_node(!GRANTED)?) };
        self.own_node().store(0, SeqCst);
        next.map_or(Ok(()), |next| self.set_in_node(next, GRANTED))
    }
}
