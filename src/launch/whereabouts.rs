//! The report of where every rank waits. Ranks that wait alike share a line.

use std::collections::BTreeMap;
use std::ops::Range;

use farside_runtime::waits::{Need, Wait, ranges};

/// With more different needs than this, the ranks at one call share a line all the same.
const MOST_NEEDS: usize = 4;
/// The most ranges in a list of ranks.
const MOST_RANGES: usize = 8;

/// Where one rank is.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Whereabouts {
    Waiting(Vec<Wait>),
    Running,
    Silent,
    NotJoined,
    Left,
    Ended,
}

/// A line for each kind of wait, in the order of their first ranks.
pub(super) fn describe(all: &[Whereabouts]) -> String {
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    let mut others = BTreeMap::<_, Vec<_>>::new();
    for (rank, whereabouts) in all.iter().enumerate() {
        let verbs = match whereabouts {
            Whereabouts::Waiting(waits) => {
                for wait in waits {
                    calls.entry((&wait.call, &wait.site)).or_default().push((rank, &wait.need));
                }
                continue;
            }
            Whereabouts::Running => ("is", "are", "busy, or waiting outside farside"),
            Whereabouts::Silent => ("does", "do", "not answer, as when stopped"),
            Whereabouts::NotJoined => ("has", "have", "not joined the job"),
            Whereabouts::Left => ("has", "have", "left the job"),
            Whereabouts::Ended => ("has", "have", "ended"),
        };
        others.entry(verbs).or_default().push(rank);
    }
    let line = |ranks: Vec<usize>, (one, many, rest): (&str, &str, &str)| {
        let verb = if ranks.iter().all(|&rank| rank == ranks[0]) { one } else { many };
        (ranks[0], format!("\n  {} {verb} {rest}", list(ranks)))
    };
    let mut lines: Vec<_> = others.into_iter().map(|(verbs, ranks)| line(ranks, verbs)).collect();
    for ((call, site), waiters) in calls {
        let at = if site.is_empty() { "" } else { " at " };
        for (ranks, aim) in aims(all, call, &waiters) {
            lines.push(line(ranks, ("waits", "wait", &format!("in {call}{at}{site}{aim}"))));
        }
    }
    lines.sort();
    lines.into_iter().fold("where the ranks are:".to_owned(), |text, (_, line)| text + &line)
}

/// Sorts the ranks at one call by what they wait for.
fn aims(all: &[Whereabouts], call: &str, waiters: &[(usize, &Need)]) -> Vec<(Vec<usize>, String)> {
    let mut kinds = Vec::<(Vec<usize>, &Need)>::new();
    for &(rank, need) in waiters {
        match kinds.iter_mut().find(|(_, other)| *other == need) {
            Some((ranks, _)) => ranks.push(rank),
            None => kinds.push((vec![rank], need)),
        }
    }
    if kinds.len() <= MOST_NEEDS {
        return kinds.into_iter().map(|(ranks, need)| (ranks, aim(all, call, need))).collect();
    }
    let step = |&(rank, need): &(usize, &Need)| match *need {
        Need::Rank(Some(other)) | Need::Message(Some(other), _) | Need::Lock(other, _) => {
            Some((other % all.len() + all.len() - rank) % all.len())
        }
        _ => None,
    };
    let aim = match step(&waiters[0])
        .filter(|&first| waiters.iter().all(|it| step(it) == Some(first)))
    {
        Some(0) => ", each for itself".to_owned(),
        Some(up) if 2 * up <= all.len() => format!(", each for the rank {up} above it"),
        Some(up) => format!(", each for the rank {} below it", all.len() - up),
        None => for_ranks(kinds.iter().flat_map(|(_, need)| awaited(all, call, need)).collect()),
    };
    vec![(waiters.iter().map(|&(rank, _)| rank).collect(), aim)]
}

