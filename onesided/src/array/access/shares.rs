//! A get from several owners: each one's elements arrive packed, and are then copied into place.

use std::ops::Range;

use bytemuck::Pod;
use farside_runtime::Result;

use super::Access;
use crate::{
    array::{geometry::Piece, scratch::Pool, selection::Selection},
    window::{Epoch, Fetch},
};

/// The owners' elements on their way into buffers of the pool, and their places in the patch.
#[derive(Debug)]
pub(super) struct Shares<'scope, T> {
    pool: &'scope Pool<T>,
    coming: Vec<(Fetch<'scope, Vec<T>>, Selection)>,
}

impl<'scope, T: Pod + Send + Sync> Shares<'scope, T> {
    pub(super) fn new(pool: &'scope Pool<T>) -> Self {
        Self { pool, coming: Vec::new() }
    }

    #[track_caller]
    pub(super) fn start(&mut self, epoch: &Epoch<'scope, '_, T>, piece: Piece) -> Result<()> {
        let (at, packed) = (piece.there.layout(), self.pool.take(piece.there.len())?);
        self.coming.push((epoch.start_get_layout_owned(piece.rank, 0, &at, packed)?, piece.here));
        Ok(())
    }

    pub(super) fn test(&self) -> bool {
        self.coming.iter().all(|(fetch, _)| fetch.test())
    }

    /// Waits for them, and copies them to their places.
    pub(super) fn unpack(self, out: &mut [T]) -> Result<()> {
        for (fetch, here) in self.coming {
            let packed = fetch.wait()?;
            here.unpack(&packed, out);
            self.pool.give_back(packed);
        }
        Ok(())
    }
}

impl<'scope, T: Pod + Send + Sync, const N: usize> Access<'scope, '_, T, N> {
    /// Asks every owner of a patch of `len` elements.
    #[track_caller]
    pub(super) fn start_shares(
        &self,
        patch: &[Range<usize>],
        len: usize,
    ) -> Result<Shares<'scope, T>> {
        let mut shares = Shares::new(self.pool);
        for piece in self.pieces(patch, len)? {
            shares.start(&self.epoch, piece)?;
        }
        Ok(shares)
    }
}
