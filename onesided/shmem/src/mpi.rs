//! Joining the job in a program that also uses MPI.
//!
//! PMIx serves any number of libraries in a process, unless the last of them has let it go. So it is
//! kept open for an MPI that is yet to be initialised.
//!
//! PMI-1 has one socket, which MPICH needs to itself. So in a program that has MPICH, the PEs find
//! each other through that: through its world if it is initialised, and otherwise through a session,
//! which leaves `MPI_Init` to the program.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::OnceLock,
};

use farside_dsm::settings;
use farside_onesided::Job;
use farside_os::{
    library::{Library, Scope},
    signal::with_signals_blocked,
};
use farside_runtime::{Result, control::Launcher, error::argument};

// The handles of MPICH's ABI, which MVAPICH, Intel MPI and Cray's MPI share.
const COMM_WORLD: c_int = 0x4400_0000;
const BYTE: c_int = 0x4c00_010d;
const INFO_NULL: c_int = 0x1c00_0000;
const ERRORS_RETURN: c_int = 0x5400_0001;
const MAX_LIBRARY_VERSION: usize = 8192;
const FAMILY: [&str; 3] = ["MPICH", "MVAPICH", "Intel"];

/// Calls an MPI function with arguments of the given types. `None` if it is absent or fails.
macro_rules! mpi {
    ($name:literal $(, $argument:expr => $type:ty)*) => {
        function($name).and_then(|address| {
            let function = std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> c_int>(address);
            (function($($argument),*) == 0).then_some(())
        })
    };
}

fn function(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|it| !it.is_null())
}

/// Collective.
pub(crate) fn join() -> Result<Job> {
    // Under our own launcher, each process is an MPI job of one.
    if Launcher::is_present() || function(c"MPI_Init").is_none() {
        return Job::join();
    } else if env::var_os("PMIX_NAMESPACE").is_some() {
        // If it fails, joining says why.
        let _ = keep_pmix_open();
    }
    let shares_socket = env::var_os("PMI_FD").is_some() && has_mpich();
    let Some(world) = shares_socket.then(World::open).flatten() else { return Job::join() };
    let failure = || argument("an MPI call failed while the PEs looked for each other".into());
    let (rank, size) = world.place().ok_or_else(failure)?;
    let job = Job::join_with(rank, size, |own, all| world.allgather(own, all).ok_or_else(failure))?;
    world.close().map(|()| job).ok_or_else(failure)
}

fn keep_pmix_open() -> Option<()> {
    type Init = unsafe extern "C" fn(*mut [u32; 65], *const c_void, usize) -> c_int;
    type Finalize = unsafe extern "C" fn(*const c_void, usize) -> c_int;
    static FINALIZE: OnceLock<Finalize> = OnceLock::new();
    extern "C" fn close() {
        // SAFETY: it matches the call below, and the list is empty.
        FINALIZE.get().inspect(|finalize| _ = unsafe { finalize(ptr::null(), 0) });
    }

    let path = settings::PMIX_LIBRARY.get().ok()?.unwrap_or_else(|| "libpmix.so.2".into());
    // SAFETY: the job loads the same library. These are its functions' types, the array has the size
    // of a `pmix_proc_t`, and the list is empty.
    unsafe {
        let library = Library::load(&path, Scope::Global).ok()?;
        let init: Init = library.function("PMIx_Init").ok()?;
        let finalize = library.function("PMIx_Finalize").ok()?;
        (with_signals_blocked(|| init(&mut [0; 65], ptr::null(), 0)) == 0).then_some(())?;
        FINALIZE.get_or_init(|| finalize);
        libc::atexit(close);
    }
    Some(())
}

fn has_mpich() -> bool {
    let (mut text, mut len) = (vec![0_u8; MAX_LIBRARY_VERSION], 0);
    // SAFETY: it may be called at any time, has this type in every MPI, and no MPI's text is longer.
    let asked = unsafe {
        mpi!(c"MPI_Get_library_version", text.as_mut_ptr() => *mut u8, &mut len => &mut c_int)
    };
    asked.is_some() && FAMILY.iter().any(|name| String::from_utf8_lossy(&text).contains(name))
}

/// A communicator of all the processes. It is made only if the MPI has MPICH's ABI.
struct World {
    communicator: c_int,
    session: Option<c_int>,
}

impl World {
    fn open() -> Option<Self> {
        let [mut is_initialised, mut session, mut group, mut communicator] = [0; 4];
        let (all, tag) = (c"mpi://WORLD".as_ptr(), c"farside".as_ptr());
        // SAFETY: these are the functions' types in that ABI, and each handle is made before its use.
        unsafe {
            mpi!(c"MPI_Initialized", &mut is_initialised => &mut c_int)?;
            if is_initialised != 0 {
                return Some(Self { communicator: COMM_WORLD, session: None });
            }
            mpi!(c"MPI_Session_init", INFO_NULL => c_int, ERRORS_RETURN => c_int, &mut session => &mut c_int)?;
            mpi!(c"MPI_Group_from_session_pset", session => c_int, all => *const c_char, &mut group => &mut c_int)?;
            mpi!(c"MPI_Comm_create_from_group", group => c_int, tag => *const c_char,
                INFO_NULL => c_int, ERRORS_RETURN => c_int, &mut communicator => &mut c_int)?;
            mpi!(c"MPI_Group_free", &mut group => &mut c_int)?;
        }
        Some(Self { communicator, session: Some(session) })
    }

    /// This process's rank, and the size.
    fn place(&self) -> Option<(usize, usize)> {
        let [mut rank, mut size] = [0; 2];
        // SAFETY: these are the functions' types, and the communicator is open.
        unsafe {
            mpi!(c"MPI_Comm_rank", self.communicator => c_int, &mut rank => &mut c_int)?;
            mpi!(c"MPI_Comm_size", self.communicator => c_int, &mut size => &mut c_int)?;
        }
        Some((rank as usize, size as usize))
    }

    fn allgather(&self, own: &[u8], all: &mut [u8]) -> Option<()> {
        let len = own.len() as c_int;
        // SAFETY: likewise, and `all` has room for as many bytes from each rank.
        unsafe {
            mpi!(c"MPI_Allgather", own.as_ptr() => *const u8, len => c_int, BYTE => c_int,
                all.as_mut_ptr() => *mut u8, len => c_int, BYTE => c_int, self.communicator => c_int)
        }
    }

    fn close(mut self) -> Option<()> {
        let Some(mut session) = self.session else { return Some(()) };
        // SAFETY: these are the functions' types, and both handles are this one's own.
        unsafe {
            mpi!(c"MPI_Comm_free", &mut self.communicator => &mut c_int)?;
            mpi!(c"MPI_Session_finalize", &mut session => &mut c_int)
        }
    }
}
