//! The mailbox, and PVM 3.3's table of integers on top of it.

use std::ffi::{CString, c_char, c_int};

use farside_pvm::{Buffer, Encoding, Error, Get, MailboxEntry, Put, Slot};

use crate::{
    buffers::BUFFERS,
    errors::{Result, call, expecting},
    foreign::{Out, Text, c_string, int, natural, natural_or_any},
    session::{Global, with_task},
};

const FIRST_AVAILABLE: c_int = 8;
const READ_AND_DELETE: c_int = 16;
const WAIT: c_int = 32;

/// That an entry is missing or taken is an answer.
fn ask(name: &'static str, body: impl FnOnce() -> Result<c_int>) -> c_int {
    call(name, || expecting(Error::NotFound, expecting(Error::Denied, body())))
}

#[unsafe(no_mangle)]
extern "C" fn pvm_putinfo(name: Text, id: c_int, flags: c_int) -> c_int {
    ask("pvm_putinfo", || {
        let how = Put::from_flags(natural(flags)?);
        let message = BUFFERS.get()?.view(id, Buffer::clone)?;
        with_task(|task| int(task.put_entry(&name.lossy(), &message, how)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_recvinfo(name: Text, index: c_int, flags: c_int) -> c_int {
    ask("pvm_recvinfo", || {
        let [or_later, delete, wait] =
            [FIRST_AVAILABLE, READ_AND_DELETE, WAIT].map(|bit| flags & bit != 0);
        let how = Get { index: natural(index)?, or_later, delete, wait };
        let (_, message) = with_task(|task| task.get_entry(&name.lossy(), how))?;
        let mut buffers = BUFFERS.get()?;
        let old = buffers.receiving;
        buffers.free(old);
        buffers.receiving = buffers.adopt(message);
        Ok(buffers.receiving)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_delinfo(name: Text, index: c_int, _flags: c_int) -> c_int {
    ask("pvm_delinfo", || {
        with_task(|task| task.delete_entry(&name.lossy(), natural(index)?)).map(|()| index)
    })
}

/// `struct pvmmboxinfo`
#[repr(C)]
struct Info {
    name: *const c_char,
    count: c_int,
    indices: *mut c_int,
    owners: *mut c_int,
    flags: *mut c_int,
}

/// What an [`Info`] points to.
struct Class {
    name: CString,
    indices: Vec<c_int>,
    owners: Vec<c_int>,
    flags: Vec<c_int>,
}

impl Class {
    fn of(entries: &[MailboxEntry]) -> Self {
        let column = |cell: fn(&MailboxEntry) -> c_int| entries.iter().map(cell).collect();
        Self {
            name: c_string(&entries[0].name),
            indices: column(|entry| entry.index as c_int),
            owners: column(|entry| entry.owner.unwrap_or_default().raw()),
            flags: column(|entry| entry.how.flags() as c_int),
        }
    }

    fn info(&mut self) -> Info {
        Info {
            name: self.name.as_ptr(),
            count: self.indices.len() as c_int,
            indices: self.indices.as_mut_ptr(),
            owners: self.owners.as_mut_ptr(),
            flags: self.flags.as_mut_ptr(),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn pvm_getmboxinfo(pattern: Text, count: Out<c_int>, list: Out<*mut Info>) -> c_int {
    static KEPT: Global<(Vec<Info>, Vec<Class>)> = Global::new((Vec::new(), Vec::new()));
    call("pvm_getmboxinfo", || {
        let entries = with_task(|task| task.entries(&pattern.lossy()))?;
        let (infos, classes) = &mut *KEPT.get()?;
        *classes = entries.chunk_by(|a, b| a.name == b.name).map(Class::of).collect();
        *infos = classes.iter_mut().map(Class::info).collect();
        count.set(int(infos.len())?);
        list.set(infos.as_mut_ptr());
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_insert(name: Text, index: c_int, value: c_int) -> c_int {
    ask("pvm_insert", || {
        let slot = natural_or_any(index)?.map_or(Slot::Next, Slot::Vacant);
        let how = Put { slot, persistent: true, overwritable: true };
        with_task(|task| {
            int(task.put_entry(&name.lossy(), Buffer::new(Encoding::Xdr).pack(&[value])?, how)?)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_lookup(name: Text, index: c_int, value: Out<c_int>) -> c_int {
    ask("pvm_lookup", || {
        let index = natural_or_any(index)?;
        let how = Get { index: index.unwrap_or(0), or_later: index.is_none(), ..Get::default() };
        let (index, mut message) = with_task(|task| task.get_entry(&name.lossy(), how))?;
        value.set(message.unpack_one()?);
        Ok(int(index)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_delete(name: Text, index: c_int) -> c_int {
    pvm_delinfo(name, index, 0)
}
