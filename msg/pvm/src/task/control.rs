//! Watching and steering tasks, hosts and the virtual machine.

use std::time::{Duration, SystemTime};

use farside_os::signal::Signal;

use super::Task;
use crate::{Error, HostInfo, Result, Tag, TaskInfo, Tid, protocol::Request};

/// Other tasks.
impl Task {
    /// All tasks, in the order of their ids, or only those of the host or the id that is given.
    pub fn tasks(&mut self, scope: Option<Tid>) -> Result<Vec<TaskInfo>> {
        self.daemon.call(&Request::Tasks(scope))
    }

    /// Whether a task exists. A spawned one does until its process ends.
    pub fn is_running(&mut self, tid: Tid) -> Result<bool> {
        tid.require_task()?;
        match self.tasks(Some(tid)) {
            Err(Error::NoHost) => Ok(false),
            found => Ok(!found?.is_empty()),
        }
    }

    /// Sends a task `SIGTERM`.
    pub fn kill(&mut self, tid: Tid) -> Result<()> {
        self.signal(tid, Signal::TERM.number())
    }

    /// Sends a task a signal. One that is gone is no error.
    pub fn signal(&mut self, tid: Tid, signal: i32) -> Result<()> {
        tid.require_task()?;
        self.daemon.call(&Request::Signal { tid, signal })
    }

    /// Asks for a notice when each of these tasks or hosts is gone, or at once if it is already.
    ///
    /// A notice comes from [`Tid::DAEMON`], with `tag` and in the present context, after the last
    /// message of its subject. It holds the subject's id as an `i32`.
    ///
    /// ```
    /// # use farside_pvm::{Filter, Result, Sink, Spawn, Task};
    /// # let _site = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/site.in"));
    /// let mut task = Task::enrol()?;
    /// assert_eq!(task.siblings()?, [task.tid()]);
    /// let sink = Sink { tid: task.tid(), tag: 9, context: task.context() };
    /// task.set_own_output(None)?;
    /// task.set_children_output(Some(sink))?;
    ///
    /// let idler = Spawn::new("/bin/sleep").args(["60"]);
    /// let tids = task.spawn_many(&idler, 2)?.into_iter().collect::<Result<Vec<_>>>()?;
    /// assert!(task.is_running(tids[0])?);
    /// assert_eq!(task.tasks(Some(tids[0]))?[0].parent, Some(task.tid()));
    ///
    /// task.notify(&tids, 1)?;
    /// task.kill(tids[0])?;
    /// assert_eq!(task.receive(Filter::ANY.tag(1))?.unpack_one::<i32>()?, tids[0].raw());
    /// task.cancel_notify(&tids[1..], 1)?;
    /// task.signal(tids[1], libc::SIGKILL)?;
    /// # task.halt()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn notify(&mut self, subjects: &[Tid], tag: Tag) -> Result<()> {
        self.request_notices(subjects, tag, false)
    }

    /// Has the notices that were asked for in this way sent now, and not later.
    pub fn cancel_notify(&mut self, subjects: &[Tid], tag: Tag) -> Result<()> {
        self.request_notices(subjects, tag, true)
    }

    fn request_notices(&mut self, subjects: &[Tid], tag: Tag, cancel: bool) -> Result<()> {
        let (subjects, context) = (subjects.to_vec(), self.context);
        self.daemon.call(&Request::Notify { subjects, tag, context, cancel })
    }
}

