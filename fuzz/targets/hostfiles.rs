//! The launcher's hostfiles, and the PVM daemon's.

#![no_main]

use farside::cluster::Hostfile;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(hosts) = Hostfile::parse(&String::from_utf8_lossy(input)) {
        for size in [1, 7] {
            let _ = hosts.place(size).inspect_err(|error| drop(error.to_string()));
        }
    }
    farside_pvm::decoders::host_file(input);
});
