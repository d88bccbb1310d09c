//! Which processors each rank may use.
//!
//! Shares are equal and disjoint, and two ranks share a physical core only if they must.

use std::{collections::BTreeMap, thread};

use farside_os::affinity::{self, Core};

/// The processors in the caller's affinity mask.
pub(super) struct Processors(Vec<usize>);

impl Processors {
    pub fn usable() -> Self {
        Self(affinity::usable())
    }

    pub fn count(&self) -> usize {
        match self.0.len() {
            0 => thread::available_parallelism().map_or(1, Into::into),
            count => count,
        }
    }

    /// The same for processes that compete for the same processors, even from different containers.
    pub fn identity(&self) -> String {
        format!("{}{:?}", farside_os::system::machine_id(), self.0)
    }

    /// One share for each rank, or none if the ranks do not fit.
    pub fn divide(&self, ranks: usize) -> Vec<Vec<usize>> {
        let mut cores = BTreeMap::<_, Vec<_>>::new();
        self.0.iter().for_each(|&cpu| cores.entry(Core::of(cpu)).or_default().push(cpu));
        shares(&cores.into_values().collect::<Vec<_>>(), ranks)
    }
}

/// `cores` lists each physical core's hardware threads.
fn shares(cores: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    if ranks <= cores.len() {
        return cores.chunks(cores.len() / ranks).take(ranks).map(<[_]>::concat).collect();
    }
    let mut threads: Vec<_> = (cores.iter().enumerate())
        .flat_map(|(core, cpus)| cpus.iter().enumerate().map(move |(nth, &cpu)| (nth, core, cpu)))
        .collect();
    let each = threads.len() / ranks;
    if each == 0 {
        return Vec::new();
    }
    // Use every core's first thread before any second, then give neighbours to neighbours.
    threads.sort_unstable();
    threads.truncate(each * ranks);
    threads.sort_unstable_by_key(|&(nth, core, _)| (core, nth));
    threads.chunks(each).map(|share| share.iter().map(|&(.., cpu)| cpu).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::shares;

    #[test]
    fn whole_cores_come_before_siblings() {
        let cores = [vec![0, 4], vec![1, 5], vec![2, 6], vec![3, 7]];
        assert_eq!(shares(&cores, 2), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(shares(&cores, 3), [[0, 4], [1, 5], [2, 6]]);
        assert_eq!(shares(&cores, 5), [[0], [4], [1], [2], [3]]);
        assert_eq!(shares(&cores, 8).concat(), [0, 4, 1, 5, 2, 6, 3, 7]);
        assert!(shares(&cores, 9).is_empty());
        assert!(shares(&[], 1).is_empty());
    }
}
