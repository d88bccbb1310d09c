//! Collectives that work within each host, and between hosts through one rank of each.

use std::ops::Range;

use farside_runtime::Result;

use super::{
    exchange::{Arrival, zeroed},
    subgroup::{LARGE_BLOCK, Subgroup},
};
use crate::team::{blocks::Blocks, fold::Fold, members::Members, transfer::Transfer};

struct Levels {
    /// The ranks of this host. Its root leads it.
    host: Subgroup,
    /// The leader of each host, if this rank is one and there are several.
    leaders: Option<Subgroup>,
    spans_hosts: bool,
}

impl Levels {
    /// `root` leads its host, and the leaders. Any other host is led by its lowest rank.
    fn new(members: &Members, root: usize) -> Self {
        let group = |ranks: Vec<usize>| {
            let find = |wanted| ranks.iter().position(|&rank| rank == wanted);
            let (place, root) = (find(members.rank)?, find(root).unwrap_or(0));
            Some(Subgroup { ranks, place, root })
        };
        let hosts = || members.topology.hosts();
        let own = hosts().find(|host| host.contains(&members.rank));
        let leaders = hosts().map(|host| if host.contains(&root) { root } else { host[0] });
        let spans_hosts = hosts().len() > 1;
        Self {
            host: own.and_then(|host| group(host.to_vec())).expect("every rank is on a host"),
            leaders: group(leaders.collect()).filter(|_| spans_hosts),
            spans_hosts,
        }
    }

    /// One level of all ranks, if going host by host would fold them in a wrong order.
    fn for_fold(members: &Members, root: usize, fold: &Fold<'_>) -> Self {
        if fold.commutes || members.topology.is_in_order() {
            return Self::new(members, root);
        }
        let host = Subgroup { ranks: (0..members.size()).collect(), place: members.rank, root };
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
    fn new(members: &Members, blocks: Blocks<'_>) -> Self {
        let mut order = Self { by_rank: vec![0..0; members.size()], host: vec![], hosts: vec![0] };
        let mut end = 0;
        for host in members.topology.hosts() {
            for &rank in host {
                order.by_rank[rank] = end..end + blocks.of(rank).len();
                end = order.by_rank[rank].end;
            }
            if host.contains(&members.rank) {
                let starts = host.iter().map(|&rank| order.by_rank[rank].start);
                order.host = starts.chain([end]).collect();
            }
            order.hosts.push(end);
        }
        order
    }

    fn unpack(&self, by_host: &[u8], blocks: Blocks<'_>, all: &mut [u8]) {
        for (rank, bytes) in self.by_rank.iter().enumerate() {
            all[blocks.of(rank)].copy_from_slice(&by_host[bytes.clone()]);
        }
    }
}

impl Transfer {
    pub(in crate::team) async fn broadcast(&self, root: usize, data: &mut [u8]) -> Result<()> {
        let levels = Levels::new(self.members(), root);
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
        let mut copy;
        let data = if self.members().rank == root {
            data
        } else {
            copy = zeroed(data.len())?;
            copy.copy_from_slice(data);
            &mut copy[..]
        };
        let levels = Levels::for_fold(self.members(), root, fold);
        levels.host.reduce(self, data, fold).await?;
        if let Some(leaders) = &levels.leaders {
            leaders.reduce(self, data, fold).await?;
        }
        Ok(())
    }

    pub(in crate::team) async fn allreduce(&self, data: &mut [u8], fold: &Fold<'_>) -> Result<()> {
        let levels = Levels::for_fold(self.members(), 0, fold);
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
        let (rank, size) = (self.members().rank, self.members().size());
        let total = blocks.span(0..size).len();
        // The root's link is the limit then, and relaying would only add copies.
        if total / size >= LARGE_BLOCK {
            if rank != root {
                return self.send(root, own, Arrival::Direct).await;
            }
            all[blocks.of(rank)].copy_from_slice(own);
            for other in (0..size).filter(|&other| other != root) {
                self.receive(other, &mut all[blocks.of(other)], Arrival::Direct).await?;
            }
            return Ok(());
        }
        let (levels, order) =
            (Levels::new(self.members(), root), HostOrder::new(self.members(), blocks));
        let mut by_host = zeroed(total)?;
        by_host[order.by_rank[rank].clone()].copy_from_slice(own);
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
        let (rank, size) = (self.members().rank, self.members().size());
        let total = blocks.span(0..size).len();
        if total / size >= LARGE_BLOCK {
            if rank != root {
                return self.receive(root, own, Arrival::Direct).await;
            }
            own.copy_from_slice(&all[blocks.of(rank)]);
            for other in (0..size).filter(|&other| other != root) {
                self.send(other, &all[blocks.of(other)], Arrival::Direct).await?;
            }
            return Ok(());
        }
        let (levels, order) =
            (Levels::new(self.members(), root), HostOrder::new(self.members(), blocks));
        let mut by_host = zeroed(total)?;
        if rank == root {
            for (other, bytes) in order.by_rank.iter().enumerate() {
                by_host[bytes.clone()].copy_from_slice(&all[blocks.of(other)]);
            }
        }
        if let Some(leaders) = &levels.leaders {
            leaders.scatter(self, Blocks::Cut(&order.hosts), &mut by_host).await?;
        }
        levels.host.scatter(self, Blocks::Cut(&order.host), &mut by_host).await?;
        own.copy_from_slice(&by_host[order.by_rank[rank].clone()]);
        Ok(())
    }

    pub(in crate::team) async fn allgather(
        &self,
        blocks: Blocks<'_>,
        own: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        let order = HostOrder::new(self.members(), blocks);
        if self.members().topology.is_in_order() {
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
        by_host[order.by_rank[self.members().rank].clone()].copy_from_slice(own);
        let levels = Levels::new(self.members(), 0);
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
