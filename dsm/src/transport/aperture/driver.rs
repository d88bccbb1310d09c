//! The region as an [`Interconnect`].

use std::{
    io,
    ops::Range,
    ptr::NonNull,
    sync::{Arc, Mutex},
};

use farside_os::{cpu::CACHE_LINE, foreign::Close};

use super::{
    Refusal,
    heap::Heap,
    region::{PAGE, Region},
    tenancy::Tenancy,
    wipe::PIECE,
};
use crate::{
    Config, Error, Result, Transport,
    memory::{Block, Cache, Place},
    transport::{
        driver::Miss,
        interconnect::Interconnect,
        rma::{Landing, Port},
    },
    unpoisoned,
    warning::warn,
};

/// Gives `None` if the transport is not forced and this host has no region.
pub(crate) fn open(config: &Config) -> Result<Option<impl Interconnect + use<>>> {
    let is_forced = config.transport == Transport::Aperture;
    let Some(aperture) = &config.aperture else {
        let reason = "no region is named; pass `--aperture PATH`, or set FARSIDE_APERTURE".into();
        let unnamed = Error::Unavailable { transport: Transport::Aperture, reason };
        return if is_forced { Err(unnamed) } else { Ok(None) };
    };
    let met = aperture.tenancy.clone().and_then(|it| it.downcast().ok());
    let tenancy = match met.ok_or_else(|| aperture.open()) {
        Ok(tenancy) => tenancy,
        Err(Err(error)) if !is_forced && is_missing(&error) => {
            warn(format_args!("rank {} does without its {error}", aperture.rank));
            return Ok(None);
        }
        Err(superblock) => Tenancy::take(superblock?, aperture, config, None)?,
    };
    tenancy.admit_node()?;
    let heap = Mutex::new(Some(Heap::new(&tenancy)));
    Ok(Some(Attached(Arc::new(Share { tenancy, heap }))))
}

fn is_missing(error: &Error) -> bool {
    match error {
        Error::Aperture { refusal: Refusal::Os { cause, .. }, .. } => {
            cause.kind() == io::ErrorKind::NotFound
        }
        error => matches!(error, Error::Aperture { refusal: Refusal::NoDaxDevice { .. }, .. }),
    }
}

#[derive(Debug)]
struct Attached(Arc<Share>);

#[derive(Debug)]
struct Share {
    tenancy: Arc<Tenancy>,
    /// `None` once the node has left. Slow peers may still write to its blocks, so they stay
    /// claimed until the job ends.
    heap: Mutex<Option<Heap>>,
}

impl Share {
    #[inline]
    fn region(&self) -> &Region {
        self.tenancy.confirm();
        &self.tenancy.superblock.region
    }

    fn zero(&self, range: Range<usize>) {
        for start in range.clone().step_by(PIECE) {
            self.region().zero(start..range.end.min(start + PIECE));
        }
    }
}

impl Drop for Share {
    /// The heartbeat's thread may hold the tenancy too, and must not be left to do the wiping.
    fn drop(&mut self) {
        self.tenancy.close();
    }
}

impl Interconnect for Attached {
    fn transport(&self) -> Transport {
        Transport::Aperture
    }

    fn reserve(&self, len: usize) -> Result<Block> {
        let share = &self.0;
        let range = match &mut *unpoisoned(share.heap.lock()) {
            Some(heap) => heap.take(&share.tenancy, len),
            None => Err(Refusal::Unsupported("this node has left; export before leaving")),
        };
        let range = range.map_err(|refusal| share.region().refuse(refusal))?;
        let keeper = Box::new(Allocation { share: share.clone(), range: range.clone() });
        share.region().back(range.clone())?;
        share.zero(range.clone());
        Ok(Block {
            data: share.region().address(range.start),
            place: Place { space: range.start as u64, offset: 0 },
            keeper,
            cache: Some(share.clone()),
            file: None,
        })
    }

    fn map(&self, place: Place, len: usize) -> Result<Box<dyn Port>, Miss> {
        let (superblock, start) = (&self.0.tenancy.superblock, place.space as usize);
        let fits = start.checked_add(len).is_some_and(|end| end <= superblock.region.len());
        if !fits || start < superblock.len() || !start.is_multiple_of(PAGE) || place.offset != 0 {
            return Err(Miss::Unreachable("it is attached to another region; give both the same"));
        }
        Ok(Box::new(RegionPort { share: self.0.clone(), start }))
    }

    fn retire(&self) {
        unpoisoned(self.0.heap.lock()).take();
    }
}

#[derive(Debug)]
struct Allocation {
    share: Arc<Share>,
    range: Range<usize>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let share = &self.share;
        if share.tenancy.is_inherited() {
            return;
        }
        // Once the node has left, peers may still be reading the block. The last node wipes it.
        if unpoisoned(share.heap.lock()).is_none() {
            return;
        }
        // This also leaves no changed line in this cache, to land on the next owner's data.
        let used = share.region().without_holes(self.range.clone());
        used.for_each(|part| share.zero(part));
        if let Some(heap) = &mut *unpoisoned(share.heap.lock()) {
            heap.give_back(&share.tenancy, self.range.clone());
        }
    }
}

impl Cache for Share {
    unsafe fn refresh(&self, start: NonNull<u8>, len: usize) {
        let region = self.region();
        region.invalidate(region.offset_of(start), len);
    }

    unsafe fn write_back(&self, start: NonNull<u8>, len: usize) {
        let region = self.region();
        region.write_back(region.offset_of(start), len);
    }
}

/// A peer's block.
#[derive(Debug)]
struct RegionPort {
    share: Arc<Share>,
    start: usize,
}

impl Port for RegionPort {
    fn granule(&self) -> usize {
        CACHE_LINE
    }

    fn can_fail(&self) -> bool {
        false
    }

    fn write(&mut self, offset: usize, data: &[u8]) {
        self.share.region().write(self.start + offset, data);
    }

    fn read(&mut self, offset: usize, out: &mut [u8]) {
        self.share.region().read(self.start + offset, out);
    }

    /// A fence drains only its own core, and a port moves between threads, so writes have their own.
    fn settle(&mut self) -> Landing {
        Landing::Landed
    }
}
