//! How arguments and results become bytes.

use std::{any::type_name, cell::Cell};

use bytemuck::Pod;
use farside_runtime::{Result, error::argument};
use serde::{Serialize, de::DeserializeOwned};

use crate::messages::status::{Elements, bytes_of, bytes_of_mut};

/// What an active message can carry: any [`Serialize`] type, a slice of [`Pod`] elements, a [`Raw`]
/// or a [`RawVec`].
pub trait Encode {
    /// Its bytes, which it may write to `scratch`. That is empty.
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]>;
}

/// What a handler can take by value, and a call can give: any [`DeserializeOwned`] type, a [`Raw`]
/// or a [`RawVec`].
pub trait Decode: Sized {
    /// The value that has exactly these bytes. Any others give [`Argument`](farside_runtime::Error).
    fn decode(bytes: &[u8]) -> Result<Self>;
}

/// A [`Pod`] value that travels as the bytes which it has in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Raw<T>(pub T);

/// [`Pod`] elements that travel as the bytes which they have in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawVec<T>(pub Vec<T>);

impl<T: Serialize> Encode for T {
    #[inline(always)]
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        match postcard::serialize_with_flavor(self, Append(scratch)) {
            Ok(()) => Ok(scratch),
            Err(error) => Err(argument(format!("cannot encode `{}`: {error}", type_name::<T>()))),
        }
    }
}

impl<T: DeserializeOwned> Decode for T {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn decode(bytes: &[u8]) -> Result<Self> {
        match postcard::take_from_bytes(bytes) {
            Ok((value, [])) => Ok(value),
            Ok(_) => Err(undecodable::<T>(bytes, &"some are left over")),
            Err(error) => Err(undecodable::<T>(bytes, &error)),
        }
    }
}

impl<T: Pod> Encode for [T] {
    #[inline(always)]
    fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        Ok(bytes_of(self))
    }
}

impl<T: Pod> Encode for Raw<T> {
    #[inline(always)]
    fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        Ok(bytemuck::bytes_of(&self.0))
    }
}

impl<T: Pod> Decode for Raw<T> {
    #[inline(always)]
    fn decode(bytes: &[u8]) -> Result<Self> {
        let value = bytemuck::try_pod_read_unaligned(bytes);
        value.map(Self).map_err(|_| undecodable::<T>(bytes, &"it has another size"))
    }
}

impl<T: Pod> Encode for RawVec<T> {
    fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        Ok(bytes_of(&self.0))
    }
}

impl<T: Pod> Decode for RawVec<T> {
    fn decode(bytes: &[u8]) -> Result<Self> {
        let mut elements = vec![T::zeroed(); count::<T>(bytes)?];
        bytes_of_mut(&mut elements).copy_from_slice(bytes);
        Ok(Self(elements))
    }
}

/// How many elements `bytes` are.
#[inline(always)]
pub(super) fn count<T>(bytes: &[u8]) -> Result<usize> {
    let count = Elements::of::<T>(usize::MAX).count(bytes.len());
    count.ok_or_else(|| undecodable::<[T]>(bytes, &"they are no whole number of elements"))
}

#[cold]
fn undecodable<T: ?Sized>(bytes: &[u8], why: &dyn std::fmt::Display) -> farside_runtime::Error {
    let (len, name) = (bytes.len(), type_name::<T>());
    argument(format!("cannot decode an active message of {len} bytes as `{name}`: {why}"))
}

/// Memory for encoding that is used again. It is taken out while in use, as encoding runs the
/// program's code, which may send too.
#[derive(Default)]
pub(super) struct Scratch(Cell<Vec<u8>>);

impl Scratch {
    /// Memory beyond this is freed.
    const KEPT: usize = 1 << 20;

    #[inline(always)]
    pub(super) fn take(&self) -> Vec<u8> {
        self.0.take()
    }

    #[inline(always)]
    pub(super) fn put_back(&self, mut bytes: Vec<u8>) {
        if bytes.capacity() <= Self::KEPT {
            bytes.clear();
            self.0.set(bytes);
        }
    }
}

struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // An integer's few bytes are not worth a call of `memcpy`.
        match bytes.len() {
            ..=10 => bytes.iter().for_each(|&byte| self.0.push(byte)),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
