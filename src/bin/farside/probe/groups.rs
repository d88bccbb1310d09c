//! Groups of near ranks: single-linkage clusters, cut wherever the distance jumps.

use super::links::Links;

/// The distance of two ranks is the time for this many bytes, in the slower direction.
const TYPICAL_BYTES: f64 = 65_536.0;
/// The ratio of distances that starts a new level. Timings of similar links differ by less.
const JUMP: f64 = 3.0;

/// The ranks, divided into groups.
pub type Level = Vec<Vec<usize>>;

/// From the nearest groups to the widest.
pub fn levels(links: &Links) -> Vec<Level> {
    let ns = |from: usize, to: usize| {
        let link = &links.links[from][to];
        link.latency_ns + TYPICAL_BYTES / link.bytes_per_second * 1e9
    };
    let pairs = links.pairs().filter(|(a, b, _)| a < b);
    let mut pairs: Vec<_> = pairs.map(|(a, b, _)| (ns(a, b).max(ns(b, a)), a, b)).collect();
    pairs.sort_by(|x, y| x.0.total_cmp(&y.0));

    // Each rank is labelled with the lowest of its group.
    let mut labels: Vec<_> = (0..links.hosts.len()).collect();
    let (mut levels, mut last) = (Vec::new(), f64::INFINITY);
    for (distance, a, b) in pairs {
        let (kept, merged) = (labels[a].min(labels[b]), labels[a].max(labels[b]));
        if kept != merged {
            if distance > JUMP * last {
                levels.push(groups(&labels));
            }
            labels.iter_mut().filter(|label| **label == merged).for_each(|label| *label = kept);
            last = distance;
        }
    }
    levels
}

fn groups(labels: &[usize]) -> Level {
    let ranks = 0..labels.len();
    let group = |label| ranks.clone().filter(|&rank| labels[rank] == label).collect();
    ranks.clone().filter(|&rank| labels[rank] == rank).map(group).collect()
}

#[test]
fn hosts_and_racks_are_found_and_noise_is_not() {
    let racks = Links::synthetic("abcdabcd", |from, to| match (from, to) {
        _ if from == to => 1e10 + 1e9 * f64::from(from as u8 - b'a'),
        ('a' | 'b', 'a' | 'b') | ('c' | 'd', 'c' | 'd') => 1e9,
        _ => 1e8,
    });
    let hosts = vec![vec![0, 4], vec![1, 5], vec![2, 6], vec![3, 7]];
    assert_eq!(levels(&racks), [hosts, vec![vec![0, 1, 4, 5], vec![2, 3, 6, 7]]]);
    assert!(
        levels(&Links::synthetic("aab", |from, to| if from == to { 2e9 } else { 1e9 })).is_empty()
    );
}
