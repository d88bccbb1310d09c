//! A task's use of the mailbox.

use super::Task;
use crate::{
    Buffer, Error, Get, MailboxEntry, Put, Result,
    protocol::{MailboxRequest, Request},
};

/// The mailbox, where tasks leave messages under a name and an index for any task to read.
impl Task {
    /// Puts a copy of a message, and returns its index. [`Error::Denied`] says that the entry is
    /// taken.
    ///
    /// ```
    /// # use farside_pvm::{Buffer, Encoding, Get, Put, Slot, Task};
    /// # let _site = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/site.in"));
    /// let mut task = Task::enrol()?;
    /// let mut message = Buffer::new(Encoding::Xdr);
    /// message.pack_str("ready")?;
    /// let index = task.put_entry("server", &message, Put { slot: Slot::Next, ..Put::default() })?;
    ///
    /// let (_, mut found) = task.get_entry("server", Get { index, ..Get::default() })?;
    /// assert_eq!(found.unpack_str()?, "ready");
    /// assert_eq!(task.entries("serv*")?[0].owner, Some(task.tid()));
    /// task.delete_entry("server", index)?;
    /// # task.halt()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn put_entry(&mut self, name: &str, message: &Buffer, how: Put) -> Result<u32> {
        let mut message = message.clone();
        message.header_mut().source = self.tid;
        self.daemon.call(&request(name, MailboxRequest::Put { message, how })?)
    }

    /// An entry's index and message, or [`Error::NotFound`].
    pub fn get_entry(&mut self, name: &str, how: Get) -> Result<(u32, Buffer)> {
        self.call_with_handlers(&request(name, MailboxRequest::Get(how))?)
    }

    /// Deletes an entry of this task's, or one that is overwritable.
    pub fn delete_entry(&mut self, name: &str, index: u32) -> Result<()> {
        self.daemon.call(&request(name, MailboxRequest::Delete(index))?)
    }

    /// Deletes a persistent entry if the task that put it is gone, and otherwise does nothing.
    #[cfg(feature = "console")]
    pub(crate) fn purge_entry(&mut self, name: &str, index: u32) -> Result<()> {
        self.daemon.call(&request(name, MailboxRequest::Purge(index))?)
    }

    /// The entries whose names contain `pattern`, in which `*` is any text, by name and index.
    pub fn entries(&mut self, pattern: &str) -> Result<Vec<MailboxEntry>> {
        self.daemon.call(&Request::Mailbox { name: pattern.into(), request: MailboxRequest::List })
    }
}

fn request(name: &str, request: MailboxRequest) -> Result<Request> {
    if name.is_empty() {
        Err(Error::BadParam)
    } else {
        Ok(Request::Mailbox { name: name.into(), request })
    }
}
