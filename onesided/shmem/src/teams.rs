//! Teams and contexts. Their handles are numbers that are never used again, so a stale one is caught.

use std::{
    ffi::{c_int, c_long},
    sync::RwLock,
};

use farside_onesided::Team;
use farside_os::sync::unpoisoned;
use rustc_hash::FxHashMap;

use crate::{
    call::{Call, Result, argument, is_refusal},
    environment::debug,
    library::{Library, member},
    private,
};

const NUM_CONTEXTS: c_long = 1;
const FAILURE: c_int = -1;

/// `shmem_team_t`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct TeamHandle(usize);

impl TeamHandle {
    const INVALID: Self = Self(0);
    const WORLD: Self = Self(1);
    const SHARED: Self = Self(2);
}

/// `shmem_ctx_t`. A context is only a numbering of PEs. Its handle is odd if that is the world's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Context(usize);

impl Context {
    const INVALID: Self = Self(0);
    const DEFAULT: Self = Self(1);

    #[inline(always)]
    pub(crate) fn numbers_as_world(self) -> bool {
        self.0 % 2 == 1
    }
}

/// `shmem_team_config_t`. Any team can have any number of contexts, so it is only kept.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Config {
    num_contexts: c_int,
}

impl Config {
    /// The parameters that `mask` selects, and defaults for the rest. `None` if they make no sense.
    fn selected(given: Option<&Self>, mask: c_long) -> Option<Self> {
        match mask {
            0 => Some(Self::default()),
            NUM_CONTEXTS => given.copied().filter(|config| config.num_contexts >= 0),
            _ => None,
        }
    }
}

pub(crate) struct Teams(RwLock<Table>);

struct Table {
    teams: FxHashMap<TeamHandle, (Team, Config)>,
    contexts: FxHashMap<Context, TeamHandle>,
    /// The last number that a handle of either kind has had.
    issued: usize,
}

impl Table {
    fn entry(&self, handle: TeamHandle) -> Result<&(Team, Config)> {
        self.teams.get(&handle).ok_or_else(|| argument("the team is invalid or destroyed"))
    }

    fn team_of(&self, context: Context) -> Result<TeamHandle> {
        let found = self.contexts.get(&context).copied();
        found.ok_or_else(|| argument("the context is invalid or destroyed"))
    }
}

impl Teams {
    pub(crate) fn new(world: Team, shared: Team) -> Self {
        let teams = [(TeamHandle::WORLD, world), (TeamHandle::SHARED, shared)];
        Self(RwLock::new(Table {
            teams: teams
                .into_iter()
                .map(|(handle, it)| (handle, (it, Config::default())))
                .collect(),
            contexts: [(Context::DEFAULT, TeamHandle::WORLD)].into_iter().collect(),
            issued: TeamHandle::SHARED.0,
        }))
    }

    pub(crate) fn get(&self, handle: TeamHandle) -> Result<Team> {
        Ok(unpoisoned(self.0.read()).entry(handle)?.0.clone())
    }

    /// `None` for `SHMEM_TEAM_INVALID`, where the standard allows that.
    fn get_unless_invalid(&self, handle: TeamHandle) -> Result<Option<Team>> {
        (handle != TeamHandle::INVALID).then(|| self.get(handle)).transpose()
    }

    pub(crate) fn pe_in_world(&self, context: Context, pe: c_int) -> Result<usize> {
        let table = unpoisoned(self.0.read());
        let (team, _) = table.entry(table.team_of(context)?)?;
        Ok(team.rank_in_job(member(pe, team.size())?)?)
    }

    fn add(&self, team: Option<Team>, config: Config) -> TeamHandle {
        let Some(team) = team else { return TeamHandle::INVALID };
        let mut table = unpoisoned(self.0.write());
        table.issued += 1;
        let handle = TeamHandle(table.issued);
        table.teams.insert(handle, (team, config));
        handle
    }
}

/// The result of making teams, or `None` if there was no room for them.
fn unless_refused<T>(library: &Library, made: farside_runtime::Result<T>) -> Result<Option<T>> {
    match made {
        Err(error) if is_refusal(&error) => {
            debug(library, format_args!("no team: {error}"));
            Ok(None)
        }
        made => Ok(Some(made?)),
    }
}

