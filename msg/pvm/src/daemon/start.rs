//! Starting a daemon from nothing but the code that is already loaded.
//!
//! The starter binds the socket, which settles any race, and runs this code again in a new process
//! with the socket as its input. There a constructor takes over before `main`. If this code is in
//! the executable, that is run again; if in a shared library, the library is preloaded into a shell.

use std::{
    env,
    ffi::{CStr, OsStr, c_void},
    fs::{self, File},
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    ptr,
    sync::OnceLock,
};

use farside_dsm::{Config, Key, settings};

use super::{Daemon, Settings, machine::Tenure, secondary};
use crate::{Error, Result, site::Site};

/// Marks the new process. It holds `pvmd`'s arguments, each after a newline, behind one of the
/// first two words below, or else the third.
pub(super) const ROLE: &str = "FARSIDE_PVM_DAEMON";
const UNTIL_IDLE: &str = "until-idle";
const UNTIL_HALTED: &str = "until-halted";
/// The daemon of another host, whose input and output lead to the first's.
pub(super) const JOIN: &str = "join";
/// The library is opened as the new process's output, since a preloaded path cannot hold a space.
const PRELOAD: &str = "/proc/self/fd/1:";
/// A rank's place in its job, which the tasks that it spawns must not take for theirs.
const JOB_VARIABLES: [&str; 13] = [
    "FARSIDE_CONTROL",
    settings::RANK.name,
    "FARSIDE_REPLAY",
    settings::SIZE.name,
    "FARSIDE_STDIN",
    "MV2_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_FD",
    "PMI_PORT",
    "PMI_SIZE",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "SLURM_STEP_NUM_TASKS",
];

static FIRST_DIRECTORY: OnceLock<PathBuf> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = take_over;

/// Where a daemon that has put itself in the background was started.
pub(super) fn first_directory() -> Option<&'static Path> {
    FIRST_DIRECTORY.get().map(PathBuf::as_path)
}

/// Connects to the daemon, and starts one if there is none. Gives `None` after losing a race.
pub(crate) fn reach(site: &Site) -> Result<Option<UnixStream>> {
    if let Some(stream) = site.connect()? {
        return Ok(Some(stream));
    }
    let Some(listener) = site.listen()? else { return Ok(None) };
    detach(listener, site, None)?;
    site.connect()
}

pub(super) fn detach(
    listener: UnixListener,
    site: &Site,
    arguments: Option<&[String]>,
) -> Result<()> {
    let failed = |cause| Error::os("start the daemon", cause);
    if env::var_os(ROLE).is_some() || is_privileged() {
        return Err(failed(io::Error::other("this program cannot do it; run `pvmd` first")));
    }
    let mut command = match own_library().map_err(failed)? {
        None => {
            let mut command = Command::new("/proc/self/exe");
            command.stdout(Stdio::null());
            command
        }
        Some((library, _)) => {
            let mut preload = OsStr::new(PRELOAD).to_owned();
            preload.push(env::var_os("LD_PRELOAD").unwrap_or_default());
            let mut command = Command::new("/bin/sh");
            command.args(["-c", "exit 1"]).env("LD_PRELOAD", preload).stdout(library);
            command
        }
    };
    // A fault that would end the daemon at once is best reported here.
    Settings::from_arguments(arguments.unwrap_or_default())?;
    Config::from_env(Key::random()?)?;
    let role = match arguments {
        None => UNTIL_IDLE.to_owned(),
        Some(arguments) => {
            arguments.iter().fold(UNTIL_HALTED.to_owned(), |all, one| all + "\n" + one)
        }
    };
    for variable in JOB_VARIABLES {
        command.env_remove(variable);
    }
    command.arg0("pvmd").env(ROLE, role).env("PVM_TMP", site.directory());
    let child = command.stdin(OwnedFd::from(listener)).stderr(Stdio::null()).spawn();
    // The wait fails if the program reaps its own children, or ignores them.
    match child.map_err(failed)?.wait() {
        Ok(status) if !status.success() => {
            Err(failed(io::Error::other(format!("it ended with {status}; run `pvmd` to see why"))))
        }
        _ => Ok(()),
    }
}

/// Whether the program is set-user-id or the like, so that its environment is not to be trusted.
fn is_privileged() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// A program that holds this code, and so can be the daemon of a host that has the same files.
pub(super) fn own_program() -> io::Result<PathBuf> {
    match own_library()? {
        // That is where `install` puts it.
        Some((_, library)) => Ok(library.ancestors().nth(2).unwrap_or(&library).join("bin/pvmd")),
        None => env::current_exe(),
    }
}

