//! The choice of each host's address, by a trial among the hosts' first ranks, their *leaders*.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use farside_dsm::{
    Config,
    probing::{self, Card, Findings, Interfaces, Prober},
};

use super::exchange::{Decision, KeyValueExchange};
use crate::{Result, error::refusal};

/// The longest trial. There are more if it takes more.
const TRIAL: Duration = Duration::from_millis(250);

/// What a rank that decides knows of the hosts, in the order of their leaders.
#[derive(Default)]
struct Hosts {
    leaders: Vec<usize>,
    names: Vec<String>,
    cards: Vec<Card>,
}

/// `leader` is the first rank on this one's host. Collective.
pub(super) fn choose_interface(
    exchange: &mut KeyValueExchange<'_>,
    config: &Config,
    leader: usize,
) -> Result<IpAddr> {
    let prober = (leader == exchange.rank).then(|| open_prober(config)).transpose()?;
    let report = prober.as_ref().map(|it| (farside_os::system::host_name(), it.card().clone()));
    let mut hosts = Hosts::default();
    exchange.round(&report, |reports| Ok(hosts.enrol(reports)))?;
    let witnesses: Vec<Card> = exchange.answer(leader)?;
    let give_up = Instant::now() + config.peer_timeout / 2;
    loop {
        let findings = prober.as_ref().map(|prober| prober.trial(&witnesses, TRIAL));
        let report = (findings.unwrap_or_default(), Instant::now() >= give_up);
        if exchange.round(&report, |reports| hosts.choose(&reports))? {
            let interface = exchange.answer(leader)?;
            // The leader's ports are free before any rank here needs one.
            drop(prober);
            return exchange.agree().map(|()| interface);
        }
    }
}

fn open_prober(config: &Config) -> Result<Prober> {
    Ok(Prober::open(&config.key, &Interfaces::from_env()?.addresses()?, config.ports.clone())?)
}

impl Hosts {
    /// Answers each leader with its witnesses' cards.
    fn enrol(&mut self, reports: Vec<Option<(String, Card)>>) -> Decision<(), Vec<Card>> {
        let mut answers = Vec::new();
        for (rank, report) in reports.into_iter().enumerate() {
            let Some((name, card)) = report else { continue };
            let witnesses = probing::witnesses(self.cards.len()).into_iter();
            answers.push((rank, witnesses.map(|host| self.cards[host].clone()).collect()));
            self.leaders.push(rank);
            self.names.push(name);
            self.cards.push(card);
        }
        Decision { for_all: (), answers }
    }

    /// Answers each leader with its address, or decides that all try again, until rank 0 is late.
    fn choose(&self, reports: &[(Findings, bool)]) -> Result<Decision<bool, IpAddr>> {
        let findings: Vec<_> = self.leaders.iter().map(|&rank| reports[rank].0.clone()).collect();
        match probing::choose(&self.cards, &findings) {
            Ok(addresses) => {
                let answers = self.leaders.iter().copied().zip(addresses).collect();
                Ok(Decision { for_all: true, answers })
            }
            Err(_) if !reports[0].1 => Ok(Decision { for_all: false, answers: Vec::new() }),
            Err(impasse) => Err(refusal(impasse.explain(&self.cards, |it| self.names[it].clone()))),
        }
    }
}