fn aim(all: &[Whereabouts], call: &str, need: &Need) -> String {
    let ranks = awaited(all, call, need);
    match *need {
        Need::Nothing => " only briefly: the calls keep returning".to_owned(),
        Need::Rank(None) | Need::Message(None, None) => " for any rank".to_owned(),
        Need::Message(None, Some(tag)) => format!(" for any rank, with tag {tag}"),
        Need::Message(_, Some(tag)) => format!("{}, with tag {tag}", for_ranks(ranks)),
        Need::Lock(owner, _) if ranks.is_empty() => format!(" for rank {owner}'s part"),
        Need::Lock(owner, _) => format!(" for rank {owner}'s part, held by {}", list(ranks)),
        _ => for_ranks(ranks),
    }
}

/// The ranks that keep a wait from ending, as far as that is known.
fn awaited(all: &[Whereabouts], call: &str, need: &Need) -> Vec<usize> {
    let expand = |ranges: &[Range<usize>]| {
        Vec::from_iter(ranges.iter().flat_map(|range| range.start..range.end.min(all.len())))
    };
    let is_in_call = |wait: &Wait| {
        wait.call == call && (wait.need == *need || !matches!(wait.need, Need::Members(_)))
    };
    let is_late = |rank: &usize| !matches!(&all[*rank], Whereabouts::Waiting(waits) if waits.iter().any(is_in_call));
    match need {
        Need::Unknown | Need::Nothing => Vec::new(),
        Need::Rank(rank) | Need::Message(rank, _) => Vec::from_iter(*rank),
        Need::Lock(_, holders) => expand(holders),
        Need::Members(members) => expand(members).into_iter().filter(is_late).collect(),
    }
}

fn for_ranks(ranks: Vec<usize>) -> String {
    if ranks.is_empty() { String::new() } else { format!(" for {}", list(ranks)) }
}

/// As in "ranks 0-3, 7".
fn list(ranks: Vec<usize>) -> String {
    let ranges = ranges(ranks);
    let (shown, rest) = ranges.split_at(ranges.len().min(MOST_RANGES));
    let show = |range: &Range<usize>| match range.len() {
        1 => range.start.to_string(),
        _ => format!("{}-{}", range.start, range.end - 1),
    };
    let listed = shown.iter().map(show).collect::<Vec<_>>().join(", ");
    match (shown, rest.iter().map(Range::len).sum::<usize>()) {
        ([only], _) if only.len() == 1 => format!("rank {listed}"),
        (_, 0) => format!("ranks {listed}"),
        (_, more) => format!("ranks {listed} and {more} more"),
    }
}

#[test]
fn a_thousand_ranks_take_a_few_lines() {
    let wait = |call: &str, need| {
        Whereabouts::Waiting(vec![Wait { call: call.into(), site: "a.rs:1:2".into(), need }])
    };
    let report = |of: &dyn Fn(usize) -> Whereabouts| describe(&Vec::from_iter((0..1000).map(of)));
    let barrier = || wait("barrier", Need::Members(ranges((0..1000).collect())));
    assert_eq!(
        report(&|rank| if rank == 17 { Whereabouts::Running } else { barrier() }),
        "where the ranks are:\n  ranks 0-16, 18-999 wait in barrier at a.rs:1:2 for rank 17\n  \
         rank 17 is busy, or waiting outside farside"
    );
    let receive = |from| wait("receive", Need::Message(Some(from), Some(0)));
    assert!(
        report(&|rank| receive((rank + 999) % 1000)).ends_with(
            ":\n  ranks 0-999 wait in receive at a.rs:1:2, each for the rank 1 below it"
        )
    );
    let halves = report(&|rank| if rank % 2 == 0 { barrier() } else { receive(rank / 2) });
    assert_eq!(halves.lines().count(), 3);
    assert!(
        halves.ends_with("13, 15 and 492 more wait in receive at a.rs:1:2 for ranks 0-499"),
        "{halves}"
    );
}
