//! Ending the job early: for a fault, for a lost PE, or by `shmem_global_exit`.
//!
//! A global exit has two steps. First every PE gets the status, and only then is any told to exit.
//! So a PE that finds another gone can always tell a global exit from a failure.

use std::{
    ffi::c_int,
    sync::atomic::{
        AtomicBool, AtomicU32,
        Ordering::{Relaxed, SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use farside_dsm::Op;
use farside_os::process::{ThreadId, exit_now, flush_c_streams};
use farside_runtime::within;

use crate::{
    call::{Call, Fault, Result},
    environment::say,
    library::{Library, Word},
    source,
};

/// Makes a status other than 0, as a [`Word::ExitStatus`].
const MARK: u64 = 1 << 32;
const WATCH_PERIOD: Duration = Duration::from_millis(250);
/// How long after another PE's loss this one may go on, so that its next call can report it.
const GRACE: Duration = Duration::from_secs(2);
/// How long a global exit waits for a PE that does not answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// The thread that ends the process, or 0. These two guard no data.
static ENDER: AtomicU32 = AtomicU32::new(0);
/// The program has called `exit` by itself.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_begun() -> bool {
    ENDER.load(Relaxed) != 0
}

pub(crate) fn note_exit() {
    IS_EXITING.store(true, Relaxed);
}

/// Returns on one thread only, and says whether that is in an exit handler already.
fn begin() -> bool {
    let own = ThreadId::current().0;
    match ENDER.compare_exchange(0, own, Relaxed, Relaxed) {
        Ok(_) => IS_EXITING.load(Relaxed),
        Err(ender) if ender == own => true,
        Err(_) => loop {
            thread::sleep(Duration::MAX);
        },
    }
}

fn exit(status: c_int, is_in_handler: bool) -> ! {
    if is_in_handler {
        flush_c_streams();
        exit_now(status as u8)
    }
    // SAFETY: `begin` lets one thread here, and only once.
    unsafe { libc::exit(status) }
}

fn global_status() -> Option<c_int> {
    let word = Library::get().filter(|it| !it.is_inherited())?.word(Word::ExitStatus).load(SeqCst);
    (word != 0).then_some(word as c_int)
}

/// Ends this PE with a message. The others then find it lost.
#[cold]
pub(crate) fn fail(call: Call, fault: &Fault) -> ! {
    let is_in_handler = begin();
    if let Some(status) = global_status() {
        exit(status, is_in_handler)
    }
    let pe = Library::get().map(|library| format!("PE {}: ", library.me)).unwrap_or_default();
    let site = (call.from != 0).then(|| source::look_up(call)).filter(|site| site.line > 0);
    let place = site.map(|site| format!(" at {}:{}", site.file, site.line)).unwrap_or_default();
    say(format_args!("{pe}{}{place}: {fault}", call.name()));
    exit(1, is_in_handler)
}

#[unsafe(no_mangle)]
extern "C" fn fs_global_exit(status: c_int) -> ! {
    let is_in_handler = begin();
    if let Some(library) = Library::active() {
        let status = MARK | u64::from(status as u32);
        // A PE that is lost needs no telling.
        for word in [Word::ExitStatus, Word::ExitNow] {
            within(PATIENCE, || {
                for pe in (0..library.size).filter(|&pe| pe != library.me) {
                    let _ = library.heap.update(library.word_on(word, pe), Op::Replace, status);
                }
                let _ = library.heap.flush_all();
            });
        }
    }
    exit(status, is_in_handler)
}

/// Starts the thread that ends this PE while the program is busy elsewhere.
pub(crate) fn watch(library: &'static Library) -> Result<()> {
    let watch = move || {
        let (word, mut lost_since) = (library.word_on(Word::ExitNow, library.me), None);
        while matches!(library.heap.sleep_until_set(word, WATCH_PERIOD), Ok(0)) {
            if Library::active().is_some()
                && !IS_EXITING.load(Relaxed)
                && let Err(loss) = library.world().check_members()
                && lost_since.get_or_insert_with(Instant::now).elapsed() > GRACE
            {
                fail(Call::implicit(c"between calls"), &Box::from(loss));
            }
        }
        // A program that is exiting finds the status when its finalisation fails.
        if let Some(status) = global_status().filter(|_| !IS_EXITING.load(Relaxed)) {
            exit(status, begin());
        }
    };
    let started = farside_os::thread::spawn("farside-shmem", watch);
    started.map(drop).map_err(|cause| Box::new(Fault::System("start a thread", cause)))
}
