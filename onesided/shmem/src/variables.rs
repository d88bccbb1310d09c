//! Makes the program's global and static variables part of the heap.
//!
//! Their pages are replaced by pages of a segment, so other PEs on the host map them as they map any
//! block. A forked child would share those pages. So the forking thread takes a private copy just
//! before the fork, and the child puts that in their place before it does anything else.

use std::{
    cell::Cell,
    io,
    ops::Range,
    ptr::{self, NonNull},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use farside_onesided::{GlobalAddress, UntypedHeap};
use farside_os::{
    memory::{Snapshot, Variables, page_size, share_in_place},
    process::exit_now,
};

use crate::{
    call::{Fault, Result},
    library::Library,
    ranges::RANGES,
};

/// Whether this process's variables are shared pages. It guards no data.
static ARE_SHARED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Set from just before a fork until just after it.
    static COPIES: Cell<Option<io::Result<Vec<Snapshot>>>> = const { Cell::new(None) };
}

fn pages_of(addresses: &Range<usize>) -> NonNull<[u8]> {
    let start = addresses.start / page_size() * page_size();
    let first = NonNull::new(ptr::with_exposed_provenance_mut(start)).expect("no variable is at 0");
    NonNull::slice_from_raw_parts(first, addresses.end.next_multiple_of(page_size()) - start)
}

/// How many bytes [`share`] needs.
pub(crate) fn room_for(variables: &Variables) -> usize {
    page_size() + variables.writable.iter().map(|it| pages_of(it).len()).sum::<usize>()
}

/// Moves the variables into unused ordinary memory of the heap, from `room` on.
pub(crate) fn share(variables: &Variables, heap: &UntypedHeap, room: GlobalAddress) -> Result<()> {
    let first = heap.as_ptr(room, room_for(variables))?.expect("ordinary memory is mapped");
    let mut used = first.align_offset(page_size());
    ARE_SHARED.store(true, Relaxed);
    for addresses in &variables.writable {
        let pages = pages_of(addresses);
        // SAFETY: the pages are writable, and the room holds them all after its first whole page.
        unsafe { share_in_place(pages, first.add(used)) }
            .map_err(|cause| Fault::System("share the program's variables", cause))?;
        RANGES.add(addresses.clone(), room.byte_add(used + addresses.start - pages.addr().get()));
        used += pages.len();
    }
    Ok(())
}

// Handlers that are registered first run last before a fork, and first in the child. So the
// program's own handlers see only their own process's variables.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn register() {
        // SAFETY: the handlers cannot unwind, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
    register
};

extern "C" fn before_fork() {
    if ARE_SHARED.load(Relaxed) {
        // SAFETY: the program's variables stay mapped.
        let copy = |addresses| unsafe { Snapshot::of(pages_of(addresses)) };
        let copies = Variables::of_program().writable.iter().map(copy).collect();
        let _ = COPIES.try_with(|it| it.set(Some(copies)));
    }
}

extern "C" fn in_parent() {
    let _ = COPIES.try_with(Cell::take);
}

extern "C" fn in_child() {
    if !ARE_SHARED.swap(false, Relaxed) {
        return;
    }
    Library::deactivate();
    let copies = COPIES.try_with(Cell::take).ok().flatten().and_then(io::Result::ok);
    // SAFETY: the child has one thread, and the copies have the values that it had at the fork.
    if !copies.is_some_and(|all| all.into_iter().all(|copy| unsafe { copy.restore() }.is_ok())) {
        let message = b"farside: a forked child has no memory for its own global variables\n";
        // SAFETY: the message has that many bytes. Rust's `stderr` has a lock that may be held.
        unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
        exit_now(1);
    }
}
