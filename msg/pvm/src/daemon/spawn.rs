//! Choosing the hosts of new tasks.

use std::collections::BTreeMap;

use super::{
    clients::Caller,
    dialogue::Duty,
    machine::Machine,
    tasks::{Entry, Process},
    wait_contexts::Purpose,
};
use crate::{Error, HostInfo, Hosts, Result, Tid, ids::MAX_LOCAL, protocol::Order};

impl Machine {
    /// Deals the tasks out in turn, starting after the host that got the last.
    pub(super) fn spawn(&mut self, (spawner, caller): (Tid, Caller), order: Order) -> Result<()> {
        if order.count == 0 || order.count > MAX_LOCAL as u32 || order.program.is_empty() {
            return Err(Error::BadParam);
        }
        let mut hosts = self.admitted(&order.hosts, spawner.host());
        let mut shares = BTreeMap::<Tid, Vec<Tid>>::new();
        let shortage = if hosts.is_empty() { || Error::NoHost } else { || Error::OutOfRes };
        for part in self.wait_contexts.open(Purpose::Spawn(caller), order.count as usize) {
            let Some(tid) = self.place(&mut hosts) else {
                self.conclude(part, Err(shortage()));
                continue;
            };
            let mut entry = Entry::new(order.lineage, order.program.clone());
            entry.wait_context = Some(part.wait_context);
            entry.process = Some(Process::Ordered { spawner, part });
            self.tasks.insert(tid, entry);
            shares.entry(tid.host()).or_default().push(tid);
        }
        for (host, mut tids) in shares {
            self.groups.expect_replacements(&tids);
            // A local daemon takes them from the end.
            tids.reverse();
            self.clients.duties.push((host, Duty::Spawn(tids, order.clone())));
        }
        Ok(())
    }

    /// The id of a new task on the next of `hosts`. Those that have none left are taken out.
    fn place(&mut self, hosts: &mut Vec<Tid>) -> Option<Tid> {
        while !hosts.is_empty() {
            let at = hosts.partition_point(|host| *host <= self.last_placed) % hosts.len();
            self.last_placed = hosts[at];
            match self.new_tid(hosts[at]) {
                Ok(tid) => return Some(tid),
                Err(_) => hosts.remove(at),
            };
        }
        None
    }

    fn admitted(&self, wish: &Hosts, own: Tid) -> Vec<Tid> {
        let hosts = self.list_hosts();
        let named = match wish {
            Hosts::Named(name) | Hosts::NotNamed(name) => HostInfo::find(&hosts, name, own),
            _ => None,
        };
        let admits = |host: &&HostInfo| match wish {
            Hosts::Any => true,
            Hosts::Named(_) => named.is_some_and(|named| named.tid == host.tid),
            Hosts::NotNamed(_) => named.is_none_or(|named| named.tid != host.tid),
            Hosts::Architecture(name) => host.architecture == *name,
            Hosts::NotArchitecture(name) => host.architecture != *name,
        };
        hosts.iter().filter(admits).map(|host| host.tid).collect()
    }

    /// A local daemon has started a task's process, or could not.
    pub(super) fn note_start(&mut self, tid: Tid, pid: Result<u32>) {
        let Some(entry) = self.tasks.get_mut(&tid) else { return };
        let ordered = entry.process.take_if(|it| matches!(it, Process::Ordered { .. }));
        let Some(Process::Ordered { spawner, part }) = ordered else { return };
        if let Ok(pid) = pid {
            entry.start(pid);
            let sink = entry.lineage.output;
            self.open_output(tid, spawner, sink);
        }
        self.bury_if_over(tid);
        self.conclude(part, pid.map(|_| tid));
    }
}
