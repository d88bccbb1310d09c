//! PVM's message buffers, in each encoding.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| farside_pvm::decoders::buffer(input));
