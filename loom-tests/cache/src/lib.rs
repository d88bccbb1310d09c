//! The cache's protocol, over all interleavings of a few ranks that each have room for one block.
//!
//! A rank makes the calls of its repertoire in any order and any number of times. Only the number
//! of stores is bounded, and that keeps the states finite. Run with `--nocapture` to count them.
//!
//! States are remembered by a 64-bit hash, so a rare collision would hide one.

#![cfg(test)]

#[allow(dead_code, reason = "the rest is used by the crate that ships it")]
#[path = "../../../onesided/src/cache/protocol/mod.rs"]
mod cache;
mod explorer;
mod fabric;
mod rank;

use self::{
    May::{Acquire, Load, Release, Store},
    explorer::{Counterexample, Fault, explore},
};

const BLOCK_LEN: usize = 2;

/// A call that a rank may make. An element is named by its home and its index there.
#[derive(Clone, Copy)]
enum May {
    Load(usize, usize),
    Store(usize, usize),
    Release,
    Acquire,
}

struct Scenario {
    /// How many blocks each rank is home to.
    blocks: &'static [usize],
    ranks: &'static [&'static [May]],
    /// By all ranks together.
    stores: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mutation {
    WritesBackWholeBlocks,
    ReadsTheListBeforeItsPutsLand,
    ReusesABlockBeforeItsPutsLand,
    FetchesBeforeItHasJoined,
    WriterEmptiesTheList,
    ReleasesBeforeItsNoticesLand,
    SetsTheSummaryFirst,
    ClearsNoticesAfterReadingThem,
    TakesOthersOffTheList,
    StaysOnTheList,
}

/// Two ranks do anything to one block.
const ONE_BLOCK: Scenario = {
    const ALL: &[May] = &[Load(0, 0), Load(0, 1), Store(0, 0), Store(0, 1), Release, Acquire];
    Scenario { blocks: &[1, 0], ranks: &[ALL, ALL], stores: 3 }
};

/// Two ranks do anything to an element in each of two blocks, which take turns in the cache.
const TWO_HOMES: Scenario = {
    const ALL: &[May] = &[Load(0, 0), Load(1, 0), Store(0, 0), Store(1, 0), Release, Acquire];
    Scenario { blocks: &[1, 1], ranks: &[ALL, ALL], stores: 2 }
};

/// One rank writes to two blocks of one home, and so releases early.
const ONE_HOME: Scenario = Scenario {
    blocks: &[0, 2],
    ranks: &[
        &[Store(1, 0), Store(1, 1), Store(1, 2), Load(1, 0), Release],
        &[Load(1, 0), Load(1, 2), Acquire],
    ],
    stores: 3,
};

/// Two ranks write to the halves of a block that a third reads.
const TWO_WRITERS: Scenario = Scenario {
    blocks: &[0, 0, 1],
    ranks: &[&[Store(2, 0), Release], &[Store(2, 1), Release], &[Load(2, 0), Load(2, 1), Acquire]],
    stores: 3,
};

/// One rank writes to a block that two others read. One of them rolls it out.
const TWO_READERS: Scenario = Scenario {
    blocks: &[1, 1, 0],
    ranks: &[&[Load(0, 0), Acquire], &[Load(0, 0), Load(1, 0), Acquire], &[Store(0, 0), Release]],
    stores: 2,
};

/// Three ranks pass an element round, as under a lock.
const MIGRATION: Scenario = {
    const ALL: &[May] = &[Load(0, 0), Store(0, 0), Release, Acquire];
    Scenario { blocks: &[1, 0, 0], ranks: &[ALL, ALL, ALL], stores: 2 }
};

macro_rules! holds {
    ($($name:ident: $scenario:ident),+ $(,)?) => {$(
        #[test]
        fn $name() {
            match explore(&$scenario, None) {
                Ok(states) => println!("{}: {states} states", stringify!($scenario)),
                Err(Counterexample { fault, steps }) => panic!("{fault:?} after {steps:?}"),
            }
        }
    )+};
}

holds! {
    two_ranks_share_a_block: ONE_BLOCK,
    two_ranks_roll_blocks_out: TWO_HOMES,
    a_writer_releases_early: ONE_HOME,
    two_writers_share_a_block_with_a_reader: TWO_WRITERS,
    a_writer_invalidates_two_readers: TWO_READERS,
    three_ranks_pass_an_element_round: MIGRATION,
}

#[test]
fn every_mutation_is_caught() {
    use self::{Fault::*, Mutation::*};

    for (mutation, scenario, expected) in [
        (WritesBackWholeBlocks, &TWO_WRITERS, LostWrite),
        (ReadsTheListBeforeItsPutsLand, &ONE_BLOCK, StaleRead),
        (ReusesABlockBeforeItsPutsLand, &TWO_HOMES, StaleRead),
        (FetchesBeforeItHasJoined, &ONE_BLOCK, StaleRead),
        (WriterEmptiesTheList, &TWO_WRITERS, StaleRead),
        (ReleasesBeforeItsNoticesLand, &ONE_BLOCK, StaleRead),
        (SetsTheSummaryFirst, &ONE_BLOCK, StaleRead),
        (ClearsNoticesAfterReadingThem, &ONE_BLOCK, StaleRead),
        (TakesOthersOffTheList, &TWO_READERS, StaleRead),
        (StaysOnTheList, &TWO_READERS, NeedlessSharer),
    ] {
        let found = explore(scenario, Some(mutation));
        assert_eq!(found.map_err(|it| it.fault), Err(expected), "{mutation:?}");
    }
}
