//! How tasks and their daemon write values to each other.
//!
//! A frame is its body's length, a serial number and the body. An answer has the serial number of
//! its request, and news that nobody asked for has [`NEWS`].

use std::{
    ffi::OsString,
    net::IpAddr,
    os::unix::ffi::{OsStrExt, OsStringExt},
    time::Duration,
};

use farside_dsm::Key;

use super::{Buffer, Context, Encoding, Error, Header, Result, Tid, error::CANT_START};

pub(super) const NEWS: u64 = 0;
pub(super) const FRAME_HEAD: usize = 16;
/// The most that a task may send in one frame.
pub(super) const MAX_REQUEST: usize = 1 << 30;

pub(super) trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// Takes a value off the front, or gives `None` if the bytes are not one.
    fn get(bytes: &mut &[u8]) -> Option<Self>;

    fn put_all(values: &[Self], out: &mut Vec<u8>) {
        values.iter().for_each(|value| value.put(out));
    }

    /// It grows as values are read, so a false count reserves nothing.
    fn get_all(count: usize, bytes: &mut &[u8]) -> Option<Vec<Self>> {
        (0..count).map(|_| Self::get(bytes)).collect()
    }
}

pub(super) fn put_frame(serial: u64, body: &impl Wire, out: &mut Vec<u8>) {
    let start = out.len();
    (0_usize, serial).put(out);
    body.put(out);
    let len = out.len() - start - FRAME_HEAD;
    out[start..][..size_of::<usize>()].copy_from_slice(&len.to_le_bytes());
}

/// The body's length and the serial number, if `bytes` is long enough.
pub(super) fn frame_head(mut bytes: &[u8]) -> Option<(usize, u64)> {
    Wire::get(&mut bytes)
}

/// Takes the whole frames off the front, or gives `None` if one is too long or makes no sense.
pub(super) fn take_frames<T: Wire>(bytes: &mut &[u8], limit: usize) -> Option<Vec<(u64, T)>> {
    let mut frames = Vec::new();
    while let Some((len, serial)) = frame_head(bytes) {
        let len = Some(len).filter(|len| *len <= limit)?;
        let Some(frame) = bytes.split_off(..FRAME_HEAD + len) else { break };
        frames.push((serial, T::get(&mut &frame[FRAME_HEAD..])?));
    }
    Some(frames)
}

pub(super) fn to_bytes(value: &impl Wire) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.put(&mut bytes);
    bytes
}

/// Defines a struct or an enum, and its form on the wire: the fields in order.
macro_rules! wire {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$doc:meta])* $field_vis:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])* $vis struct $name { $($(#[$doc])* $field_vis $field: $type,)* }

        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn get(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::wire::Wire::get(bytes)?,)* })
            }
        }
    };
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$doc:meta])* $variant:ident $(($($field:ident: $type:ty),*))?,)*
    }) => {
        $(#[$meta])* $vis enum $name { $($(#[$doc])* $variant $(($($type),*))?,)* }

        const _: () = {
            use $crate::wire::Wire;

            enum Index { $($variant,)* }

            impl Wire for $name {
                fn put(&self, out: &mut Vec<u8>) {
                    match self {$(
                        Self::$variant $(($($field),*))? => {
                            out.push(Index::$variant as u8);
                            $($($field.put(out);)*)?
                        }
                    )*}
                }

                fn get(bytes: &mut &[u8]) -> Option<Self> {
                    let index = u8::get(bytes)?;
                    $(if index == Index::$variant as u8 {
                        return Some(Self::$variant $(($(<$type>::get(bytes)?),*))?);
                    })*
                    None
                }
            }
        };
    };
}
pub(super) use wire;

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn get(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(bytes.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}

integers!(u16, i32, u32, u64, usize);

/// Types that travel as another type.
macro_rules! converted {
    ($($type:ty as $wire:ty: |$value:ident| $to:expr, $from:expr;)*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                let $value = self;
                $to.put(out);
            }

            fn get(bytes: &mut &[u8]) -> Option<Self> {
                let $value = <$wire>::get(bytes)?;
                $from
            }
        }
    )*};
}

converted! {
    bool as u8: |value| u8::from(*value), Some(value != 0);
    Tid as i32: |value| value.raw(), Some(Tid::from_raw(value));
    Context as i32: |value| value.raw(), Some(Context::from_raw(value));
    Key as Vec<u8>: |value| value.as_bytes().to_vec(), value.try_into().ok().map(Key::from_bytes);
    Duration as u64: |value| value.as_nanos().try_into().unwrap_or(u64::MAX), Some(Duration::from_nanos(value));
    IpAddr as String: |value| value.to_string(), value.parse().ok();
    String as Vec<u8>: |value| value.as_bytes().to_vec(), String::from_utf8(value).ok();
    OsString as Vec<u8>: |value| value.as_bytes().to_vec(), Some(OsString::from_vec(value));
}

impl Wire for Error {
    fn put(&self, out: &mut Vec<u8>) {
        self.code().put(out);
        if let Self::CantStart { reason } = self {
            reason.put(out);
        }
    }

    fn get(bytes: &mut &[u8]) -> Option<Self> {
        match i32::get(bytes)? {
            CANT_START => Some(Self::CantStart { reason: Wire::get(bytes)? }),
            code => Self::from_code(code),
        }
    }
}

impl Wire for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn get(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off_first().copied()
    }

    fn put_all(values: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(values);
    }

    fn get_all(count: usize, bytes: &mut &[u8]) -> Option<Vec<Self>> {
        bytes.split_off(..count).map(<[u8]>::to_vec)
    }
}

impl Wire for () {
    fn put(&self, _: &mut Vec<u8>) {}

    fn get(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn get(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::get(bytes)?, B::get(bytes)?))
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        T::put_all(self, out);
    }

    fn get(bytes: &mut &[u8]) -> Option<Self> {
        T::get_all(usize::get(bytes)?, bytes)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        T::put_all(self.as_slice(), out);
    }

    fn get(bytes: &mut &[u8]) -> Option<Self> {
        if bool::get(bytes)? { T::get(bytes).map(Some) } else { Some(None) }
    }
}

impl<T: Wire> Wire for Result<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_ok().put(out);
        match self {
            Ok(value) => value.put(out),
            Err(error) => error.put(out),
        }
    }

    fn get(bytes: &mut &[u8]) -> Option<Self> {
        if bool::get(bytes)? { T::get(bytes).map(Ok) } else { Error::get(bytes).map(Err) }
    }
}

impl Wire for Buffer {
    fn put(&self, out: &mut Vec<u8>) {
        let Header { source, destination, tag, context, wait_id } = *self.header();
        ((source, destination), (tag, context)).put(out);
        (wait_id, self.encoding() == Encoding::Raw).put(out);
        self.as_bytes().len().put(out);
        out.extend_from_slice(self.as_bytes());
    }

    fn get(bytes: &mut &[u8]) -> Option<Self> {
        let ((source, destination), (tag, context)) = Wire::get(bytes)?;
        let (wait_id, is_raw) = Wire::get(bytes)?;
        let header = Header { source, destination, tag, context, wait_id };
        let encoding = if is_raw { Encoding::Raw } else { Encoding::Xdr };
        Some(Self::from_parts(header, encoding, Wire::get(bytes)?))
    }
}
