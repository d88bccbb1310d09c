//! What correct programs can rely on, tested with real processes on every fabric.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

macro_rules! test_under_checker {
    ($run:expr) => {
        #[test]
        #[ignore = "in the full matrix"]
        fn checked() {
            ($run)($crate::support::Fabric::Checked)
        }
    };
}

mod heap;
mod rma;
mod teams;
mod windows;
