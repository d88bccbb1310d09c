//! Messages that are kept under a name and an index, for any task to read.

use std::{collections::BTreeMap, mem};

use super::clients::{Caller, Clients};
use crate::{Buffer, Error, Get, MailboxEntry, Put, Result, Slot, Tid, protocol::MailboxRequest};

type Key = (String, u32);

#[derive(Debug, Default)]
pub(super) struct Mailbox {
    entries: BTreeMap<Key, Entry>,
    waiting: Vec<Reader>,
}

#[derive(Debug)]
struct Entry {
    message: Buffer,
    owner: Option<Tid>,
    how: Put,
}

#[derive(Debug)]
struct Reader {
    tid: Tid,
    caller: Caller,
    name: String,
    how: Get,
}

impl Mailbox {
    pub(super) fn serve(
        &mut self,
        (tid, caller): (Tid, Caller),
        name: String,
        request: MailboxRequest,
        clients: &mut Clients,
    ) {
        match request {
            MailboxRequest::Put { message, how } => {
                clients
                    .answer(caller, self.put(name, Entry { message, owner: Some(tid), how }, tid));
                mem::take(&mut self.waiting).into_iter().for_each(|next| self.read(next, clients));
            }
            MailboxRequest::Get(how) => self.read(Reader { tid, caller, name, how }, clients),
            MailboxRequest::Delete(index) => {
                clients.answer(caller, self.remove(&(name, index), tid).map(drop));
            }
            MailboxRequest::Purge(index) => {
                let key = (name, index);
                if self.entries.get(&key).is_some_and(|entry| entry.owner.is_none()) {
                    self.entries.remove(&key);
                }
                clients.answer(caller, Ok(()));
            }
            MailboxRequest::List => clients.answer(caller, Ok(self.list(&name))),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn forget(&mut self, tid: Tid) {
        self.waiting.retain(|reader| reader.tid != tid);
        self.entries.retain(|_, entry| {
            entry.owner.take_if(|owner| *owner == tid).is_none() || entry.how.persistent
        });
    }

    /// Deletes every entry but those of the owners that `spared` names.
    pub(super) fn reset(&mut self, spared: impl Fn(Tid) -> bool) {
        self.entries.retain(|_, entry| entry.owner.is_some_and(&spared));
    }

    fn indices(&self, name: &str, from: u32) -> impl Iterator<Item = u32> {
        self.entries
            .range((name.to_owned(), from)..=(name.to_owned(), u32::MAX))
            .map(|(key, _)| key.1)
    }

    fn put(&mut self, name: String, entry: Entry, tid: Tid) -> Result<u32> {
        let index = match entry.how.slot {
            Slot::At(index) | Slot::Vacant(index) => index,
            Slot::Next => {
                self.indices(&name, 0).zip(0..).take_while(|(a, b)| a == b).count() as u32
            }
        };
        let key = (name, index);
        let replaces = matches!(entry.how.slot, Slot::At(_));
        if self.entries.get(&key).is_some_and(|old| !replaces || !old.yields_to(tid)) {
            return Err(Error::Denied);
        }
        self.entries.insert(key, entry);
        Ok(index)
    }

    fn read(&mut self, reader: Reader, clients: &mut Clients) {
        let Get { index, or_later, delete, wait } = reader.how;
        let found = self.indices(&reader.name, index).next().filter(|at| or_later || *at == index);
        let answer = match found.map(|index| (reader.name.clone(), index)) {
            None if wait => return self.waiting.push(reader),
            None => Err(Error::NotFound),
            Some(key) if delete => self.remove(&key, reader.tid).map(|message| (key.1, message)),
            Some(key) => Ok((key.1, self.entries[&key].message.clone())),
        };
        clients.answer(reader.caller, answer);
    }

    fn remove(&mut self, key: &Key, tid: Tid) -> Result<Buffer> {
        if self.entries.get(key).is_some_and(|entry| !entry.yields_to(tid)) {
            return Err(Error::Denied);
        }
        self.entries.remove(key).map(|entry| entry.message).ok_or(Error::NotFound)
    }

    fn list(&self, pattern: &str) -> Vec<MailboxEntry> {
        let entries = self.entries.iter().filter(|((name, _), _)| occurs_in(pattern, name));
        let describe = |((name, index), entry): (&Key, &Entry)| MailboxEntry {
            name: name.clone(),
            index: *index,
            owner: entry.owner,
            how: entry.how,
        };
        entries.map(describe).collect()
    }
}

impl Entry {
    fn yields_to(&self, tid: Tid) -> bool {
        self.how.overwritable || self.owner == Some(tid)
    }
}

/// Whether some part of `name` matches `pattern`, in which `*` stands for any text.
fn occurs_in(pattern: &str, name: &str) -> bool {
    pattern.split('*').try_fold(name, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

#[test]
fn a_pattern_matches_any_part_of_a_name() {
    for pattern in ["", "*", "bcd", "a*f", "b*e", "*abcdef*"] {
        assert!(occurs_in(pattern, "abcdef"), "{pattern}");
    }
    for pattern in ["^abc", "a?c", "e*b", "abc*cd"] {
        assert!(!occurs_in(pattern, "abcdef"), "{pattern}");
    }
}
