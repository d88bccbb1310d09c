//! Reading and writing what C's arguments point to. A null pointer is checked for; all else about a
//! pointer is the caller's promise.

use std::{
    borrow::Cow,
    ffi::{CStr, CString, OsStr, c_char, c_int},
    os::unix::ffi::OsStrExt,
    slice,
};

use farside_pvm::{Error, Item, Result};

/// A string, as C passes it. Only C makes one, so by the C contract it is null or valid.
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    #[inline(always)]
    pub(crate) fn c_str(&self) -> Option<&CStr> {
        // SAFETY: the C contract.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    /// Empty for a null pointer.
    pub(crate) fn os_str(&self) -> &OsStr {
        OsStr::from_bytes(self.c_str().unwrap_or_default().to_bytes())
    }

    /// Empty for a null pointer.
    pub(crate) fn lossy(&self) -> Cow<'_, str> {
        self.os_str().to_string_lossy()
    }
}

/// The first `count` strings of a list, or fewer if a null pointer ends it.
pub(crate) unsafe fn strings<'a>(list: *const Text, count: usize) -> Vec<&'a OsStr> {
    // SAFETY: the caller's promise. Nothing past the end is read.
    let texts = (0..count).map_while(|at| unsafe { list.as_ref().map(|_| &*list.add(at)) });
    texts.take_while(|text| !text.0.is_null()).map(Text::os_str).collect()
}

/// Where C wants a result. Only C makes one, so by the C contract it is null or can be written.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T> Out<T> {
    /// Does nothing for a null pointer.
    #[inline(always)]
    pub(crate) fn set(self, value: T) {
        if !self.0.is_null() {
            // SAFETY: the C contract.
            unsafe { self.0.write_unaligned(value) }
        }
    }
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).unwrap_or_default()
}

#[inline(always)]
pub(crate) fn natural(number: c_int) -> Result<u32> {
    u32::try_from(number).map_err(|_| Error::BadParam)
}

/// `None` for -1, which PVM uses for "any" and "all".
pub(crate) fn natural_or_any(number: c_int) -> Result<Option<u32>> {
    (number != -1).then(|| natural(number)).transpose()
}

#[inline(always)]
pub(crate) fn int(number: impl TryInto<c_int>) -> Result<c_int> {
    number.try_into().map_err(|_| Error::Overflow)
}

/// Values in the program's memory, `stride` values apart. They need not be aligned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Array<T> {
    first: *mut T,
    pub(crate) count: usize,
    stride: isize,
}

impl<T: Item> Array<T> {
    /// The caller promises that the values can be read, and written if that is asked for, for as
    /// long as the array is used.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) unsafe fn new(first: *const T, count: c_int, stride: c_int) -> Result<Self> {
        let count = natural(count)? as usize;
        if first.is_null() && count > 0 {
            return Err(Error::BadParam);
        }
        let first = if count == 0 { std::ptr::dangling_mut() } else { first.cast_mut() };
        Ok(Self { first, count, stride: if count <= 1 { 1 } else { stride as isize } })
    }

    /// The same start and stride, for as many values as the caller promises.
    pub(crate) unsafe fn resized(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// The values' bytes, if there are no gaps between them.
    #[inline(always)]
    pub(crate) fn bytes(self) -> Option<*const [u8]> {
        let len = self.count * size_of::<T>();
        (self.stride == 1).then(|| std::ptr::slice_from_raw_parts(self.first.cast(), len))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn read<R>(self, look: impl FnOnce(&[T]) -> Result<R>) -> Result<R> {
        if self.is_slice() {
            // SAFETY: the promise made to `new`.
            look(unsafe { slice::from_raw_parts(self.first, self.count) })
        } else {
            look(&self.to_vec()?)
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn update<R>(self, change: impl FnOnce(&mut [T]) -> Result<R>) -> Result<R> {
        let mut copy = if self.is_slice() { None } else { Some(self.to_vec()?) };
        let result = change(match &mut copy {
            Some(copy) => copy,
            // SAFETY: the promise made to `new`.
            None => unsafe { slice::from_raw_parts_mut(self.first, self.count) },
        })?;
        copy.inspect(|copy| self.fill(copy));
        Ok(result)
    }

    #[inline(never)]
    pub(crate) fn to_vec(self) -> Result<Vec<T>> {
        let mut values = Vec::new();
        values.try_reserve_exact(self.count).map_err(|_| Error::NoMem)?;
        // SAFETY: the promise made to `new`.
        values.extend((0..self.count).map(|at| unsafe { self.place(at).read_unaligned() }));
        Ok(values)
    }

    #[inline(always)]
    pub(crate) fn single(self) -> Option<T> {
        // SAFETY: the promise made to `new`.
        (self.count == 1).then(|| unsafe { self.first.read_unaligned() })
    }

    #[inline(always)]
    pub(crate) fn fill(self, values: &[T]) {
        for (at, value) in values.iter().take(self.count).enumerate() {
            // SAFETY: the promise made to `new`.
            unsafe { self.place(at).write_unaligned(*value) }
        }
    }

    #[inline(always)]
    fn is_slice(self) -> bool {
        self.stride == 1 && self.first.is_aligned()
    }

    fn place(self, at: usize) -> *mut T {
        self.first.wrapping_offset(at as isize * self.stride)
    }
}

/// Evaluates `$body` with `$T` as the type that a `PVM_*` constant names. `PVM_STR` is bytes.
macro_rules! with_type {
    ($datatype:expr, $T:ident => $body:expr) => {
        $crate::foreign::with_type!(@each $datatype, $T, $body;
            0 | 1 => i8, 2 => i16, 3 => i32, 4 => f32, 5 => farside_pvm::Complex<f32>, 6 => f64,
            7 => farside_pvm::Complex<f64>, 8 => i64, 9 => u16, 10 => u32, 11 => u64)
    };
    (@each $datatype:expr, $T:ident, $body:expr; $($number:pat => $type:ty),*) => {
        match $datatype {
            $($number => {
                type $T = $type;
                $body
            })*
            _ => Err(farside_pvm::Error::BadParam.into()),
        }
    };
}
pub(crate) use with_type;