/// The shared library that holds this code, or `None` if the executable does.
fn own_library() -> io::Result<Option<(File, PathBuf)>> {
    let object_at = |address: *const c_void| {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: any address may be asked about, and `info` is filled if the answer is not zero.
        unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
    };
    // SAFETY: it only reads the auxiliary vector.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void);
    // Naming the constructor also keeps the linker from dropping it.
    let own = object_at(ptr::from_ref(std::hint::black_box(&CONSTRUCTOR)).cast());
    let Some((own, _)) = own.zip(program).filter(|(a, b)| a.dli_fbase != b.dli_fbase) else {
        return Ok(None);
    };
    // The loader's name for it may be relative to a directory that the program has since left.
    let start = format!("{:x}-", own.dli_fbase.addr());
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let line = maps.split(|byte| *byte == b'\n').find(|line| line.starts_with(start.as_bytes()));
    let mapped = line.and_then(|line| line.get(line.iter().position(|byte| *byte == b'/')?..));
    // SAFETY: the name is the loader's, and lasts while this code is loaded.
    let loaded = unsafe { CStr::from_ptr(own.dli_fname) }.to_bytes();
    let open = |path| {
        let path = PathBuf::from(OsStr::from_bytes(path));
        File::open(&path).map(|file| (file, path))
    };
    open(mapped.unwrap_or(loaded)).or_else(|_| open(loaded)).map(Some)
}

extern "C" fn take_over() {
    let Some(role) = env::var(ROLE).ok().filter(|_| !is_privileged()) else { return };
    // SAFETY: the process was made for this, and its `main` has not begun.
    let outcome = std::panic::catch_unwind(|| unsafe { become_daemon(&role) });
    // SAFETY: it ends the process, without the exit handlers of a program that never ran.
    unsafe { libc::_exit(i32::from(!matches!(outcome, Ok(Ok(()))))) }
}

/// # Safety
///
/// The process must have no other thread, and nothing in it may rely on a descriptor.
unsafe fn become_daemon(role: &str) -> Result<()> {
    let failed = |cause| Error::os("detach the daemon", cause);
    let preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    // SAFETY: the caller vouches for threads and descriptors, and the set is filled before use.
    unsafe {
        env::remove_var(ROLE);
        match preload.as_bytes().strip_prefix(PRELOAD.as_bytes()) {
            Some([]) => env::remove_var("LD_PRELOAD"),
            Some(others) => env::set_var("LD_PRELOAD", OsStr::from_bytes(others)),
            None => {}
        }
        // Neither the daemon nor its tasks may hold the starter's pipes open or share its signals.
        let open: Vec<_> = fs::read_dir("/proc/self/fd").map_err(failed)?.flatten().collect();
        let open: Vec<i32> =
            open.into_iter().flat_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
        for fd in open.into_iter().filter(|fd| *fd > libc::STDERR_FILENO) {
            libc::close(fd);
        }
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut none = MaybeUninit::uninit();
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
    let input = io::stdin().as_fd().try_clone_to_owned().map_err(failed)?;
    let _ = rustix::thread::set_name(c"pvmd");
    if role == JOIN {
        return secondary::serve(input, io::stdout().as_fd().try_clone_to_owned().map_err(failed)?);
    }
    rustix::stdio::dup2_stdin(io::stderr()).map_err(|cause| failed(cause.into()))?;
    rustix::stdio::dup2_stdout(io::stderr()).map_err(|cause| failed(cause.into()))?;

    let mut words = role.split('\n');
    let tenure =
        if words.next() == Some(UNTIL_IDLE) { Tenure::UntilIdle } else { Tenure::UntilHalted };
    let settings = Settings::from_arguments(&words.map(String::from).collect::<Vec<_>>())?;
    // SAFETY: there is no other thread, so the child may go on as the parent would.
    match unsafe { libc::fork() } {
        0 => {}
        -1 => return Err(failed(io::Error::last_os_error())),
        _ => return Ok(()),
    }
    let _ = rustix::process::setsid();
    let _ = env::current_dir().map(|directory| FIRST_DIRECTORY.set(directory));
    let _ = env::set_current_dir("/");
    Daemon::new(Site::from_env()?, input.into(), settings, tenure)?.run()
}
