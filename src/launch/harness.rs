//! Which test the calling thread runs, if any.

use std::{backtrace::Backtrace, thread};

use farside_os::process::ThreadId;

/// The function through which the standard test harness calls every test.
const HARNESS_FRAME: &str = " test::__rust_begin_short_backtrace";

/// The harness names each test's thread after it. Any program may name a thread, and must not be run
/// with the harness's arguments for that, so the name counts only if the harness is on the stack.
pub(super) fn current_test() -> Option<String> {
    let name = thread::current().name().filter(|_| !is_main_thread())?.to_owned();
    Backtrace::force_capture().to_string().contains(HARNESS_FRAME).then_some(name)
}

pub(super) fn is_main_thread() -> bool {
    ThreadId::current() == ThreadId::main()
}

#[test]
fn only_a_test_s_own_thread_runs_it() {
    // With one thread, the harness runs tests on the main one.
    let name = "launch::harness::only_a_test_s_own_thread_runs_it";
    assert_eq!(current_test().as_deref(), (!is_main_thread()).then_some(name));
    let impostor = thread::Builder::new().name(name.into()).spawn(current_test);
    assert_eq!(impostor.unwrap().join().unwrap(), None);
}
