//! A bad argument fails the call on every rank, and the team carries on.

use farside::{Error, Job, Op, Result, Team};

/// A call that is wrong if its flag is set, and words of the error that it then gives.
type Case = (&'static str, fn(&Team, usize) -> Result<()>);

const SIZE: usize = 5;
/// The rank of the team that errs, which is the root of calls that have one.
const ERRING: usize = 1;

const CASES: [Case; 15] = [
    ("no rank 6", |team, bad| team.broadcast(ERRING + bad * SIZE, &mut [0_u8; 5000])),
    ("no rank 6", |team, bad| team.reduce(ERRING + bad * SIZE, &mut [0_u8], Op::Sum)),
    ("`all` has 6", |team, bad| team.gather(ERRING, &[0_u8], &mut vec![0; SIZE + bad])),
    ("`all` has 4", |team, bad| team.scatter(ERRING, &vec![0_u8; SIZE - bad], &mut [0])),
    ("`all` has 6", |team, bad| team.allgather(&[0_u8], &mut vec![0; SIZE + bad])),
    ("`outgoing` has 6", |team, bad| team.all_to_all(&vec![0_u8; SIZE + bad], &mut [0; SIZE])),
    // The mistake moves the call from a round of messages to a schedule.
    ("`outgoing` has 9501", |team, bad| {
        team.all_to_all(&vec![0_u8; 500 + bad * 9001], &mut [0; 500])
    }),
    ("`all` has 501", |team, bad| team.allgather(&[0_u8; 100], &mut vec![0; 500 + bad])),
    ("`outgoing` has 4", |team, bad| team.all_to_all_vecs(&vec![[0_u8]; SIZE - bad]).map(drop)),
    ("4 counts", |team, bad| {
        team.gather_uneven(ERRING, &[0_u8], &mut [0; SIZE], &vec![1; SIZE - bad])
    }),
    ("`own` has 2", |team, bad| {
        team.scatter_uneven(0, &[0_u8; SIZE], &[1; SIZE], &mut vec![0; 1 + bad])
    }),
    ("add up to", |team, bad| team.allgather_uneven::<u8>(&[], &mut [], &[bad * usize::MAX; SIZE])),
    ("sends 1 elements", |team, bad| {
        let incoming = &mut vec![0_u8; SIZE + bad];
        team.all_to_all_uneven(&[0; SIZE], &[1; SIZE], incoming, &[1, 1, 1, 1 + bad, 1])
    }),
    ("listed twice", |team, bad| team.subset(&[1, bad]).map(drop)),
    ("no rank 5", |team, bad| team.subset(&[bad * SIZE]).map(drop)),
];

fn one_ranks_mistake_is_explained_to_all(job: &Job) -> Result<()> {
    let team = job.split(Some(0), SIZE - job.rank())?.unwrap();
    for (words, call) in CASES {
        let error = call(&team, usize::from(team.rank() == ERRING)).expect_err(words);
        assert!(error.to_string().contains(words), "{error:?}");
        match error {
            Error::Argument { .. } | Error::NoSuchRank { .. } => assert_eq!(team.rank(), ERRING),
            Error::Refused { rank, .. } => assert_eq!(rank, SIZE - 1 - ERRING),
            error => return Err(error),
        }
        call(&team, 0)?;
    }
    Ok(())
}

/// Among three ranks blocks go straight to their ranks: in one round, in several, or by a schedule.
fn a_mistake_among_few_ranks_is_explained_at_any_length(job: &Job) -> Result<()> {
    let (bad, duplicate) = (usize::from(job.rank() == ERRING), job.duplicate()?);
    for (team, len) in
        [job, &duplicate].into_iter().flat_map(|it| [1, 2000, 20_000].map(|len| (it, len)))
    {
        let (own, all) = (vec![0_u8; len], vec![0_u8; 3 * len]);
        for result in [
            team.broadcast(3 * bad, &mut own.clone()),
            team.reduce(3 * bad, &mut own.clone(), Op::Sum),
            team.gather(ERRING, &own, &mut all.clone()[bad..]),
            team.scatter(ERRING, &all[bad..], &mut own.clone()),
            team.allgather(&own, &mut all.clone()[bad..]),
            team.allgather_uneven(&own, &mut all.clone(), &[len; 3][bad..]),
            team.all_to_all(&all[bad * (3 * len - 1)..], &mut all.clone()),
        ] {
            match result {
                Err(Error::Argument { .. } | Error::NoSuchRank { .. }) if bad == 1 => {}
                Err(Error::Refused { rank: ERRING, .. }) if bad == 0 => {}
                other => panic!("{len} bytes: {other:?}"),
            }
        }
        team.allgather(&own, &mut all.clone())?;
    }
    Ok(())
}

fn a_mistake_of_all_ranks_is_each_ones_own(job: &Job) -> Result<()> {
    let results = [job.broadcast(job.size(), &mut [0_u8]), job.rank_in_job(job.size()).map(drop)];
    assert!(results.iter().all(|it| matches!(it, Err(Error::NoSuchRank { .. }))), "{results:?}");
    job.barrier()
}

on_every_fabric!(sizes [super::SIZE]; one_ranks_mistake_is_explained_to_all);
on_every_fabric!(sizes [3]; a_mistake_among_few_ranks_is_explained_at_any_length);
on_every_fabric!(a_mistake_of_all_ranks_is_each_ones_own);
