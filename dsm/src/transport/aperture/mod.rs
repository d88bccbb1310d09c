//! One region that several hosts map: a DAX device, a PCI BAR, or a file.
//!
//! Nothing here assumes that caches agree or that an atomic instruction works across hosts, only
//! that an aligned word is written whole. [`tenancy`] gives the region to one job at a time, and
//! [`heap`] shares it out among the job's nodes.

mod driver;
mod heap;
mod meeting;
mod region;
#[cfg(feature = "simulated-cache")]
mod simulated;
mod superblock;
mod tenancy;
mod wipe;

pub(crate) use driver::open;
pub use meeting::Meeting;

use farside_os::foreign::Close;

use self::{superblock::Superblock, tenancy::Tenancy};
use crate::{Aperture, Config, Error, Key, Refusal, Result};

impl Aperture {
    /// Zeroes what the job with this key, `size` and `job_name` has left in the region. It is for
    /// whoever knows that the job is over, as nodes that were killed wipe nothing. A node that still
    /// runs is ended. If the region has passed to another job, this does nothing.
    pub fn wipe(&self, key: &Key) -> Result<()> {
        let superblock = self.open()?;
        let job = superblock.job_id(key, &self.job_name);
        if superblock.tenant().is_none_or(|it| it.job != job || wipe::is_wiped(&superblock, it)) {
            return Ok(());
        }
        // As a job of its own, which keeps the next one out meanwhile.
        let (alone, config) = (Self::new(&self.path), Config::new(Key::random()?));
        match Tenancy::take(Superblock::new(superblock.region, 1)?, &alone, &config, Some(job)) {
            Err(Error::Aperture { refusal: Refusal::InUse, .. }) => Ok(()),
            taken => taken.map(|tenancy| tenancy.close()),
        }
    }

    /// Says how large the region is and what it holds, or why it cannot be used. It writes nothing.
    pub fn probe(&self) -> Result<String> {
        let superblock = Superblock::open(&self.path, 1)?;
        let state = tenancy::describe(&superblock)?;
        Ok(format!("{} has {} bytes, and {state}", self.path.display(), superblock.region.len()))
    }

    fn open(&self) -> Result<Superblock> {
        if !(1..=superblock::MOST_SLOTS).contains(&self.size) {
            let value = self.size.to_string();
            return Err(Error::Setting { name: "a job's size", value, expected: "1 to 4096" });
        }
        if self.rank >= self.size {
            let (value, expected) = (self.rank.to_string(), "a number below the job's size");
            return Err(Error::Setting { name: "a rank", value, expected });
        }
        Superblock::open(&self.path, self.size)
    }
}
