//! Message handlers.

use std::{ffi::c_int, mem};

use farside_pvm::{Buffer, Context, Error, HandlerId, Task};

use crate::{
    buffers::BUFFERS,
    errors::{BAD_PARAM, Result, call, expecting},
    foreign::{int, natural},
    messages::filter,
    session::{self, Global, with_task},
};

type Function = unsafe extern "C" fn(id: c_int) -> c_int;

#[derive(Clone, Copy)]
pub(crate) struct Handler {
    id: HandlerId,
    pub(crate) source: c_int,
    pub(crate) tag: c_int,
    pub(crate) context: c_int,
}

/// By the number that the program knows.
pub(crate) static HANDLERS: Global<Vec<Option<Handler>>> = Global::new(Vec::new());

/// Handlers go with the task that had them.
pub(crate) fn forget_all() {
    if let Ok(mut handlers) = HANDLERS.get() {
        handlers.clear();
    }
}

/// Runs a handler with active buffers of its own, and frees those after it.
fn run(function: Function, task: &mut Task, message: Buffer) -> Result<()> {
    let mut buffers = BUFFERS.get()?;
    let id = buffers.adopt(message);
    let saved = (mem::take(&mut buffers.sending), mem::replace(&mut buffers.receiving, id));
    drop(buffers);
    // SAFETY: the C contract.
    session::lend(task, || unsafe { function(id) });
    let mut buffers = BUFFERS.get()?;
    for own in [buffers.sending, buffers.receiving] {
        if own != saved.0 && own != saved.1 {
            buffers.free(own);
        }
    }
    (buffers.sending, buffers.receiving) = saved;
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn pvm_addmhf(
    source: c_int,
    tag: c_int,
    context: c_int,
    function: Option<Function>,
) -> c_int {
    call("pvm_addmhf", || {
        let function = function.ok_or(BAD_PARAM)?;
        let only = (context != -1).then_some(Context::from_raw(context));
        // It fails only inside a signal handler that interrupted a call on the buffers.
        let handler = move |task: &mut Task, message| run(function, task, message).unwrap_or(());
        let added = with_task(|task| task.add_handler(filter(source, tag), only, handler));
        let number = added.and_then(|id| {
            let mut handlers = HANDLERS.get()?;
            let number = handlers.iter().position(Option::is_none).unwrap_or(handlers.len());
            let len = handlers.len().max(number + 1);
            handlers.resize(len, None);
            handlers[number] = Some(Handler { id, source, tag, context });
            Ok(int(number)?)
        });
        expecting(Error::Exists, number)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_delmhf(number: c_int) -> c_int {
    call("pvm_delmhf", || {
        let handler = HANDLERS.get()?.get_mut(natural(number)? as usize).and_then(Option::take);
        let id = handler.filter(|_| session::tid().is_some()).ok_or(Error::NotFound)?.id;
        with_task(|task| task.remove_handler(id)).map(|()| 0)
    })
}
