//! How the members that are left agree on who is lost, although more may die meanwhile.
//!
//! Each member follows the lowest one that it does not know to be gone, and takes that one's
//! verdict. A member that has nobody left to follow leads: it reads every other member's suspects,
//! and adopts a verdict if one of them has it already. So all that reach each other hold the same
//! verdict, as a later leader always asks them.
//!
//! Members that are silent to each other may hold different verdicts. But a member decides only
//! once and any two quorums share a member, so only one verdict can be held by a quorum.
//!
//! Members only publish, and read what others published. One that has its verdict need do no more.

use std::collections::{BTreeSet, HashMap};

/// How far a member has got. It only grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// It has published its suspects, and takes all members below this one for gone.
    Follows(usize),
    /// It has published its verdict.
    Decided,
    /// It has given up without a verdict, to end a deadlock.
    Cancelled,
}

/// What is known of a member. Of two reports, the greater counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    Present,
    /// It is out of reach, and may still run.
    Silent,
    Dead,
}

/// What a member publishes: a status for each member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum List {
    Suspects,
    Verdict,
}

/// One member's view of what all publish. `None` means that the other member is gone.
pub(crate) trait Roll {
    type Error;

    fn follow(&mut self, leader: usize) -> Result<(), Self::Error>;

    /// Also gives [`Stage::Cancelled`] if this member must give up, as it would wait for ever.
    fn wait_for(&mut self, member: usize, least: Stage) -> Result<Option<Stage>, Self::Error>;

    fn read(&mut self, member: usize, list: List) -> Result<Option<Vec<Status>>, Self::Error>;

    /// Marks the silent members that are known to be dead. If the present ones then have a quorum,
    /// it excludes the rest with the launcher. It fails if this member was excluded first.
    fn resolve(&mut self, statuses: &mut [Status]) -> Result<(), Self::Error>;
}

/// Whether more than half of the members that may still run are present, or half with the lowest.
pub(crate) fn has_quorum(statuses: &[Status]) -> bool {
    let count = |status| statuses.iter().filter(|&&it| it == status).count();
    let lowest = statuses.iter().find(|&&status| status != Status::Dead);
    2 * count(Status::Present) + usize::from(lowest == Some(&Status::Present))
        > 2 * count(Status::Silent)
}

/// The verdict, or `None` if the agreement is cancelled. The caller has published its `suspects`,
/// and publishes the result.
pub(crate) fn agree<R: Roll>(
    boards: &mut R,
    own: usize,
    suspects: Vec<Status>,
) -> Result<Option<Vec<Status>>, R::Error> {
    for leader in 0..own {
        boards.follow(leader)?;
        let verdict = match boards.wait_for(leader, Stage::Decided)? {
            Some(Stage::Cancelled) => return Ok(None),
            Some(_) => boards.read(leader, List::Verdict)?,
            None => None,
        };
        if verdict.is_some() {
            return Ok(verdict);
        }
    }
    boards.follow(own)?;
    lead(boards, own, suspects)
}

fn lead<R: Roll>(
    boards: &mut R,
    own: usize,
    mut statuses: Vec<Status>,
) -> Result<Option<Vec<Status>>, R::Error> {
    let lose = |status: &mut Status| *status = Status::Silent.max(*status);
    statuses[..own].iter_mut().for_each(lose);
    let mut accusations = Vec::new();
    for member in own + 1..statuses.len() {
        let suspects = match boards.wait_for(member, Stage::Follows(own))? {
            Some(Stage::Cancelled) => return Ok(None),
            Some(Stage::Decided) => match boards.read(member, List::Verdict)? {
                Some(verdict) => return Ok(Some(verdict)),
                None => None,
            },
            Some(Stage::Follows(leader)) if leader == own => boards.read(member, List::Suspects)?,
            // It is gone, or takes this member for gone.
            _ => None,
        };
        match suspects.filter(|it| [statuses[member], it[own]] == [Status::Present; 2]) {
            Some(theirs) => {
                for (other, status) in theirs.into_iter().enumerate() {
                    match status {
                        Status::Present => {}
                        Status::Silent => accusations.push([member, other]),
                        Status::Dead => statuses[other] = Status::Dead,
                    }
                }
            }
            None => lose(&mut statuses[member]),
        }
    }
    // One that was heard early may have fallen silent since, which must not count against its accusers.
    for accused in accusations.iter().map(|&[_, accused]| accused).collect::<BTreeSet<_>>() {
        if statuses[accused] == Status::Present && boards.read(accused, List::Suspects)?.is_none() {
            lose(&mut statuses[accused]);
        }
    }
    settle(accusations, &mut statuses);
    boards.resolve(&mut statuses).map(|()| Some(statuses))
}

/// Takes members out until none that is present finds another silent. Each accusation names who
/// does, and whom. The member in most of them goes first, then the more accused, then the higher.
fn settle(mut accusations: Vec<[usize; 2]>, statuses: &mut [Status]) {
    loop {
        accusations.retain(|pair| pair.iter().all(|&it| statuses[it] == Status::Present));
        let mut scores = HashMap::<usize, [usize; 2]>::new();
        for &[accuser, accused] in &accusations {
            scores.entry(accuser).or_default()[0] += 1;
            scores.entry(accused).or_default().iter_mut().for_each(|count| *count += 1);
        }
        let worst = scores.into_iter().max_by_key(|&(member, score)| (score, member));
        let Some((worst, _)) = worst else { return };
        statuses[worst] = Status::Silent;
    }
}

/// Whether `member` has decided on `verdict`. `None` if it is gone.
pub(crate) fn holds<R: Roll>(
    boards: &mut R,
    member: usize,
    verdict: &[Status],
) -> Result<Option<bool>, R::Error> {
    Ok(match boards.wait_for(member, Stage::Decided)? {
        Some(Stage::Decided) => boards.read(member, List::Verdict)?.map(|theirs| theirs == verdict),
        other => other.map(|_| false),
    })
}

/// Whether a quorum holds `verdict`. It asks every member, so it is for when the new team's first
/// collective call, which would show the same, has failed.
pub(crate) fn is_held_by_quorum<R: Roll>(
    boards: &mut R,
    own: usize,
    verdict: &[Status],
) -> Result<bool, R::Error> {
    let mut statuses = verdict.to_vec();
    for (member, status) in statuses.iter_mut().enumerate() {
        if member != own
            && *status == Status::Present
            && holds(boards, member, verdict)? != Some(true)
        {
            *status = Status::Silent;
        }
    }
    boards.resolve(&mut statuses).map(|()| has_quorum(&statuses))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excluded(accusations: &[[usize; 2]]) -> Vec<usize> {
        let mut statuses = [Status::Present; 5];
        settle(accusations.to_vec(), &mut statuses);
        (0..5).filter(|&member| statuses[member] != Status::Present).collect()
    }

    #[test]
    fn few_members_go_to_settle_who_is_silent() {
        assert_eq!(excluded(&[[2, 1]]), [1]);
        assert_eq!(excluded(&[[1, 2], [2, 1]]), [2]);
        assert_eq!(excluded(&[[1, 2], [2, 1], [3, 1]]), [1]);
        assert_eq!(excluded(&[[1, 2], [1, 3], [1, 4], [2, 1]]), [1]);
        assert_eq!(excluded(&[[3, 1], [4, 2]]), [1, 2]);
    }
}
