//! What a master hears of a worker that fails.

use farside_pvm::{Error, Filter, Result, Task};

use crate::support::{await_end, number, role};

scenarios!(a_panic_ends_a_receive_from_anyone, a_watched_worker_s_failure_is_no_error);

fn a_panic_ends_a_receive_from_anyone() -> Result<()> {
    let mut task = Task::enrol()?;
    let worker = task.spawn(&role("panics"))?;
    let Err(Error::TaskFailed { tid, reason, .. }) = task.receive(Filter::ANY) else { panic!() };
    assert!(tid == worker && reason.contains("out of cheese"), "{reason}");
    task.send(task.tid(), 1, &number(0))?;
    task.receive(Filter::ANY).map(drop)
}

fn a_watched_worker_s_failure_is_no_error() -> Result<()> {
    let mut task = Task::enrol()?;
    let worker = task.spawn(&role("panics when told"))?;
    task.notify(&[worker], 7)?;
    task.send(worker, 1, &number(0))?;
    assert_eq!(task.receive(Filter::ANY)?.header().tag, 7);
    let other = task.spawn(&role("burst"))?;
    assert_eq!(task.receive(Filter::ANY)?.header().source, other);
    await_end(&mut task, other)
}
