//! Put with signal, and waiting on a word.

use std::{
    thread,
    time::{Duration, Instant},
};

use farside_dsm::{Error, Op};

use crate::support::{Fabric, contents, in_parallel, let_others_sleep, pattern};

on_every_fabric!(
    whoever_sees_a_signal_sees_its_data,
    a_sleeper_waits_for_the_value_that_it_asked_for,
    a_wait_ends_at_its_deadline,
    a_bad_word_is_refused_before_the_put,
);

fn whoever_sees_a_signal_sees_its_data(fabric: Fabric) {
    let nodes = fabric.nodes::<2>();
    let segments = nodes.each_ref().map(|node| node.export(8 + 100_000).unwrap());
    in_parallel(&nodes, |me, node| {
        let (own, other) = (&segments[me], node.import(&segments[1 - me].handle()).unwrap());
        for turn in 1..=200 {
            let data = pattern([1, 8, 1500, 100_000][turn / 2 % 4], turn);
            if turn % 2 == me {
                other.put_signal(8, &data, 0, turn as u64).unwrap();
            } else {
                own.wait(0, |word| word == turn as u64, &[], None).unwrap();
                assert!(contents(own)[8..].starts_with(&data), "turn {turn}");
            }
        }
    });
}

fn a_sleeper_waits_for_the_value_that_it_asked_for(fabric: Fabric) {
    let pair = fabric.pair(8);
    thread::scope(|scope| {
        let sleeper = scope.spawn(|| pair.segment.wait(0, |word| word > 10, &[], None));
        for _ in 0..3 {
            let_others_sleep();
            pair.remote.signal(0, Op::Sum, 4).unwrap();
        }
        assert_eq!(sleeper.join().unwrap().unwrap(), 12);
    });
}

fn a_wait_ends_at_its_deadline(fabric: Fabric) {
    let pair = fabric.pair(8);
    for millis in [0, 1, 70] {
        let deadline = Instant::now() + Duration::from_millis(millis);
        assert_fails!(pair.segment.wait(0, |word| word == 1, &[], Some(deadline)), Error::TimedOut);
        assert!(Instant::now() >= deadline);
        // A word that is ready wins over a deadline that has passed.
        assert_eq!(pair.segment.wait(0, |word| word == 0, &[], Some(deadline)).unwrap(), 0);
    }
}

fn a_bad_word_is_refused_before_the_put(fabric: Fabric) {
    let pair = fabric.pair(20);
    for word in [4, 16, 24, usize::MAX - 7] {
        assert_fails!(pair.remote.put_signal(0, b"data", word, 1), Error::OutOfBounds { .. });
        assert_fails!(pair.remote.signal(word, Op::Sum, 1), Error::OutOfBounds { .. });
    }
    for word in [4, 24, usize::MAX - 7] {
        assert_fails!(pair.segment.wait(word, |_| true, &[], None), Error::OutOfBounds { .. });
    }
    // A narrow scalar at the segment's end can be waited for.
    assert_eq!(pair.segment.wait(16, |_| true, &[], None).unwrap(), 0);
    assert_fails!(pair.remote.put_signal(18, b"data", 0, 1), Error::OutOfBounds { .. });
    pair.remote.flush().unwrap();
    assert_eq!(contents(&pair.segment), [0; 20]);
}
