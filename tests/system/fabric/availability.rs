//! What is said when the transport cannot be had.

use std::{env, process::Command};

use farside::{
    Result, Transport,
    dsm::{self, Config, Key, Node},
};

use super::{Provider, apart, exchange, node};

fn complaint(change: impl FnOnce(&mut Config)) -> String {
    let mut config = Config::new(Key::random().unwrap());
    config.transport = Transport::Fabric;
    change(&mut config);
    match Node::new(config) {
        Err(dsm::Error::Unavailable { transport: Transport::Fabric, reason, .. }) => reason,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[test]
fn what_is_missing_is_named_with_its_remedy() -> Result<()> {
    Provider::Tcp.in_a_process(|| {
        let said = [
            complaint(|config| config.libfabric = Some("/no/libfabric.so".into())),
            complaint(|config| config.libfabric = Some("libm.so.6".into())),
            complaint(|config| config.fabric_provider = Some("pigeon".into())),
            complaint(|config| config.fabric_provider = Some("nul\0".into())),
            complaint(|config| config.fabric_domain = Some("mlx9_9".into())),
        ];
        let expected = [
            ["/no/libfabric.so", "FARSIDE_LIBFABRIC"],
            ["no symbol fi_getinfo", "FARSIDE_LIBFABRIC"],
            ["`pigeon`", "fi_info"],
            ["no provider", "fi_info"],
            ["`mlx9_9`", "FARSIDE_FABRIC_DOMAIN"],
        ];
        for (said, expected) in said.iter().zip(expected) {
            assert!(expected.iter().all(|part| said.contains(part)), "{said}");
        }
    })
}

#[test]
fn nodes_on_different_providers_are_told_so() -> Result<()> {
    Provider::Tcp.in_a_process(|| {
        let mut config = Config::new(Key::from_bytes([7; 32]));
        (config.transport, config.fabric_provider) = (Transport::Fabric, Some("shm".into()));
        let other = Node::new(config).unwrap();
        let segment = other.export(8).unwrap();
        let said = node().import(&segment.handle()).unwrap_err().to_string();
        assert!(said.contains("another provider"), "{said}");
    })
}

#[test]
fn doctor_says_how_libfabric_would_find_the_provider() {
    let mut doctor = Command::new(env!("CARGO_BIN_EXE_farside"));
    let report = doctor.arg("doctor").env_remove("FI_PROVIDER_PATH").output().unwrap().stdout;
    let report = String::from_utf8(report).unwrap();
    let line = report.lines().find(|line| line.starts_with("provider  no ")).expect(&report);
    assert!(line.contains("FI_PROVIDER_PATH"), "{line}");
}

#[test]
fn doctor_tries_it_and_says_that_it_is_not_encrypted() {
    let line = |provider: &str| {
        let mut doctor = Command::new(env!("CARGO_BIN_EXE_farside"));
        let output = doctor.arg("doctor").env("FARSIDE_FABRIC_PROVIDER", provider).output();
        let report = String::from_utf8(output.unwrap().stdout).unwrap();
        report
            .lines()
            .find_map(|line| line.strip_prefix("fabric"))
            .expect(&report)
            .trim()
            .to_owned()
    };
    let (found, missing) = (line("shm"), line("pigeon"));
    let parts = ["yes ", "VIRT_ADDR", "no RDMA hardware", "not encrypted"];
    assert!(parts.iter().all(|part| found.contains(part)), "{found}");
    assert!(missing.starts_with("no ") && missing.contains("`pigeon`"), "{missing}");
}

#[test]
fn keys_are_random_where_the_provider_lets_us_choose() -> Result<()> {
    apart(Provider::Strict.launch(2), 2, 2).env("STRICT_OWN_KEYS", "1").run(exchange)
}
