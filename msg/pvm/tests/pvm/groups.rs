//! Groups whose members race, leave and die.

use std::thread;

use farside_pvm::{Error, Filter, Result, Task, fold};

use crate::support::{await_end, number, number_from, role};

scenarios!(
    reductions_with_one_tag_do_not_mix,
    a_member_that_sent_and_left_still_counts,
    a_barrier_with_a_dead_member_fails_until_one_is_spawned,
    a_late_member_fails_too_after_another_has_given_up,
    a_replacement_that_never_joins_is_not_waited_for,
    counts_that_differ_are_refused,
);

fn members<const N: usize>() -> [Task; N] {
    std::array::from_fn(|instance| {
        let mut task = Task::enrol().unwrap();
        assert_eq!(task.group("g").join().unwrap() as usize, instance);
        task
    })
}

fn reductions_with_one_tag_do_not_mix() -> Result<()> {
    const HIGH: i64 = 1 << 40;
    let [mut root, mut second, mut third] = members();
    second.send(root.tid(), 1, &number(5))?;
    for (task, value) in [(&mut second, 10), (&mut third, 100)] {
        for round in 0..2 {
            task.group("g").reduce(0, 1, &mut [value + round * HIGH], fold::sum)?;
        }
    }
    for round in 0..2 {
        let mut sum = [1];
        root.group("g").reduce(0, 1, &mut sum, fold::sum)?;
        assert_eq!(sum, [111 + 2 * round * HIGH]);
    }
    assert_eq!(root.receive(Filter::ANY)?.unpack_one::<i32>()?, 5);
    Ok(())
}

fn a_member_that_sent_and_left_still_counts() -> Result<()> {
    let [mut first, mut root] = members();
    assert_eq!(first.group("g").gather(1, 1, &[1, 2])?, None);
    first.exit()?;
    assert_eq!(root.group("g").gather(1, 1, &[3, 4])?.unwrap(), [1, 2, 3, 4]);
    assert_eq!(root.group("g").gather(1, 1, &[5, 6])?.unwrap(), [5, 6]);
    Ok(())
}

fn a_barrier_with_a_dead_member_fails_until_one_is_spawned() -> Result<()> {
    let ([mut task], mut killer) = (members(), Task::enrol()?);
    let victim = task.spawn(&role("member"))?;
    number_from(&mut task, victim, 1)?;
    thread::scope(|scope| {
        scope.spawn(|| killer.signal(victim, libc::SIGKILL).unwrap());
        assert!(matches!(task.group("g").barrier(Some(2)), Err(Error::NoTask)));
    });
    await_end(&mut task, victim)?;
    assert!(matches!(task.group("g").barrier(Some(2)), Err(Error::NoTask)));

    let replacement = task.spawn(&role("member"))?;
    task.send(replacement, 1, &number(0))?;
    task.group("g").barrier(Some(2))
}

fn lose_a_member(task: &mut Task) -> Result<()> {
    let victim = task.spawn(&role("member"))?;
    number_from(task, victim, 1)?;
    task.signal(victim, libc::SIGKILL)?;
    await_end(task, victim)
}

fn a_late_member_fails_too_after_another_has_given_up() -> Result<()> {
    let [mut early, mut late] = members();
    lose_a_member(&mut early)?;
    assert!(matches!(early.group("g").barrier(Some(3)), Err(Error::NoTask)));
    early.exit()?;
    assert!(matches!(late.group("g").barrier(Some(3)), Err(Error::NoTask)));
    Ok(())
}

fn a_replacement_that_never_joins_is_not_waited_for() -> Result<()> {
    let [mut task] = members();
    lose_a_member(&mut task)?;
    task.spawn(&role("never enrols"))?;
    assert!(matches!(task.group("g").barrier(Some(2)), Err(Error::NoTask)));
    Ok(())
}

fn counts_that_differ_are_refused() -> Result<()> {
    let [mut root, mut other] = members();
    other.group("g").reduce(0, 1, &mut [1, 2], fold::max)?;
    assert!(matches!(root.group("g").reduce(0, 1, &mut [1], fold::max), Err(Error::Mismatch)));
    for task in [&mut root, &mut other] {
        let scattered = task.group("g").scatter(0, 1, &mut [0; 2], |_| &[1, 2, 3]);
        assert!(matches!(scattered, Err(Error::Mismatch)));
    }
    Ok(())
}
