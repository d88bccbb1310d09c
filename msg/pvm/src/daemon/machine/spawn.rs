//! Choosing the hosts of new tasks.

use std::collections::BTreeMap;

use super::{
    Machine,
    clients::Caller,
    tasks::{Process, TaskEntry},
    wait_contexts::Purpose,
};
use crate::{
    Error, HostInfo, Hosts, Result, Tid, daemon::protocol::Action, ids::MAX_LOCAL,
    protocol::SpawnRequest,
};

impl Machine {
    /// Deals the tasks out in turn, starting after the host that got the last.
    pub(super) fn spawn(
        &mut self,
        (spawner, caller): (Tid, Caller),
        order: SpawnRequest,
    ) -> Result<()> {
        if order.count == 0 || order.count > MAX_LOCAL as u32 || order.program.is_empty() {
            return Err(Error::BadParam);
        }
        let mut hosts = self.eligible_hosts(&order.hosts, spawner.host());
        let mut shares = BTreeMap::<Tid, Vec<Tid>>::new();
        let shortage = if hosts.is_empty() { || Error::NoHost } else { || Error::OutOfRes };
        for part in self.wait_contexts.open(Purpose::Spawn(caller), order.count as usize) {
            let Some(tid) = self.place(&mut hosts) else {
                self.complete(part, Err(shortage()));
                continue;
            };
            let mut entry = TaskEntry::new(order.inherited, order.program.clone());
            entry.wait_context = Some(part.wait_context);
            entry.process = Some(Process::Ordered { spawner, part });
            self.tasks.insert(tid, entry);
            shares.entry(tid.host()).or_default().push(tid);
        }
        for (host, mut tids) in shares {
            self.groups.expect_replacements(&tids);
            // A local daemon takes them from the end.
            tids.reverse();
            self.clients.actions.push((host, Action::Spawn { tids, order: order.clone() }));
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

    fn eligible_hosts(&self, wish: &Hosts, own: Tid) -> Vec<Tid> {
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
            let sink = entry.inherited.output;
            self.open_output(tid, spawner, sink);
        }
        self.remove_if_ended(tid);
        self.complete(part, pid.map(|_| tid));
    }
}
