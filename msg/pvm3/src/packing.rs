//! Packing into the active send buffer, and unpacking from the active receive buffer.

use std::ffi::{c_char, c_int};

use farside_pvm::{self as pvm, Buffer, Complex, Encoding, Error, InPlace, Item};

use crate::{
    buffers::{BUFFERS, Message},
    errors::{BAD_PARAM, Result, call},
    foreign::{Array, Text},
};

type Gather = Box<dyn Fn(&mut Buffer) -> pvm::Result<()>>;

/// Part of a `PvmDataInPlace` message. By the C contract, its values stay valid while it is sent.
pub(crate) enum Piece {
    /// Not a reference: the program may change the values until it sends them.
    Contiguous(*const [u8]),
    Strided(Gather),
    Copied(Buffer),
}

impl Piece {
    pub(crate) fn copy_to(&self, buffer: &mut Buffer) -> pvm::Result<()> {
        match self {
            // SAFETY: the C contract.
            Self::Contiguous(bytes) => buffer.pack(unsafe { &**bytes }).map(drop),
            Self::Strided(pack) => pack(buffer),
            Self::Copied(copy) => buffer.append(copy).map(drop),
        }
    }

    /// The pieces as they lie, unless some must be gathered.
    pub(crate) fn borrow_all(pieces: &[Self]) -> Option<InPlace<'_>> {
        let mut message = InPlace::new();
        for piece in pieces {
            match piece {
                // SAFETY: the C contract.
                Self::Contiguous(bytes) => message.pack(unsafe { &**bytes }),
                Self::Strided(_) => return None,
                Self::Copied(copy) => message.pack(copy.as_bytes()),
            };
        }
        Some(message)
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn pack<T: Item>(array: pvm::Result<Array<T>>) -> Result<c_int> {
    let (array, mut buffers) = (array?, BUFFERS.get()?);
    match (buffers.outgoing()?, array.single()) {
        (Message { in_place: None, buffer, .. }, Some(item)) => drop(buffer.pack(&[item])?),
        (message, _) => pack_array(message, array)?,
    }
    Ok(0)
}

#[inline(never)]
fn pack_array<T: Item>(message: &mut Message, array: Array<T>) -> Result<()> {
    let copy = move |buffer: &mut Buffer| array.read(|items| buffer.pack(items).map(drop));
    match (&mut message.in_place, array.bytes()) {
        (None, _) => copy(&mut message.buffer)?,
        (Some(pieces), Some(bytes)) => pieces.push(Piece::Contiguous(bytes)),
        (Some(pieces), None) => pieces.push(Piece::Strided(Box::new(copy))),
    }
    Ok(())
}

/// Packs something that is copied at once, whatever the encoding.
fn pack_copy(pack: impl FnOnce(&mut Buffer) -> pvm::Result<&mut Buffer>) -> Result<c_int> {
    match BUFFERS.get()?.outgoing()? {
        Message { in_place: Some(pieces), .. } => {
            let mut copy = Buffer::new(Encoding::Raw);
            pack(&mut copy)?;
            pieces.push(Piece::Copied(copy));
        }
        Message { buffer, .. } => drop(pack(buffer)?),
    }
    Ok(0)
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn unpack<T: Item>(array: pvm::Result<Array<T>>) -> Result<c_int> {
    let (array, mut buffers) = (array?, BUFFERS.get()?);
    let buffer = buffers.incoming()?;
    if array.count != 1 {
        return unpack_array(buffer, array);
    }
    array.fill(&[buffer.unpack_one()?]);
    Ok(0)
}

#[inline(never)]
fn unpack_array<T: Item>(buffer: &mut Buffer, array: Array<T>) -> Result<c_int> {
    if array.count > buffer.remaining::<T>() {
        return Err(Error::NoData.into());
    }
    Ok(array.update(|items| buffer.unpack(items).map(|_| 0))?)
}

macro_rules! functions {
    ($($pack:ident, $unpack:ident: $type:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $pack(first: *const $type, count: c_int, stride: c_int) -> c_int {
            // SAFETY: the C contract.
            call(stringify!($pack), || pack(unsafe { Array::new(first, count, stride) }))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $unpack(first: *mut $type, count: c_int, stride: c_int) -> c_int {
            // SAFETY: the C contract.
            call(stringify!($unpack), || unpack(unsafe { Array::new(first, count, stride) }))
        }
    )*};
}

functions! {
    pvm_pkbyte, pvm_upkbyte: u8;
    pvm_pkshort, pvm_upkshort: i16;
    pvm_pkushort, pvm_upkushort: u16;
    pvm_pkint, pvm_upkint: i32;
    pvm_pkuint, pvm_upkuint: u32;
    pvm_pklong, pvm_upklong: i64;
    pvm_pkulong, pvm_upkulong: u64;
    pvm_pkfloat, pvm_upkfloat: f32;
    pvm_pkdouble, pvm_upkdouble: f64;
    pvm_pkcplx, pvm_upkcplx: Complex<f32>;
    pvm_pkdcplx, pvm_upkdcplx: Complex<f64>;
}

#[unsafe(no_mangle)]
extern "C" fn pvm_pkstr(text: Text) -> c_int {
    call("pvm_pkstr", || {
        let text = text.c_str().ok_or(BAD_PARAM)?;
        pack_copy(|buffer| buffer.pack_c_str(text))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvm_upkstr(place: *mut c_char) -> c_int {
    call("pvm_upkstr", || {
        let mut buffers = BUFFERS.get()?;
        let buffer = buffers.incoming()?;
        if place.is_null() {
            return Err(BAD_PARAM);
        }
        let text = buffer.unpack_c_str()?.to_bytes_with_nul();
        // SAFETY: by the C contract there is room for the string.
        unsafe { place.copy_from_nonoverlapping(text.as_ptr().cast(), text.len()) };
        Ok(0)
    })
}

/// For `pvm_packf`, whose values may be on its stack: what it has just packed is copied now.
#[unsafe(no_mangle)]
extern "C" fn farside_pvm_copy_last() -> c_int {
    call("pvm_packf", || {
        let mut buffers = BUFFERS.get()?;
        if let Some(last) =
            buffers.outgoing()?.in_place.as_mut().and_then(|pieces| pieces.last_mut())
        {
            let mut copy = Buffer::new(Encoding::Raw);
            last.copy_to(&mut copy)?;
            *last = Piece::Copied(copy);
        }
        Ok(0)
    })
}

fn other_message(id: c_int) -> Result<Buffer> {
    let mut buffers = BUFFERS.get()?;
    if id == buffers.sending { Err(BAD_PARAM) } else { buffers.view(id, Buffer::clone) }
}

#[unsafe(no_mangle)]
extern "C" fn pvm_pkmesg(id: c_int) -> c_int {
    call("pvm_pkmesg", || {
        let other = other_message(id)?;
        pack_copy(|buffer| buffer.pack_message(&other))
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_pkmesgbody(id: c_int) -> c_int {
    call("pvm_pkmesgbody", || {
        let other = other_message(id)?;
        pack_copy(|buffer| buffer.append(&other))
    })
}

#[unsafe(no_mangle)]
extern "C" fn pvm_upkmesg() -> c_int {
    call("pvm_upkmesg", || {
        let mut buffers = BUFFERS.get()?;
        let message = buffers.incoming()?.unpack_message()?;
        Ok(buffers.adopt(message))
    })
}
