//! The launcher's standard input, as a pipe that the event loop can read.
//!
//! The real one is shared with other processes, so it cannot be made non-blocking. A thread copies it.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::{os::fd::AsFd, thread, time::Duration};

use farside_os::poll::{self, Interest};
use farside_os::{fd, signal::with_signals_blocked};

/// How often a job in the background asks whether the terminal is its own again.
const BACKGROUND: Duration = Duration::from_millis(200);

/// The thread stops reading when the pipe is dropped.
pub(super) fn pipe() -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    let thread = thread::Builder::new().name("farside-input".into());
    // With SIGTTIN blocked, reading from the background fails instead of stopping the launcher.
    with_signals_blocked(|| thread.spawn(move || copy(writer)))?;
    Ok(reader)
}

fn copy(mut pipe: PipeWriter) -> io::Result<()> {
    let (stdin, mut chunk) = (fd::stdin(), vec![0; 64 << 10]);
    while let [_, false] =
        poll::wait([(stdin, Interest::Read), (pipe.as_fd(), Interest::HangUp)], None)?
    {
        match fd::read(stdin, &mut chunk) {
            Ok(len @ 1..) => pipe.write_all(&chunk[..len])?,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            Err(cause) if fd::is_background_read(stdin, &cause) => thread::sleep(BACKGROUND),
            Ok(0) | Err(_) => break,
        }
    }
    Ok(())
}
