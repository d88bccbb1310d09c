//! Groups. `libgpvm3` gives these functions their public names.

use std::{
    cell::OnceCell,
    ffi::{c_int, c_void},
};

use farside_pvm::{self as pvm, Error, Group, Item, Tid, fold};

use crate::{
    buffers::BUFFERS,
    errors::{BAD_PARAM, Code, Result, call, call_silently},
    foreign::{Array, Out, Text, int, natural, natural_or_any, with_type},
    messages::tag_to_send,
    session::with_task,
};

type Fold = unsafe extern "C" fn(*mut c_int, *mut c_void, *mut c_void, *mut c_int, *mut c_int);

impl Text {
    /// Acts on the group of this name.
    fn with<R>(&self, act: impl FnOnce(&mut Group<'_>) -> pvm::Result<R>) -> Result<R> {
        with_task(|task| act(&mut task.group(&self.lossy())))
    }
}

#[unsafe(no_mangle)]
extern "C" fn farside_pvm_joingroup(name: Text) -> c_int {
    call_silently(|| name.with(|group| int(group.join()?)))
}

#[unsafe(no_mangle)]
extern "C" fn farside_pvm_lvgroup(name: Text) -> c_int {
    call_silently(|| name.with(|group| group.leave().map(|()| 0)))
}

#[unsafe(no_mangle)]
extern "C" fn farside_pvm_gsize(name: Text) -> c_int {
    call_silently(|| name.with(|group| int(group.members()?.len())))
}

#[unsafe(no_mangle)]
extern "C" fn farside_pvm_gettid(name: Text, instance: c_int) -> c_int {
    call_silently(|| name.with(|group| group.tid(instance as u32).map(Tid::raw)))
}

#[unsafe(no_mangle)]
extern "C" fn farside_pvm_getinst(name: Text, tid: c_int) -> c_int {
    call_silently(|| name.with(|group| int(group.instance(Tid::from_raw(tid))?)))
}

#[unsafe(no_mangle)]
extern "C" fn farside_pvm_barrier(name: Text, count: c_int) -> c_int {
    call_silently(|| name.with(|group| group.barrier(natural_or_any(count)?).map(|()| 0)))
}

#[unsafe(no_mangle)]
extern "C" fn farside_pvm_freezegroup(name: Text, size: c_int) -> c_int {
    call_silently(|| name.with(|group| int(group.freeze(natural_or_any(size)?)?)))
}

#[unsafe(no_mangle)]
extern "C" fn farside_pvm_bcast(name: Text, tag: c_int) -> c_int {
    call_silently(|| {
        let (tag, mut buffers) = (tag_to_send(tag)?, BUFFERS.get()?);
        let message = buffers.outgoing()?.contents()?;
        name.with(|group| group.broadcast(tag, message).map(|()| 0))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_pvm_reduce(
    function: Option<Fold>,
    data: *mut c_void,
    count: c_int,
    datatype: c_int,
    tag: c_int,
    name: Text,
    root: c_int,
) -> c_int {
    call("pvm_reduce", || {
        let (function, tag, mut failure) = (function.ok_or(BAD_PARAM)?, tag_to_send(tag)?, 0);
        with_type!(datatype, T => {
            let fold = |into: &mut [T], other: &[T]| {
                // The function is free to change its arguments.
                let (mut datatype, mut count, mut status, mut other) = (datatype, count, 0, other.to_vec());
                let (into, other) = (into.as_mut_ptr().cast(), other.as_mut_ptr().cast());
                // SAFETY: the C contract, and both arrays have `count` values of this type.
                unsafe { function(&mut datatype, into, other, &mut count, &mut status) };
                failure = failure.min(status);
            };
            // SAFETY: the C contract.
            let data = unsafe { Array::<T>::new(data.cast(), count, 1) }?;
            name.with(|group| data.update(|data| group.reduce(root as u32, tag, data, fold)))
        })?;
        if failure < 0 { Err(Code(failure)) } else { Ok(0) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_pvm_gather(
    all: *mut c_void,
    part: *const c_void,
    count: c_int,
    datatype: c_int,
    tag: c_int,
    name: Text,
    root: c_int,
) -> c_int {
    call("pvm_gather", || {
        with_type!(datatype, T => {
            // SAFETY: the C contract.
            let (part, tag) = (unsafe { Array::<T>::new(part.cast(), count, 1) }?, tag_to_send(tag)?);
            if let Some(values) = name.with(|group| part.read(|part| group.gather(root as u32, tag, part)))? {
                // SAFETY: by the C contract, the root has room for every member's part.
                unsafe { Array::<T>::new(all.cast(), count, 1)?.resized(values.len()) }.fill(&values);
            }
            Ok(0)
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn farside_pvm_scatter(
    part: *mut c_void,
    all: *const c_void,
    count: c_int,
    datatype: c_int,
    tag: c_int,
    name: Text,
    root: c_int,
) -> c_int {
    call("pvm_scatter", || {
        with_type!(datatype, T => {
            // SAFETY: the C contract.
            let (part, tag) = (unsafe { Array::<T>::new(part.cast(), count, 1) }?, tag_to_send(tag)?);
            // Both are copies, since the root's part may lie within its data.
            let (mut received, copy) = (part.to_vec()?, OnceCell::new());
            // SAFETY: by the C contract, the root has a part for every member.
            let read = |len| unsafe { Array::<T>::new(all.cast(), count, 1)?.resized(len) }.to_vec();
            let all = |len| &copy.get_or_init(|| read(len).unwrap_or_default())[..];
            name.with(|group| group.scatter(root as u32, tag, &mut received, all))?;
            part.fill(&received);
            Ok(0)
        })
    })
}

unsafe fn apply<T: Item>(
    fold: fn(&mut [T], &[T]),
    into: *mut c_void,
    other: *mut c_void,
    count: c_int,
) -> pvm::Result<()> {
    // SAFETY: the C contract.
    let (into, other) =
        unsafe { (Array::new(into.cast(), count, 1)?, Array::new(other.cast(), count, 1)?) };
    let other = other.to_vec()?;
    into.update(|into| {
        fold(into, &other);
        Ok(())
    })
}

macro_rules! folds {
    ($($name:ident: $fold:ident, from $first_type:literal;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(datatype: &c_int, into: *mut c_void, other: *mut c_void, count: &c_int, status: Out<c_int>) {
            let datatype = natural(*datatype).ok().filter(|datatype| *datatype >= $first_type);
            let outcome = datatype.ok_or(Error::BadParam).and_then(|datatype| {
                // SAFETY: the C contract.
                with_type!(datatype, T => unsafe { apply::<T>(fold::$fold, into, other, *count) })
            });
            status.set(outcome.map_or_else(|error| error.code(), |()| 0));
        }
    )*};
}

// Strings have no order here, and bytes no arithmetic.
folds! {
    farside_pvm_min: min, from 1;
    farside_pvm_max: max, from 1;
    farside_pvm_sum: sum, from 2;
    farside_pvm_product: product, from 2;
}