/// The members of a triplet, if it names distinct ones.
fn triplet(start: c_int, stride: c_int, size: c_int, parent: usize) -> Option<Vec<usize>> {
    let nth = |nth| usize::try_from(i64::from(start) + i64::from(stride) * i64::from(nth)).ok();
    (size == 1 || size > 1 && stride != 0).then_some(())?;
    (0..size).map(|it| nth(it).filter(|&pe| pe < parent)).collect()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fs_split_strided(
    call: Call,
    parent: TeamHandle,
    start: c_int,
    stride: c_int,
    size: c_int,
    config: Option<&Config>,
    mask: c_long,
    out: *mut TeamHandle,
) -> c_int {
    call.run_collective(|library| {
        let mut made = None;
        if let Some(parent) = library.teams.get_unless_invalid(parent)?
            && let Some(members) = triplet(start, stride, size, parent.size())
            && let Some(config) = Config::selected(config, mask)
        {
            let team = unless_refused(library, parent.subset(&members))?;
            made = team.map(|team| library.teams.add(team, config));
        }
        // SAFETY: the standard's contract.
        unsafe { private::store(out, made.unwrap_or(TeamHandle::INVALID)) }?;
        Ok(made.map_or(FAILURE, |_| 0))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fs_split_2d(
    call: Call,
    parent: TeamHandle,
    width: c_int,
    row_config: Option<&Config>,
    row_mask: c_long,
    row_out: *mut TeamHandle,
    column_config: Option<&Config>,
    column_mask: c_long,
    column_out: *mut TeamHandle,
) -> c_int {
    call.run_collective(|library| {
        let mut made = None;
        if let Some(parent) = library.teams.get_unless_invalid(parent)?
            && let Ok(width @ 1..) = usize::try_from(width)
            && let Some(row_config) = Config::selected(row_config, row_mask)
            && let Some(column_config) = Config::selected(column_config, column_mask)
            && let Some(row) =
                unless_refused(library, parent.split(Some(parent.rank() / width), 0))?
            && let Some(column) =
                unless_refused(library, parent.split(Some(parent.rank() % width), 0))?
        {
            made = Some([
                library.teams.add(row, row_config),
                library.teams.add(column, column_config),
            ]);
        }
        let [row, column] = made.unwrap_or([TeamHandle::INVALID; 2]);
        // SAFETY: the standard's contract.
        unsafe { private::store(row_out, row).and(private::store(column_out, column)) }?;
        Ok(made.map_or(FAILURE, |_| 0))
    })
}

/// The team's contexts go with it.
#[unsafe(no_mangle)]
extern "C" fn fs_destroy_team(call: Call, team: TeamHandle) {
    if team == TeamHandle::INVALID || Library::is_over() {
        return;
    }
    call.run(|library| {
        if [TeamHandle::WORLD, TeamHandle::SHARED].contains(&team) {
            return Err(argument("a predefined team cannot be destroyed"));
        }
        let _dropped_without_the_lock = library.teams.get(team)?;
        library.quiet()?;
        let mut table = unpoisoned(library.teams.0.write());
        table.contexts.retain(|_, owner| *owner != team);
        table.teams.remove(&team);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn fs_team_rank(call: Call, team: TeamHandle) -> c_int {
    call.run(|it| Ok(it.teams.get_unless_invalid(team)?.map_or(FAILURE, |it| it.rank() as c_int)))
}

#[unsafe(no_mangle)]
extern "C" fn fs_team_size(call: Call, team: TeamHandle) -> c_int {
    call.run(|it| Ok(it.teams.get_unless_invalid(team)?.map_or(FAILURE, |it| it.size() as c_int)))
}

#[unsafe(no_mangle)]
extern "C" fn fs_translate(call: Call, from: TeamHandle, pe: c_int, to: TeamHandle) -> c_int {
    call.run(|Library { teams, .. }| {
        let both = teams.get_unless_invalid(from)?.zip(teams.get_unless_invalid(to)?);
        let translated = both.and_then(|(from, to)| {
            to.rank_from_job(from.rank_in_job(usize::try_from(pe).ok()?).ok()?)
        });
        Ok(translated.map_or(FAILURE, |pe| pe as c_int))
    })
}

#[unsafe(no_mangle)]
extern "C" fn fs_team_config(
    call: Call,
    team: TeamHandle,
    mask: c_long,
    out: Option<&mut Config>,
) -> c_int {
    call.run(|library| {
        match (mask, out) {
            _ if team == TeamHandle::INVALID => return Ok(FAILURE),
            (0, _) => {}
            (NUM_CONTEXTS, Some(out)) => *out = unpoisoned(library.teams.0.read()).entry(team)?.1,
            _ => return Ok(FAILURE),
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fs_create_context(call: Call, team: TeamHandle, out: *mut Context) -> c_int {
    call.run(|library| {
        let made = library.teams.get_unless_invalid(team)?.map(|members| {
            let is_as_world = |pe| members.rank_in_job(pe).is_ok_and(|in_world| in_world == pe);
            let numbers_as_world = (0..library.size).all(is_as_world);
            let mut table = unpoisoned(library.teams.0.write());
            table.issued += 1;
            let context = Context(2 * table.issued + usize::from(numbers_as_world));
            table.contexts.insert(context, team);
            context
        });
        // SAFETY: the standard's contract.
        unsafe { private::store(out, made.unwrap_or(Context::INVALID)) }?;
        Ok(made.map_or(FAILURE, |_| 0))
    })
}

#[unsafe(no_mangle)]
extern "C" fn fs_destroy_context(call: Call, context: Context) {
    if context == Context::INVALID || Library::is_over() {
        return;
    }
    call.run(|library| {
        if context != Context::DEFAULT {
            // Destroying its team may have removed it.
            unpoisoned(library.teams.0.write()).contexts.remove(&context);
        }
        library.quiet()
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fs_context_team(call: Call, context: Context, out: *mut TeamHandle) -> c_int {
    call.run(|library| {
        let table = unpoisoned(library.teams.0.read());
        let team = (context != Context::INVALID).then(|| table.team_of(context)).transpose()?;
        // SAFETY: the standard's contract.
        unsafe { private::store(out, team.unwrap_or(TeamHandle::INVALID)) }?;
        Ok(team.map_or(FAILURE, |_| 0))
    })
}
