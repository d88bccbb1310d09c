//! Frees the memory of a shrunk team's windows and teams, which its own collectives no longer can.
//!
//! What all survivors have dropped is freed at once. The new team, its successor, lists the rest, and frees
//! that as it does its own.

use farside_dsm::Op;
use farside_runtime::{Name, Result};

use crate::team::{Call, Tag, Team};

/// How many windows and teams the survivors compare at a time.
const NAMES_A_ROUND: usize = 16;

impl Team {
    /// This also keeps each survivor from exiting while another still needs its verdict.
    #[track_caller]
    pub(super) fn free_dropped(&self, survivors: &Team, is_broken: bool) -> Result<()> {
        let mut is_broken = [u8::from(is_broken || survivors.size() < self.size())];
        let in_use = survivors
            .share_contexts()
            .and_then(|()| self.compare_free_lists(survivors))
            .and_then(|in_use| survivors.allreduce(&mut is_broken, Op::Max).map(|()| in_use));
        // A team that still works needs its deferred-free list as it is. After an error, other
        // survivors may have handed theirs over, and pass those names on to the next successor.
        if is_broken != [0] || in_use.is_err() {
            self.0.hand_over(&survivors.0, in_use.as_deref().unwrap_or_default());
        }
        in_use.map(drop)
    }

    /// The first call of a team that no other team's call has made.
    #[track_caller]
    fn share_contexts(&self) -> Result<()> {
        let context = &self.0.context;
        let contexts = self.begin(Call::new(Tag::Agreement))?.gather_contexts(Some(context))?;
        context.connect(contexts);
        Ok(())
    }

    /// Frees what all have dropped, and returns the rest. The deferred-free lists of a broken team
    /// may differ, so they are compared by name.
    #[track_caller]
    fn compare_free_lists(&self, survivors: &Team) -> Result<Vec<Name>> {
        let free_list = &self.0.free_list;
        let mut listed = free_list.names().into_iter().filter(|&name| name != survivors.0.name);
        let mut in_use = Vec::new();
        loop {
            // The job's own name is never listed, so it fills the last round.
            let mut names = [(); NAMES_A_ROUND].map(|()| listed.next().unwrap_or(Name::WORLD).0);
            survivors.broadcast(0, &mut names)?;
            let mut is_in_use = names.map(|name| u8::from(self.0.uses(Name(name))));
            survivors.allreduce(&mut is_in_use, Op::Max)?;
            for (name, is_in_use) in names.map(Name).into_iter().zip(is_in_use) {
                if is_in_use == 0 { free_list.free_named(name) } else { in_use.push(name) }
            }
            if names.contains(&Name::WORLD.0) {
                return Ok(in_use);
            }
        }
    }
}
