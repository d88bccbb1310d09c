//! A heap of which each rank of a team holds a share, and pointers that any of them can follow.
//!
//! | Layer | Its job |
//! |---|---|
//! | [`typed`], [`pointer`] | The typed API |
//! | [`untyped`], [`allocation`] | Accesses and allocation, in bytes |
//! | [`direct`] | What a library needs whose users load and store in their own share |
//! | [`imports`] | The segments that this rank has reached, for the fast paths |
//! | [`allocator`] | Which offsets are in use, in private memory |
//! | [`address`] | The bits of a pointer |
//!
//! A heap is a [window](crate::window::HeapWindow) whose regions are its segments. An access goes
//! straight to an imported segment, unless it is a request or a tool must see it. Those go through
//! the window's epoch. Either way it is checked against the segment's bounds and made by copies or
//! atomics, so no value of a pointer is unsafe.

mod address;
mod allocation;
mod allocator;
mod direct;
mod imports;
mod pointer;
mod typed;
mod untyped;

pub use self::{address::GlobalAddress, pointer::GlobalPtr, typed::Heap, untyped::UntypedHeap};