/// Hosts and the virtual machine.
impl Task {
    /// The hosts.
    ///
    /// ```
    /// # use farside_pvm::{Error, Filter, Task};
    /// # let _site = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/site.in"));
    /// let mut task = Task::enrol()?;
    /// let here = task.host(".")?;
    /// assert_eq!((task.hosts()?.len(), here.tid), (1, task.tid().host()));
    /// assert!(task.clock(here.tid)? > std::time::UNIX_EPOCH);
    ///
    /// // A bad line is refused, and the first host stays.
    /// task.notify_additions(None, 1)?;
    /// assert!(matches!(task.add_host("node2 sp=0"), Err(Error::BadParam)));
    /// assert!(task.add_hosts(&["node2 sp=0"])?[0].is_err());
    /// assert!(matches!(task.delete_host(&here.name), Err(Error::BadParam)));
    /// assert!(task.delete_hosts(&[&here.name])?[0].is_err());
    ///
    /// task.cancel_notify_additions(1)?;
    /// assert_eq!(task.receive(Filter::ANY.tag(1))?.unpack_one::<i32>()?, 0);
    /// # task.halt()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn hosts(&mut self) -> Result<Vec<HostInfo>> {
        self.daemon.call(&Request::Hosts)
    }

    /// The host of this name, with or without its domain, or [`Error::NoHost`]. `.` and
    /// `localhost` are this task's.
    pub fn host(&mut self, name: &str) -> Result<HostInfo> {
        HostInfo::find(&self.hosts()?, name, self.tid.host()).cloned().ok_or(Error::NoHost)
    }

    /// Adds the host of a line of a host file, and returns its id.
    pub fn add_host(&mut self, line: &str) -> Result<Tid> {
        self.add_hosts(&[line])?.pop().ok_or(Error::SysErr)?
    }

    /// Adds the hosts of these lines all at once, and gives each one's id or the reason that it was
    /// not added: [`Error::BadParam`] for a line that is not understood, [`Error::DupHost`],
    /// [`Error::NoHost`] or [`Error::CantStart`].
    pub fn add_hosts(&mut self, lines: &[impl AsRef<str>]) -> Result<Vec<Result<Tid>>> {
        self.daemon.call(&Request::AddHosts(lines.iter().map(|it| it.as_ref().into()).collect()))
    }

    /// Ends a host's tasks and its daemon, and removes it.
    pub fn delete_host(&mut self, name: &str) -> Result<()> {
        self.delete_hosts(&[name])?.pop().ok_or(Error::SysErr)?.map(drop)
    }

    /// Deletes these hosts all at once, and gives each one's id or the reason that it stays. The
    /// first host and this task's own give [`Error::BadParam`].
    pub fn delete_hosts(&mut self, names: &[impl AsRef<str>]) -> Result<Vec<Result<Tid>>> {
        self.daemon.call(&Request::DeleteHosts(names.iter().map(|it| it.as_ref().into()).collect()))
    }

    /// Asks for a notice each time that hosts are added: so many `times`, or always for `None`. It
    /// replaces an earlier request with this tag and context, so `Some(0)` ends that.
    ///
    /// A notice comes from [`Tid::DAEMON`], and holds a count and that many ids, all as `i32`.
    pub fn notify_additions(&mut self, times: Option<u32>, tag: Tag) -> Result<()> {
        self.daemon.call(&Request::NotifyAdditions {
            times,
            tag,
            context: self.context,
            cancel: false,
        })
    }

    /// Ends such a request with a last notice, of no hosts.
    pub fn cancel_notify_additions(&mut self, tag: Tag) -> Result<()> {
        self.daemon.call(&Request::NotifyAdditions {
            times: None,
            tag,
            context: self.context,
            cancel: true,
        })
    }

    /// Why hosts of the daemon's host file were not added.
    #[cfg(feature = "console")]
    pub(crate) fn host_errors(&mut self) -> Result<Vec<String>> {
        self.daemon.call(&Request::HostErrors)
    }

    /// A host's time of day.
    pub fn clock(&mut self, host: Tid) -> Result<SystemTime> {
        Ok(SystemTime::UNIX_EPOCH + Duration::from_micros(self.daemon.call(&Request::Clock(host))?))
    }

    /// Keeps the daemon running when it has no tasks, until it is halted.
    pub fn keep_daemon(&mut self) -> Result<()> {
        self.daemon.call(&Request::Stay)
    }

    /// Says whether [`Task::reset`] spares this task.
    pub fn survive_reset(&mut self, survives: bool) -> Result<()> {
        self.daemon.call(&Request::SurviveReset(survives))
    }

    /// Sends `SIGTERM` to every other task that has not asked to survive, and empties the groups
    /// and the mailbox of all but what the survivors have there.
    pub fn reset(&mut self) -> Result<()> {
        self.daemon.call(&Request::Reset)
    }

    /// Sends `SIGTERM` to every other task, and ends the daemons of all hosts.
    pub fn halt(mut self) -> Result<()> {
        self.has_left = true;
        self.daemon.call::<()>(&Request::Halt)?;
        // No request has this number, so it returns when the daemon has closed its socket.
        self.daemon.answer::<()>(u64::MAX, None);
        Ok(())
    }
}
