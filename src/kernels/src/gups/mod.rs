//! HPC Challenge's RandomAccess: each number of a random stream is xored into the word of a table
//! that its low bits index.

mod stream;

use std::ops::Range;

use farside_dsm::Op;
use farside_onesided::{
    Result, Team,
    array::{Array, Distribution},
};

use crate::{Error, Figure::Count, MAX_SIDE, Progress, Report, check_size, timed, total};

type Table = Array<u64, 1>;

const UPDATES_PER_WORD: usize = 4;
/// HPC Challenge's limit on a rank's pending updates.
const LOOK_AHEAD: usize = 1024;
/// How many updates a rank sends at a time in the check, which has no such rule.
const CHECKED_AT_ONCE: usize = 1 << 16;

/// Runs on a table of `words`, rounded down to a power of two.
pub fn run(team: &Team, words: usize, progress: Progress) -> Result<Report, Error> {
    check_size(words, MAX_SIDE * MAX_SIDE)?;
    let words = 1 << words.ilog2();
    let mut table = initial_table(team, words)?;
    let ((), seconds) = timed(team, || update(&mut table, progress))?;
    let errors = count_errors(&mut table, progress)?;
    Ok(Report {
        kernel: "gups",
        size: words,
        // HPC Challenge allows 1% of errors, for races. These updates are atomic.
        verified: errors == 0,
        seconds,
        work: (UPDATES_PER_WORD * words) as f64,
        unit: "GUP/s",
        details: vec![("errors", Count(errors))],
    })
}

fn initial_table(team: &Team, words: usize) -> Result<Table> {
    let mut table = Array::new(team, [words], &Distribution::block())?;
    table.fill_with(|[index]| index as u64)?;
    Ok(table)
}

fn own_words(table: &Table) -> Range<usize> {
    let [words] = table.partition().patch(table.team().rank()).expect("a block is one range");
    words
}

/// This rank's part of the stream, as pairs of a table index and a number.
fn own_updates(table: &Table) -> impl Iterator<Item = (usize, u64)> + use<> {
    let (own, mask) = (own_words(table), table.len() - 1);
    stream::numbers((UPDATES_PER_WORD * own.start) as u64)
        .take(UPDATES_PER_WORD * own.len())
        .map(move |number| (number as usize & mask, number))
}

fn update(table: &mut Table, progress: Progress) -> Result<()> {
    let batches = (UPDATES_PER_WORD * own_words(table).len()).div_ceil(LOOK_AHEAD);
    let mut updates = own_updates(table);
    table.lock_all(|table| {
        for batch in 0..batches {
            progress("gups", batch as f64 / batches as f64);
            for (index, number) in updates.by_ref().take(LOOK_AHEAD) {
                table.update([index], Op::Xor, number)?;
            }
            table.flush()?;
        }
        Ok(())
    })
}

/// Repeats every update, which undoes it, and counts the words that differ from their first value.
///
/// The repeats go by all-to-all, so that a bug in one-sided updates cannot cancel itself.
fn count_errors(table: &mut Table, progress: Progress) -> Result<usize> {
    let (team, partition) = (table.team().clone(), table.partition().clone());
    let (own, mask, mut updates) = (own_words(table), table.len() - 1, own_updates(table));
    let rounds = (UPDATES_PER_WORD * table.len().div_ceil(team.size())).div_ceil(CHECKED_AT_ONCE);
    let (mut buckets, mut counts) = (vec![Vec::new(); team.size()], vec![0; team.size()]);
    let mut part = table.local_mut()?;
    let words = part.as_mut_slice();
    for round in 0..rounds {
        progress("checking", round as f64 / rounds as f64);
        buckets.iter_mut().for_each(Vec::clear);
        for (index, number) in updates.by_ref().take(CHECKED_AT_ONCE) {
            buckets[partition.owner([index])?].push(number);
        }
        let sent: Vec<_> = buckets.iter().map(Vec::len).collect();
        team.all_to_all(&sent, &mut counts)?;
        let mut received = vec![0; counts.iter().sum()];
        team.all_to_all_uneven(&buckets.concat(), &sent, &mut received, &counts)?;
        for number in received {
            words[(number as usize & mask) - own.start] ^= number;
        }
    }
    total(&team, own.zip(words).filter(|(index, word)| **word != *index as u64).count())
}

#[cfg(test)]
mod tests {
    use farside_onesided::Job;

    use super::*;

    #[test]
    fn the_check_sees_no_updates_and_one_too_many() -> Result<()> {
        let job = Job::join()?;
        assert!(count_errors(&mut initial_table(&job, 1024)?, &|_, _| ())? > 256);
        let mut table = initial_table(&job, 1024)?;
        update(&mut table, &|_, _| ())?;
        table.lock_all(|table| table.update([7], Op::Xor, 7))?;
        assert_eq!(count_errors(&mut table, &|_, _| ())?, 1);
        Ok(())
    }
}
