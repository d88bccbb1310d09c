//! Collectives that work within each host, and between hosts through one rank of each.

use std::ops::Range;

use farside_os::cpu::copy;
use farside_runtime::Result;

use super::{
    exchange::{Arrival, zeroed},
    schedule::{Exchange, Schedule},
    subgroup::{LARGE_BLOCK, Subgroup},
};
use crate::team::{
    blocks::{Blocks, split},
    fold::Fold,
};

struct Levels {
    /// The ranks of this host. Its root leads it.
    host: Subgroup,
    /// The leader of each host, if this rank is one and there are several.
    leaders: Option<Subgroup>,
    spans_hosts: bool,
}

impl Levels {
    /// `root` leads its host, and the leaders. Any other host is led by its lowest rank.
    fn new(schedule: &Schedule<'_, impl Exchange>, root: usize) -> Self {
        let group = |ranks: Vec<usize>| {
            let find = |wanted| ranks.iter().position(|&rank| rank == wanted);
            let (place, root) = (find(schedule.rank)?, find(root).unwrap_or(0));
            Some(Subgroup { ranks, place, root })
        };
        let hosts = || schedule.topology.hosts();
        let own = hosts().find(|host| host.contains(&schedule.rank));
        let leaders = hosts().map(|host| if host.contains(&root) { root } else { host[0] });
        let spans_hosts = hosts().len() > 1;
        Self {
            host: own.and_then(|host| group(host.to_vec())).expect("every rank is on a host"),
            leaders: group(leaders.collect()).filter(|_| spans_hosts),
            spans_hosts,
        }
    }

    /// One level of all ranks, if going host by host would fold them in a wrong order.
    fn for_fold(schedule: &Schedule<'_, impl Exchange>, root: usize, fold: &Fold<'_>) -> Self {
        if fold.commutes || schedule.topology.is_in_order() {
            return Self::new(schedule, root);
        }
        let host = Subgroup { ranks: (0..schedule.size).collect(), place: schedule.rank, root };
        Self { host, leaders: None, spans_hosts: false }
    }
}

/// Where the ranks' blocks lie in a buffer that holds them host by host.
struct HostOrder {
    by_rank: Vec<Range<usize>>,
    /// The cuts between the ranks of this host.
    host: Vec<usize>,
    /// The cuts between hosts.
    hosts: Vec<usize>,
}

impl HostOrder {
    fn new(schedule: &Schedule<'_, impl Exchange>, blocks: Blocks<'_>) -> Self {
        let mut order = Self { by_rank: vec![0..0; schedule.size], host: vec![], hosts: vec![0] };
        let mut end = 0;
        for host in schedule.topology.hosts() {
            for &rank in host {
                order.by_rank[rank] = end..end + blocks.of(rank).len();
                end = order.by_rank[rank].end;
            }
            if host.contains(&schedule.rank) {
                let starts = host.iter().map(|&rank| order.by_rank[rank].start);
                order.host = starts.chain([end]).collect();
            }
            order.hosts.push(end);
        }
        order
    }

    fn unpack(&self, by_host: &[u8], blocks: Blocks<'_>, all: &mut [u8]) {
        for (rank, bytes) in self.by_rank.iter().enumerate() {
            copy::slice(&mut all[blocks.of(rank)], &by_host[bytes.clone()]);
        }
    }
}

