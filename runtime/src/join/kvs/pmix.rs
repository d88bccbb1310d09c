//! PMIx, as Open MPI and Slurm offer it. The library is loaded at run time, and never unloaded.
//!
//! The layouts and numbers are those of the PMIx standard's ABI, which `libpmix.so.2` has kept.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, ptr, slice};

use farside_dsm::settings::PMIX_LIBRARY;
use farside_os::library::{self, Scope, free, text};
use farside_os::signal::with_signals_blocked;

use super::store::{Client, Store, late};

const SUCCESS: c_int = 0;
/// It is done, and there will be no callback.
const DONE_AT_ONCE: c_int = -157;
const GLOBAL: u8 = 3;
const WHOLE_JOB: u32 = u32::MAX - 1;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTES: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    room: [u64; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *mut u8,
    len: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () =
    assert!(size_of::<Process>() == 260 && size_of::<Value>() == 32 && size_of::<Info>() == 552);

type Callback = unsafe extern "C" fn(c_int, *mut c_void);

struct Library {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(
        *const Process,
        usize,
        *const Info,
        usize,
        Callback,
        *mut c_void,
    ) -> c_int,
    get: unsafe extern "C" fn(
        *const Process,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// What a fence needs until its callback, which may come after the caller has given up.
struct Fence {
    job: Process,
    collect: Info,
    done: mpsc::Sender<c_int>,
}

pub(super) struct Pmix {
    library: Library,
    own: Process,
    timeout: Duration,
}

impl Pmix {
    pub fn connect(timeout: Duration) -> io::Result<Client<'static>> {
        let (library, mut own) = (Library::load()?, Process { namespace: [0; 256], rank: 0 });
        // SAFETY: `own` is writable, and the list is empty. The library starts a thread here.
        let status = with_signals_blocked(|| unsafe { (library.init)(&mut own, ptr::null(), 0) });
        library.check("PMIx_Init", status)?;
        let pmix = Self { library, own, timeout };
        // SAFETY: a value of that kind holds a number.
        let size = pmix.fetch(WHOLE_JOB, "pmix.job.size", UINT32, |data| unsafe { data.number })?;
        Client::new(pmix, own.rank as usize, size as usize)
    }

    /// Gives `take` the data of a value of `kind`, and with it whatever that points to.
    fn fetch<T>(
        &self,
        rank: u32,
        key: &str,
        kind: u16,
        take: impl FnOnce(&Data) -> T,
    ) -> io::Result<T> {
        let (owner, name, mut value) =
            (Process { rank, ..self.own }, CString::new(key)?, ptr::null_mut());
        // SAFETY: the pointers are to live values, and the list is empty.
        let status =
            unsafe { (self.library.get)(&owner, name.as_ptr(), ptr::null(), 0, &mut value) };
        self.library.check("PMIx_Get", status)?;
        // SAFETY: the call has left null, or a value from `malloc` that is now ours.
        unsafe {
            let taken =
                value.as_ref().filter(|value| value.kind == kind).map(|value| take(&value.data));
            free(value.cast());
            taken.ok_or_else(|| {
                io::Error::other(format!("PMIx has the wrong kind of value for {key}"))
            })
        }
    }
}

impl Store for Pmix {
    fn put(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        let bytes = Bytes { start: value.as_ptr().cast_mut(), len: value.len() };
        let (key, mut value) = (CString::new(key)?, Value { kind: BYTES, data: Data { bytes } });
        // SAFETY: the library only copies the key and the value, which outlive the call.
        self.library
            .check("PMIx_Put", unsafe { (self.library.put)(GLOBAL, key.as_ptr(), &mut value) })
    }

    fn fence(&mut self) -> io::Result<()> {
        // SAFETY: it takes no arguments, and the library is initialised.
        self.library.check("PMIx_Commit", unsafe { (self.library.commit)() })?;
        let value = Value { kind: BOOL, data: Data { flag: true } };
        let mut collect = Info { key: [0; 512], flags: 0, value };
        collect.key[..12].copy_from_slice(b"pmix.collect");
        let (job, (done, answer)) = (Process { rank: WHOLE_JOB, ..self.own }, mpsc::channel());
        // Never freed: the callback may come at any time, and a job has only a few fences.
        let fence: &'static Fence = Box::leak(Box::new(Fence { job, collect, done }));
        let context = ptr::from_ref(&fence.done).cast_mut().cast();
        // SAFETY: each list has one element, and they and the callback's sender live for ever.
        let status = match unsafe {
            (self.library.fence)(&fence.job, 1, &fence.collect, 1, fenced, context)
        } {
            SUCCESS => answer.recv_timeout(self.timeout).map_err(|_| late(self.timeout))?,
            DONE_AT_ONCE => SUCCESS,
            status => status,
        };
        self.library.check("PMIx_Fence", status)
    }

    fn get(&mut self, owner: usize, key: &str) -> io::Result<Vec<u8>> {
        // SAFETY: a value of that kind holds null, or `len` bytes from `malloc` that are now ours.
        self.fetch(owner as u32, key, BYTES, |data| unsafe {
            let Bytes { start, len } = data.bytes;
            let bytes = if start.is_null() {
                Vec::new()
            } else {
                slice::from_raw_parts(start, len).to_vec()
            };
            free(start.cast());
            bytes
        })
    }

    fn finish(&mut self) -> io::Result<()> {
        // SAFETY: the list is empty, and this answers the one call of `init`.
        self.library.check("PMIx_Finalize", unsafe { (self.library.finalize)(ptr::null(), 0) })
    }
}

/// # Safety
///
/// `done` must point to a live sender.
unsafe extern "C" fn fenced(status: c_int, done: *mut c_void) {
    // SAFETY: the caller promises it.
    let _ = unsafe { &*done.cast::<mpsc::Sender<c_int>>() }.send(status);
}

impl Library {
    fn load() -> io::Result<Self> {
        let path = PMIX_LIBRARY.get().map_err(io::Error::other)?.unwrap_or("libpmix.so.2".into());
        let failure = |cause| {
            io::Error::other(format!(
                "PMIx cannot be loaded ({cause}); name the launcher's libpmix in {PMIX_LIBRARY}"
            ))
        };
        // SAFETY: it is the launcher's own library. Its plug-ins need its symbols to be global.
        let library = unsafe { library::Library::load(&path, Scope::Global) }.map_err(failure)?;
        macro_rules! functions {
            ($($field:ident: $name:literal),+) => {
                Self {$(
                    // SAFETY: the field has the type that the standard gives this function.
                    $field: unsafe { library.function($name) }.map_err(failure)?,
                )+}
            };
        }
        Ok(functions!(init: "PMIx_Init", put: "PMIx_Put", commit: "PMIx_Commit",
            fence: "PMIx_Fence_nb", get: "PMIx_Get", finalize: "PMIx_Finalize",
            describe: "PMIx_Error_string"))
    }

    fn check(&self, call: &str, status: c_int) -> io::Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        Err(io::Error::other(format!("{call} failed with {}", unsafe {
            text((self.describe)(status))
        })))
    }
}
