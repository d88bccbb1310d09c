//! Sends panels along a row of the grid, to ranks that are still computing.
//!
//! A collective would make the owner wait for them, and so undo the look-ahead. Instead it puts the
//! panel into one of two slots of each rank's window, and signals. A rank that has emptied a slot
//! tells the rank that will fill it next.

use farside_dsm::Op;
use farside_onesided::{Epoch, Result};

use super::{grid::Grid, panel::Panel};

const SLOTS: usize = 2;

/// Signal `slot` counts the panels that have arrived. Signal `SLOTS + rank` counts those that `rank`
/// has copied out.
pub struct Broadcast<'a, 'scope, 'env> {
    pub grid: &'a Grid,
    /// A `lock_all` on a window of the grid's row.
    pub epoch: &'scope Epoch<'scope, 'env, f64>,
}

impl Broadcast<'_, '_, '_> {
    pub fn window_len(grid: &Grid) -> usize {
        if grid.row.size() == 1 { 0 } else { SLOTS * Panel::capacity(grid) }
    }

    pub fn send(&self, step: usize, panel: &Panel) -> Result<()> {
        let (own, size) = (self.grid.row.rank(), self.grid.row.size());
        // The next rank comes first, because it factors the next panel.
        for rank in (1..size).map(|distance| (own + distance) % size) {
            self.epoch
                .wait_signal(SLOTS + rank, Some(rank), |taken| taken as usize + SLOTS > step)?;
            let count = step as u64 + 1;
            self.epoch.put_signal(rank, self.slot(step), &panel.message, step % SLOTS, count)?;
        }
        self.release(step)
    }

    pub fn receive(&self, step: usize, panel: &mut Panel) -> Result<()> {
        self.epoch
            .wait_signal(step % SLOTS, Some(self.owner(step)), |arrived| arrived as usize > step)?;
        self.epoch.get(self.grid.row.rank(), self.slot(step), &mut panel.message)?;
        self.release(step)
    }

    fn release(&self, step: usize) -> Result<()> {
        let (own, next_filler) = (self.grid.row.rank(), self.owner(step + SLOTS));
        if step + SLOTS >= self.grid.steps() || next_filler == own {
            return Ok(());
        }
        self.epoch.signal(next_filler, SLOTS + own, Op::Replace, step as u64 + 1)
    }

    fn owner(&self, step: usize) -> usize {
        self.grid.owner_of_column(step * self.grid.block)
    }

    fn slot(&self, step: usize) -> usize {
        step % SLOTS * Panel::capacity(self.grid)
    }
}
