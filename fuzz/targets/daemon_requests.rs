//! What a PVM daemon gets from its tasks, and from other daemons.

#![no_main]

use farside_pvm::decoders;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    decoders::task_requests(input);
    decoders::daemon_frames(input);
});