impl<E: Exchange> Schedule<'_, E> {
    pub(in crate::team) async fn broadcast(&self, root: usize, data: &mut [u8]) -> Result<()> {
        let levels = Levels::new(self, root);
        if let Some(leaders) = &levels.leaders {
            leaders.broadcast(self, data).await?;
        }
        levels.host.broadcast(self, data).await
    }

    pub(in crate::team) async fn reduce(
        &self,
        root: usize,
        data: &mut [u8],
        fold: &Fold<'_>,
    ) -> Result<()> {
        let mut scratch;
        let data = if self.rank == root {
            data
        } else {
            scratch = zeroed(data.len())?;
            copy::slice(&mut scratch, data);
            &mut scratch[..]
        };
        let levels = Levels::for_fold(self, root, fold);
        levels.host.reduce(self, data, fold).await?;
        if let Some(leaders) = &levels.leaders {
            leaders.reduce(self, data, fold).await?;
        }
        Ok(())
    }

    pub(in crate::team) async fn allreduce(&self, data: &mut [u8], fold: &Fold<'_>) -> Result<()> {
        let levels = Levels::for_fold(self, 0, fold);
        if !levels.spans_hosts {
            return levels.host.allreduce(self, data, fold).await;
        }
        levels.host.reduce(self, data, fold).await?;
        if let Some(leaders) = &levels.leaders {
            leaders.allreduce(self, data, fold).await?;
        }
        levels.host.broadcast(self, data).await
    }

    pub(in crate::team) async fn gather(
        &self,
        root: usize,
        blocks: Blocks<'_>,
        own: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        let (rank, size) = (self.rank, self.size);
        let total = blocks.span(0..size).len();
        // The root's link is the limit then, and relaying would only add copies.
        if total / size >= LARGE_BLOCK {
            if rank != root {
                return self.send(root, own, Arrival::Direct).await;
            }
            copy::slice(&mut all[blocks.of(rank)], own);
            for other in (0..size).filter(|&other| other != root) {
                self.receive(other, &mut all[blocks.of(other)], Arrival::Direct).await?;
            }
            return Ok(());
        }
        let (levels, order) = (Levels::new(self, root), HostOrder::new(self, blocks));
        let mut by_host = zeroed(total)?;
        copy::slice(&mut by_host[order.by_rank[rank].clone()], own);
        levels.host.gather(self, Blocks::Cut(&order.host), &mut by_host).await?;
        if let Some(leaders) = &levels.leaders {
            leaders.gather(self, Blocks::Cut(&order.hosts), &mut by_host).await?;
        }
        if rank == root {
            order.unpack(&by_host, blocks, all);
        }
        Ok(())
    }

    pub(in crate::team) async fn scatter(
        &self,
        root: usize,
        blocks: Blocks<'_>,
        all: &[u8],
        own: &mut [u8],
    ) -> Result<()> {
        let (rank, size) = (self.rank, self.size);
        let total = blocks.span(0..size).len();
        if total / size >= LARGE_BLOCK {
            if rank != root {
                return self.receive(root, own, Arrival::Direct).await;
            }
            copy::slice(own, &all[blocks.of(rank)]);
            for other in (0..size).filter(|&other| other != root) {
                self.send(other, &all[blocks.of(other)], Arrival::Direct).await?;
            }
            return Ok(());
        }
        let (levels, order) = (Levels::new(self, root), HostOrder::new(self, blocks));
        let mut by_host = zeroed(total)?;
        if rank == root {
            for (other, bytes) in order.by_rank.iter().enumerate() {
                copy::slice(&mut by_host[bytes.clone()], &all[blocks.of(other)]);
            }
        }
        if let Some(leaders) = &levels.leaders {
            leaders.scatter(self, Blocks::Cut(&order.hosts), &mut by_host).await?;
        }
        levels.host.scatter(self, Blocks::Cut(&order.host), &mut by_host).await?;
        copy::slice(own, &by_host[order.by_rank[rank].clone()]);
        Ok(())
    }

    pub(in crate::team) async fn allgather(
        &self,
        blocks: Blocks<'_>,
        own: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        // Other cores read `own` faster than a copy that this one has just written.
        if self.topology.is_flat() {
            let incoming = &mut Vec::from_iter(split(all, blocks.lens(self.size)));
            return self.swap_in_pairs(&vec![own; self.size], incoming).await;
        }
        let order = HostOrder::new(self, blocks);
        if self.topology.is_in_order() {
            return self.allgather_by_host(&order, own, all).await;
        }
        let mut by_host = zeroed(all.len())?;
        self.allgather_by_host(&order, own, &mut by_host).await?;
        order.unpack(&by_host, blocks, all);
        Ok(())
    }

    async fn allgather_by_host(
        &self,
        order: &HostOrder,
        own: &[u8],
        by_host: &mut [u8],
    ) -> Result<()> {
        copy::slice(&mut by_host[order.by_rank[self.rank].clone()], own);
        let levels = Levels::new(self, 0);
        if !levels.spans_hosts {
            return levels.host.allgather(self, Blocks::Cut(&order.host), by_host).await;
        }
        levels.host.gather(self, Blocks::Cut(&order.host), by_host).await?;
        if let Some(leaders) = &levels.leaders {
            leaders.allgather(self, Blocks::Cut(&order.hosts), by_host).await?;
        }
        levels.host.broadcast(self, by_host).await
    }
}
