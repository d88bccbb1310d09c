//! A store made of an allgather that the program supplies, such as MPI's.

use std::io;

use super::store::Store;
use crate::Result;

/// Far above the longest report.
const MAX_VALUE: usize = 1 << 16;

/// Fills its second argument with every rank's first, in the order of the ranks. All ranks give the
/// same length.
pub type Allgather<'a> = dyn FnMut(&[u8], &mut [u8]) -> Result<()> + 'a;

pub(super) struct AllgatherStore<'a, 'b> {
    allgather: &'a mut Allgather<'b>,
    size: usize,
    own: Vec<u8>,
    /// By rank, as of the last fence.
    values: Vec<Vec<u8>>,
}

impl<'a, 'b> AllgatherStore<'a, 'b> {
    pub fn new(allgather: &'a mut Allgather<'b>, size: usize) -> Self {
        Self { allgather, size, own: Vec::new(), values: Vec::new() }
    }

    fn gather(&mut self, own: &[u8]) -> io::Result<Vec<u8>> {
        let mut all = vec![0; own.len() * self.size];
        (self.allgather)(own, &mut all).map(|()| all).map_err(io::Error::other)
    }
}

impl Store for AllgatherStore<'_, '_> {
    fn put(&mut self, _key: &str, value: &[u8]) -> io::Result<()> {
        self.own = value.to_vec();
        Ok(())
    }

    /// The lengths go first, and then the values, padded to the longest.
    fn fence(&mut self) -> io::Result<()> {
        let mut own = std::mem::take(&mut self.own);
        let lengths = self.gather(&(own.len() as u32).to_le_bytes())?;
        let lengths = lengths.as_chunks().0.iter().map(|&len| u32::from_le_bytes(len) as usize);
        if lengths.clone().any(|len| !(1..=MAX_VALUE).contains(&len)) {
            let problem = "the allgather did not fill its buffer with every rank's bytes";
            return Err(io::Error::other(problem));
        }
        own.resize(lengths.clone().max().unwrap_or(1), 0);
        let all = self.gather(&own)?;
        let values = all.chunks(own.len()).zip(lengths).map(|(value, len)| value[..len].to_vec());
        self.values = values.collect();
        Ok(())
    }

    fn get(&mut self, owner: usize, _key: &str) -> io::Result<Vec<u8>> {
        self.values.get(owner).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn is_replicated(&self) -> bool {
        true
    }
}
