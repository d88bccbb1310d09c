//! Noting the calls that wait for a member, for the launcher's report of where ranks wait.

use farside_runtime::{
    check::Caller,
    waits::{self, Entered},
};

use super::Team;

impl Team {
    /// The thread is in the call until the result is dropped.
    #[inline(always)]
    pub(crate) fn enter(&self, call: &'static str, caller: Caller, rank: Option<usize>) -> Entered {
        waits::enter(call, caller, rank.and_then(|rank| self.members().try_in_job(rank)))
    }
}

/// Makes an access to `$remote`, which is `$rank`'s, as part of the caller's `$call`. One to mapped
/// memory needs no answer, and is not noted. The access makes that same test, so it adds no branch.
macro_rules! noted {
    ($team:expr, $call:expr, $rank:expr, $remote:expr, $access:expr) => {
        if $remote.mapping().is_some() {
            $access
        } else {
            let _call = $team.enter($call, std::panic::Location::caller(), Some($rank));
            $access
        }
    };
}
pub(crate) use noted;
