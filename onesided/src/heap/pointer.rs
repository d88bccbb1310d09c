//! Typed global pointers.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    marker::PhantomData,
    ops::{Add, AddAssign, Sub, SubAssign},
    ptr,
};

use bytemuck::{Pod, Zeroable};

use super::GlobalAddress;
use crate::Atomic;

/// [`GlobalPtr::field`] makes a larger value than this off the stack.
const LARGE: usize = 4096;

/// Points to a `T` in some rank's share of a [`Heap`](crate::Heap).
///
/// It is plain data of one word, whatever `T` is, and all zeros is null. So it can be sent, stored
/// in windows and in the heap, and swapped atomically. It owns nothing, and means something only
/// to the heap that it came from. `+` and `-` count elements.
///
/// ```
/// # use bytemuck::{Pod, Zeroable};
/// # use farside_onesided::GlobalPtr;
/// #[derive(Clone, Copy, Pod, Zeroable)]
/// #[repr(C)]
/// struct Node {
///     next: GlobalPtr<Node>,
///     values: [u32; 4],
/// }
///
/// # let job = farside_onesided::Job::join()?;
/// let heap = job.heap()?;
/// let nodes = heap.alloc::<Node>(2)?;
/// heap.write(nodes.field(|node| &node.next), nodes + 1)?;
/// heap.write((nodes + 1).field(|node| &node.values[2]), 7)?;
/// heap.flush(nodes.rank())?;
/// assert_eq!(heap.read(heap.read(nodes)?.next)?.values, [0, 0, 7, 0]);
/// # Ok::<(), farside_onesided::Error>(())
/// ```
#[repr(transparent)]
pub struct GlobalPtr<T>(GlobalAddress, PhantomData<fn() -> T>);

// SAFETY: it is a transparent `u64`. It holds no `T`, and asks nothing of one, so that a `T` can
// hold pointers to its like.
unsafe impl<T> Zeroable for GlobalPtr<T> {}
// SAFETY: as for `Zeroable`.
unsafe impl<T: 'static> Pod for GlobalPtr<T> {}

impl<T: 'static> Atomic for GlobalPtr<T> {
    type Bits = u64;
}

impl<T> GlobalPtr<T> {
    /// Points nowhere.
    pub const NULL: Self = Self::from_address(GlobalAddress::NULL);

    /// Takes the bytes at `address` for a `T`.
    #[inline(always)]
    pub const fn from_address(address: GlobalAddress) -> Self {
        Self(address, PhantomData)
    }

    /// Its first byte.
    #[inline(always)]
    pub fn address(self) -> GlobalAddress {
        self.0
    }

    /// Its word, to swap in a `Window<u64>` for instance.
    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        self.0.to_bits()
    }

    /// The inverse of [`GlobalPtr::to_bits`]. Any word will do.
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self::from_address(GlobalAddress::from_bits(bits))
    }

    /// Whether it is [`GlobalPtr::NULL`].
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The rank whose memory it points to, in the heap's team.
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.0.rank()
    }

    /// The same place on `rank`, which for a [symmetric](crate::Heap::alloc_symmetric) block is that
    /// rank's copy. Null stays null.
    #[inline(always)]
    #[must_use]
    pub fn on(self, rank: usize) -> Self {
        Self::from_address(self.0.on(rank))
    }

    /// Takes the same bytes for another type.
    #[inline(always)]
    pub fn cast<U>(self) -> GlobalPtr<U> {
        GlobalPtr::from_address(self.0)
    }

    /// How many elements it lies after `origin`, in the same block.
    #[inline(always)]
    pub fn offset_from(self, origin: Self) -> isize {
        let bytes = self.to_bits().wrapping_sub(origin.to_bits()) as isize;
        bytes.checked_div(size_of::<T>() as isize).unwrap_or(0)
    }
}

impl<T: Pod> GlobalPtr<T> {
    /// Points to the field that `select` names, as in `node.field(|it| &it.next)`.
    ///
    /// Nothing is read: `select` is shown a local value of all zeros, which an optimised build
    /// leaves out. If it returns anything but a part of that value, the result is null.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn field<F>(self, select: impl FnOnce(&T) -> &F) -> GlobalPtr<F> {
        let find = |whole: &T| {
            ptr::from_ref(select(whole)).addr().wrapping_sub(ptr::from_ref(whole).addr())
        };
        let offset = match size_of::<T>() > LARGE {
            true => find(&bytemuck::zeroed_box()),
            false => with_zeroed(find),
        };
        match size_of::<T>().checked_sub(size_of::<F>()).is_some_and(|last| offset <= last) {
            true => GlobalPtr::from_address(self.0.byte_add(offset)),
            false => GlobalPtr::NULL,
        }
    }
}

/// A function of its own, so that a build that inlines nothing needs its stack only if it is called.
#[inline]
fn with_zeroed<T: Pod>(find: impl FnOnce(&T) -> usize) -> usize {
    find(&T::zeroed())
}

impl<T> Add<usize> for GlobalPtr<T> {
    type Output = Self;

    #[inline(always)]
    fn add(self, count: usize) -> Self {
        Self::from_address(self.0.byte_add(count.wrapping_mul(size_of::<T>())))
    }
}

impl<T> Sub<usize> for GlobalPtr<T> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, count: usize) -> Self {
        self.add(count.wrapping_neg())
    }
}

impl<T> AddAssign<usize> for GlobalPtr<T> {
    #[inline(always)]
    fn add_assign(&mut self, count: usize) {
        *self = *self + count;
    }
}

impl<T> SubAssign<usize> for GlobalPtr<T> {
    #[inline(always)]
    fn sub_assign(&mut self, count: usize) {
        *self = *self - count;
    }
}

// Deriving these would ask the same of `T`.

impl<T> Clone for GlobalPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for GlobalPtr<T> {}

impl<T> Default for GlobalPtr<T> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<T> PartialEq for GlobalPtr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for GlobalPtr<T> {}

impl<T> PartialOrd for GlobalPtr<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for GlobalPtr<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> Hash for GlobalPtr<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for GlobalPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
