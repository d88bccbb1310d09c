//! Calls that do not match are an error on every rank.

use farside::{Error, Job, Op, Result, Team, num_complex::Complex32};

/// A call that differs if its flag is set.
type Case = (&'static str, fn(&Team, bool) -> Result<()>);

fn sum(team: &Team, len: usize) -> Result<()> {
    team.allreduce(&mut vec![0_u64; len], Op::Sum)
}

fn pick<T>(odd: bool, usual: T, other: T) -> T {
    if odd { other } else { usual }
}

const CASES: [Case; 21] = [
    ("barrier or allreduce", |team, odd| if odd { team.barrier() } else { sum(team, 0) }),
    (
        "broadcast or allreduce",
        |team, odd| if odd { team.broadcast(0, &mut [0_u64]) } else { sum(team, 1) },
    ),
    ("window or split", |team, odd| {
        if odd { team.window::<u8>(1).map(drop) } else { team.split(None, 0).map(drop) }
    }),
    ("kind of scan", |team, odd| {
        if odd { team.scan(&mut [0], Op::Sum) } else { team.exclusive_scan(&mut [0], 0, Op::Sum) }
    }),
    ("op", |team, odd| team.allreduce(&mut [0], pick(odd, Op::Sum, Op::Max))),
    ("op of many", |team, odd| team.allreduce(&mut [0; 9000], pick(odd, Op::Sum, Op::Max))),
    ("op or closure", |team, odd| {
        if odd { team.allreduce_with(&mut [0_u64], |a, b| a + b) } else { sum(team, 1) }
    }),
    (
        "scalar type",
        |team, odd| if odd { team.allreduce(&mut [0_f64], Op::Sum) } else { sum(team, 1) },
    ),
    ("small lengths", |team, odd| sum(team, pick(odd, 1, 0))),
    ("small or large", |team, odd| sum(team, pick(odd, 3, 9000))),
    ("large lengths", |team, odd| sum(team, pick(odd, 9000, 9001))),
    ("root", |team, odd| team.broadcast(odd.into(), &mut [0_u8])),
    ("root of many", |team, odd| team.reduce(odd.into(), &mut [0; 9000], Op::Sum)),
    ("root of uneven", |team, odd| {
        team.gather_uneven::<u8>(odd.into(), &[], &mut [], &vec![0; team.size()])
    }),
    ("element size", |team, odd| {
        if odd { team.broadcast(0, &mut [0_u32; 2]) } else { team.broadcast(0, &mut [0_u64]) }
    }),
    ("element kind", |team, odd| {
        if odd { team.broadcast(0, &mut [0_f64]) } else { team.broadcast(0, &mut [0_u64]) }
    }),
    ("complex or one byte more", |team, odd| {
        if odd {
            team.broadcast::<Complex32>(0, &mut [])
        } else {
            team.broadcast::<[u8; 9]>(0, &mut [])
        }
    }),
    ("element size of none", |team, odd| {
        if odd { team.broadcast::<u32>(0, &mut []) } else { team.broadcast::<u64>(0, &mut []) }
    }),
    ("block length", |team, odd| {
        let len = pick(odd, 1, 2) * team.size();
        team.all_to_all(&vec![0_u8; len], &mut vec![0; len])
    }),
    ("counts", |team, odd| {
        let mut counts = vec![0; team.size()];
        counts[usize::from(odd)] = 1;
        team.allgather_uneven(&vec![0_u8; counts[team.rank()]], &mut [0], &counts)
    }),
    ("members", |team, odd| team.subset(&pick(odd, [0, 1], [1, 0])).map(drop)),
];

fn every_difference_is_noticed_by_all(job: &Job) -> Result<()> {
    for (turn, (name, call)) in CASES.into_iter().enumerate() {
        let team = job.split(Some(0), 0)?.unwrap();
        for result in [call(&team, team.rank() == turn % team.size()), team.barrier()] {
            assert!(matches!(result, Err(Error::Mismatch { .. })), "{name}: {result:?}");
        }
    }
    job.barrier()
}

fn a_mismatch_names_the_call_its_line_and_a_rank_of_the_job(job: &Job) -> Result<()> {
    if let Some(team) = job.subset(&[2, 3])? {
        let (line, result) = (line!(), team.reduce(team.rank(), &mut [0_u16; 3], Op::Min));
        let error = result.unwrap_err();
        assert!(matches!(error, Error::Mismatch { rank: 2 | 3, .. }), "{error:?}");
        let call =
            format!("Reduce of 3 elements of 2 bytes (u16) by Min with root {}", team.rank());
        assert!(error.to_string().contains(&format!("{call}, at {}:{line}:", file!())), "{error}");
    }
    job.barrier()
}

on_every_fabric!(sizes [2, 6]; every_difference_is_noticed_by_all);
on_every_fabric!(sizes [4]; a_mismatch_names_the_call_its_line_and_a_rank_of_the_job);
