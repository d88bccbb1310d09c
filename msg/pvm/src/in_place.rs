//! A message whose values stay where they are until it is sent.

use std::borrow::Cow;

use super::{Buffer, Encoding, Item, Result};

/// PVM's third encoding: a message that borrows its values, and so saves a copy. It is sent with
/// [`Task::send_in_place`](super::Task::send_in_place) and arrives as [`Encoding::Raw`].
#[derive(Clone, Debug, Default)]
pub struct InPlace<'a> {
    parts: Vec<Cow<'a, [u8]>>,
}

impl<'a> InPlace<'a> {
    /// An empty message.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends values, without copying them.
    pub fn pack<T: Item>(&mut self, items: &'a [T]) -> &mut Self {
        self.parts.push(Cow::Borrowed(bytemuck::cast_slice(items)));
        self
    }

    /// Appends the first of `items` and every `stride`th after it. These are copied.
    pub fn pack_strided<T: Item>(&mut self, items: &[T], stride: usize) -> Result<&mut Self> {
        Ok(self.copy(Buffer::new(Encoding::Raw).pack_strided(items, stride)?))
    }

    /// Appends a copy of text, which must hold no NUL.
    pub fn pack_str(&mut self, text: &str) -> Result<&mut Self> {
        Ok(self.copy(Buffer::new(Encoding::Raw).pack_str(text)?))
    }

    pub(super) fn parts(&self) -> Vec<&[u8]> {
        self.parts.iter().map(|part| &**part).collect()
    }

    fn copy(&mut self, packed: &Buffer) -> &mut Self {
        self.parts.push(Cow::Owned(packed.as_bytes().to_vec()));
        self
    }
}
