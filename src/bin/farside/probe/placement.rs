//! Assigns ranks to the job's current slots, so that their traffic takes least time.
//!
//! That is a quadratic assignment problem. It is searched by threshold accepting: swaps are tried
//! in a fixed order, and one that makes things worse by less than a falling threshold is kept too.

use super::{links::Links, traffic::Traffic};

/// A smaller gain is within the noise of the timings.
const WORTH_MOVING: f64 = 0.95;
/// Bounds the search to a second or two.
const WORK: usize = 1 << 28;

#[derive(Debug)]
pub struct Proposal {
    /// By rank.
    pub hosts: Vec<String>,
    /// The sum over all pairs, as if one transfer went at a time.
    pub seconds_now: f64,
    pub seconds: f64,
}

struct Search<'a> {
    traffic: &'a Traffic,
    /// By the numbers of two hosts.
    seconds_per_byte: Vec<Vec<f64>>,
    /// The number of each rank's host.
    host_of: Vec<usize>,
}

impl Proposal {
    pub fn new(links: &Links, traffic: &Traffic) -> Self {
        let mut names = links.hosts.clone();
        names.sort_unstable();
        names.dedup();
        let host_of: Vec<_> =
            links.hosts.iter().map(|it| names.partition_point(|name| name < it)).collect();
        let seconds_per_byte = costs(links, &host_of, names.len());
        let mut search = Search { traffic, seconds_per_byte, host_of };
        let seconds_now = search.seconds();
        let (seconds, host_of) = search.best();
        match seconds < WORTH_MOVING * seconds_now {
            true => {
                let hosts = host_of.iter().map(|&host| names[host].clone()).collect();
                Self { hosts, seconds_now, seconds }
            }
            false => Self { hosts: links.hosts.clone(), seconds_now, seconds: seconds_now },
        }
    }
}

/// The median over the pairs of ranks on each pair of hosts.
fn costs(links: &Links, host_of: &[usize], hosts: usize) -> Vec<Vec<f64>> {
    let mut samples = vec![vec![Vec::new(); hosts]; hosts];
    for (from, to, link) in links.pairs() {
        samples[host_of[from]][host_of[to]].push(link.bytes_per_second.recip());
    }
    let median = |mut samples: Vec<f64>| {
        samples.sort_by(f64::total_cmp);
        samples.get(samples.len() / 2).copied().unwrap_or(0.0)
    };
    samples.into_iter().map(|row| row.into_iter().map(median).collect()).collect()
}

impl Search<'_> {
    fn cost(&self, from: usize, to: usize) -> f64 {
        self.traffic.bytes(from, to) * self.seconds_per_byte[self.host_of[from]][self.host_of[to]]
    }

    fn seconds(&self) -> f64 {
        let ranks = 0..self.host_of.len();
        ranks.clone().map(|from| ranks.clone().map(|to| self.cost(from, to)).sum::<f64>()).sum()
    }

    /// The time of the traffic to and from ranks `a` and `b`.
    fn seconds_of(&self, a: usize, b: usize) -> f64 {
        let with = |it| self.cost(a, it) + self.cost(it, a) + self.cost(b, it) + self.cost(it, b);
        (0..self.host_of.len()).map(with).sum::<f64>() - self.cost(a, b) - self.cost(b, a)
    }

    fn best(&mut self) -> (f64, Vec<usize>) {
        let (ranks, mut seconds) = (self.host_of.len(), self.seconds());
        let mut best = (seconds, self.host_of.clone());
        let sweeps = (WORK / (4 * ranks.pow(3))).clamp(8, 400);
        let initial_threshold = 4.0 * seconds / ranks as f64;
        for sweep in 0..sweeps {
            let threshold = initial_threshold * 1e-3_f64.powf(sweep as f64 / (sweeps - 2) as f64);
            let threshold = if sweep + 2 < sweeps { threshold } else { 0.0 };
            for (a, b) in (0..ranks).flat_map(|a| (0..a).map(move |b| (a, b))) {
                let [a, b] = [a, b].map(|rank| (rank + sweep) % ranks);
                if self.host_of[a] == self.host_of[b] {
                    continue;
                }
                let before = self.seconds_of(a, b);
                self.host_of.swap(a, b);
                match self.seconds_of(a, b) - before {
                    loss if loss < threshold => seconds += loss,
                    _ => self.host_of.swap(a, b),
                }
                if seconds < best.0 {
                    best = (seconds, self.host_of.clone());
                }
            }
        }
        self.host_of = best.1;
        (self.seconds(), self.host_of.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_slow_link(from: char, to: char) -> f64 {
        match (from.min(to), from.max(to)) {
            ('a', 'b') => 1e7,
            _ if from == to => 1e10,
            _ => 1e9,
        }
    }

    /// Each rank sends a gigabyte to the one `step` further on, if there is one.
    fn chain(ranks: usize, step: usize) -> Traffic {
        let row = |from| (0..ranks).map(|to| f64::from(to == from + step) * 1e9).collect();
        Traffic((0..ranks).map(row).collect())
    }

    #[test]
    fn a_chain_is_cut_twice_and_kept_off_the_slow_link() {
        for hosts in ["aabbcc", "abcabcabcabc", "aaaabbbbcccc"] {
            let proposal =
                Proposal::new(&Links::synthetic(hosts, one_slow_link), &chain(hosts.len(), 1));
            let least = 2.0 + 0.1 * (hosts.len() - 3) as f64;
            assert!((proposal.seconds - least).abs() < 1e-9, "{proposal:?}");
            assert_eq!(proposal.hosts[hosts.len() / 2], "c");
        }
    }

    #[test]
    fn a_good_placement_and_one_without_traffic_stay() {
        let links = Links::synthetic("aaccbb", one_slow_link);
        for traffic in [chain(6, 1), chain(6, 6)] {
            assert_eq!(Proposal::new(&links, &traffic).hosts, links.hosts);
        }
    }
}
