//! This machine's RDMA adapters, read from sysfs without loading anything.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// What carries an offer's reads and writes, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Network {
    /// InfiniBand, Omni-Path, EFA, Slingshot or Aries.
    Dedicated,
    /// RoCE or iWARP, whose packets share switches with other traffic.
    Ethernet,
    /// No adapter does the RMA.
    Software,
}

impl Network {
    /// RMA is not encrypted, so on Ethernet it takes the user's consent.
    pub(super) fn suits_auto(self, is_trusted: bool) -> bool {
        self == Self::Dedicated || self == Self::Ethernet && is_trusted
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Medium {
    pub(super) network: Network,
    /// In Gbit/s, or 0 if it is not known.
    pub(super) rate: u32,
}

/// The physical adapters that have an active port, by name.
#[derive(Debug)]
pub(super) struct Adapters(Vec<(String, Medium)>);

impl Adapters {
    pub(super) fn find() -> Self {
        Self::listed_in("/sys/class".as_ref())
    }

    /// InfiniBand, RoCE, iWARP, Omni-Path and EFA are all of one class, and Slingshot has its own.
    fn listed_in(classes: &Path) -> Self {
        let slingshot = Medium { network: Network::Dedicated, rate: 0 };
        let adapters = entries(classes.join("infiniband"))
            .filter_map(|it| medium_of(&it).map(|medium| (it, medium)))
            .chain(entries(classes.join("cxi")).map(|it| (it, slingshot)))
            .filter_map(|(it, medium)| Some((it.file_name()?.to_str()?.into(), medium)));
        Self(adapters.collect())
    }

    pub(super) fn best(&self) -> Network {
        self.0.iter().map(|(_, medium)| medium.network).min().unwrap_or(Network::Software)
    }

    /// `provider` may be a stack, such as `verbs;ofi_rxm`. `domain` is an adapter's name, perhaps
    /// with a suffix, as in `mlx5_0-xrc`.
    pub(super) fn medium(&self, provider: &str, domain: &str) -> Medium {
        let names = [domain, domain.rsplit_once('-').map_or(domain, |(name, _)| name)];
        let adapter = names.iter().find_map(|name| self.0.iter().find(|it| it.0 == *name));
        let software = Medium { network: Network::Software, rate: 0 };
        let medium = adapter.map_or(software, |(_, medium)| *medium);
        // `ofi_rxd` emulates RMA with datagrams, and `ucx` needs `FI_MR_RAW` for its keys.
        match provider.strip_suffix(";ofi_rxm").unwrap_or(provider) {
            "verbs" | "psm3" => medium,
            "efa" | "cxi" | "opx" | "psm2" | "gni" => {
                Medium { network: Network::Dedicated, ..medium }
            }
            _ => software,
        }
    }
}

/// `None` if no port is active, or for an emulation such as soft RoCE, which has no `device`.
fn medium_of(adapter: &Path) -> Option<Medium> {
    let medium = |port: PathBuf| {
        let read = |name| fs::read_to_string(port.join(name)).ok();
        read("state").filter(|state| state.contains("ACTIVE"))?;
        let is_ethernet = read("link_layer").is_none_or(|layer| layer.trim() == "Ethernet");
        let rate = read("rate").and_then(|rate| rate.split([' ', '.']).next()?.parse().ok());
        let network = if is_ethernet { Network::Ethernet } else { Network::Dedicated };
        Some(Medium { network, rate: rate.unwrap_or(0) })
    };
    // An offer does not say which port it uses, so the worst counts.
    let worst =
        entries(adapter.join("ports")).filter_map(medium).max_by_key(|medium| medium.network);
    worst.filter(|_| adapter.join("device").exists())
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::{Network::*, *};
    use crate::NodeId;

    #[test]
    fn an_offer_is_judged_by_its_provider_and_its_adapter() {
        let classes = std::env::temp_dir().join(NodeId::random().unwrap().to_string());
        let add = |name: &str, port: u8, state: &str, layer: &str| {
            let adapter = classes.join("infiniband").join(name);
            let port = adapter.join(format!("ports/{port}"));
            fs::create_dir_all(&port).unwrap();
            for (file, text) in [("state", state), ("link_layer", layer), ("rate", "200 Gb/sec")] {
                fs::write(port.join(file), format!("{text}\n")).unwrap();
            }
            if !name.starts_with("rxe") {
                fs::create_dir_all(adapter.join("device")).unwrap();
            }
            Adapters::listed_in(&classes).best()
        };
        let best = [
            add("rxe0", 1, "4: ACTIVE", "Ethernet"),
            add("down", 1, "1: DOWN", "InfiniBand"),
            add("mixed", 1, "4: ACTIVE", "Ethernet"),
            add("mixed", 2, "4: ACTIVE", "InfiniBand"),
            add("roce", 1, "4: ACTIVE", "Ethernet"),
            add("ib", 1, "4: ACTIVE", "InfiniBand"),
        ];
        let adapters = Adapters::listed_in(&classes);
        fs::remove_dir_all(&classes).unwrap();
        assert_eq!(best, [Software, Software, Ethernet, Ethernet, Ethernet, Dedicated]);
        assert_eq!(adapters.medium("verbs", "ib-xrc"), Medium { network: Dedicated, rate: 200 });
        for (provider, domain, network) in [
            ("verbs;ofi_rxm", "ib", Dedicated),
            ("verbs;ofi_rxm", "roce", Ethernet),
            ("verbs;ofi_rxm", "mixed", Ethernet),
            ("verbs;ofi_rxm", "rxe0", Software),
            ("verbs;ofi_rxd", "ib-dgram", Software),
            ("psm3", "roce", Ethernet),
            ("psm3", "eth0", Software),
            ("ucx", "ib", Software),
            ("tcp;ofi_rxm", "ib", Software),
            ("efa", "rdmap0s6-rdm", Dedicated),
            ("cxi", "cxi0", Dedicated),
        ] {
            assert_eq!(
                adapters.medium(provider, domain).network,
                network,
                "{provider} on {domain}"
            );
        }
    }
}
