//! What is not implemented, and the odds and ends that existing programs import.

use std::{
    env,
    ffi::{CStr, CString, c_char, c_int, c_void},
    sync::{OnceLock, atomic::AtomicI32},
    thread,
    time::{Duration, SystemTime},
};

use farside_pvm::{Error, Task};

use crate::{
    errors::{BAD_PARAM, call, log},
    foreign::{Array, Out, Text, c_string, natural},
    handlers::HANDLERS,
    hosts::{microseconds, timeval},
    options,
    session::{Global, with_task},
};

macro_rules! not_implemented {
    ($($name:ident($($argument:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($(_: $argument),*) -> c_int {
            call(stringify!($name), || Err(Error::NotImpl.into()))
        }
    )*};
}

not_implemented! {
    pvm_reg_hoster();
    pvm_reg_tasker();
    pvm_reg_rm(*mut c_void);
    pvm_reg_tracer(c_int, c_int, c_int, c_int, *const c_char, c_int, c_int);
}

/// The state of tracing, which is off.
#[unsafe(export_name = "pvmctrc")]
static TRACING: [AtomicI32; 17] = [const { AtomicI32::new(0) }; 17];

const MASK_LEN: usize = 36;
/// This task's and its children's: letters from `@`, and a NUL. They are only remembered.
static MASKS: Global<[[u8; MASK_LEN]; 2]> = {
    let mut cleared = [b'@'; MASK_LEN];
    cleared[MASK_LEN - 1] = 0;
    Global::new([cleared; 2])
};

#[unsafe(no_mangle)]
extern "C" fn pvm_gettmask(
    whose: c_int,
    mask: Option<&mut std::mem::MaybeUninit<[u8; MASK_LEN]>>,
) -> c_int {
    call("pvm_gettmask", || {
        mask.ok_or(BAD_PARAM)?.write(*MASKS.get()?.get(whose as usize).ok_or(BAD_PARAM)?);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_settmask(whose: c_int, mask: Text) -> c_int {
    call("pvm_settmask", || {
        let (mask, mut masks) = (mask.c_str().ok_or(BAD_PARAM)?, MASKS.get()?);
        let kept = &mut masks.get_mut(whose as usize).ok_or(BAD_PARAM)?[..MASK_LEN - 1];
        kept.iter_mut().zip(mask.to_bytes()).for_each(|(kept, letter)| *kept = *letter);
        Ok(0)
    })
}

/// Prints the daemon's hosts (1), tasks (2) or mailbox (4), or gets (5) or sets (6) the debug mask.
#[unsafe(no_mangle)]
unsafe extern "C" fn pvm_tickle(
    count: c_int,
    words: *const c_int,
    result_count: Out<c_int>,
    results: Out<c_int>,
) -> c_int {
    call("pvm_tickle", || {
        let mut result = None;
        // SAFETY: the C contract.
        match unsafe { Array::new(words, count, 1) }?.to_vec()?[..] {
            [1] => log(&format!("{:#?}\n", with_task(Task::hosts)?)),
            [2] => log(&format!("{:#?}\n", with_task(|task| task.tasks(None))?)),
            [4] => log(&format!("{:#?}\n", with_task(|task| task.entries("*"))?)),
            [5] => result = Some(options::get(options::DEBUG_MASK)?),
            [6, mask] => result = Some(options::set(options::DEBUG_MASK, mask).map(|_| mask)?),
            _ => return Err(BAD_PARAM),
        }
        result_count.set(result.is_some().into());
        if let Some(result) = result {
            results.set(result);
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_version() -> *const c_char {
    c"3.4.6".as_ptr()
}

fn setting(kept: &'static OnceLock<CString>, variable: &str, default: &CStr) -> *const c_char {
    kept.get_or_init(|| env::var_os(variable).map_or_else(|| default.into(), c_string)).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn pvmgettmp() -> *const c_char {
    static KEPT: OnceLock<CString> = OnceLock::new();
    setting(&KEPT, "PVM_TMP", c"/tmp")
}

#[unsafe(no_mangle)]
extern "C" fn pvmgetrsh() -> *const c_char {
    static KEPT: OnceLock<CString> = OnceLock::new();
    setting(&KEPT, "PVM_RSH", c"/usr/bin/ssh")
}

#[unsafe(no_mangle)]
extern "C" fn pvmgetclock(time: Out<libc::timeval>) -> c_int {
    time.set(timeval(microseconds(SystemTime::now())));
    0
}

#[unsafe(no_mangle)]
extern "C" fn pvmsleep(seconds: c_int) -> c_int {
    thread::sleep(Duration::from_secs(natural(seconds).unwrap_or(0).into()));
    0
}

/// PVM names the tags of its own protocols. farside has none, so every tag is just its number.
#[unsafe(no_mangle)]
extern "C" fn pvmnametag(tag: c_int, has_name: Out<c_int>) -> *const c_char {
    static KEPT: Global<Option<CString>> = Global::new(None);
    has_name.set(0);
    KEPT.get().map_or(c"".as_ptr(), |mut kept| kept.insert(c_string(tag.to_string())).as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn pvmdisplaymhfinfo(caller: Text, note: Text, tid: c_int) -> c_int {
    let (caller, note) = (caller.lossy(), note.lossy());
    call("pvmdisplaymhfinfo", || {
        let mut table =
            format!("{caller} t{tid:x}: {note}\nhandler   source        tag    context\n");
        for (number, handler) in HANDLERS.get()?.iter().enumerate() {
            if let Some(it) = handler {
                table += &format!("{number:7} {:8x} {:10} {:10}\n", it.source, it.tag, it.context);
            }
        }
        // SAFETY: the format takes one string. It goes through C's buffer to keep its place.
        unsafe { libc::printf(c"%s".as_ptr(), c_string(table).as_ptr()) };
        Ok(0)
    })
}
