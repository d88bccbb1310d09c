//! Counts the k-mers in reads of a genome, in a distributed hash table, as UPC++ programs do.
//!
//! Each rank holds some of the buckets. A bucket is a linked list, whose entries lie on whichever
//! ranks first met their k-mers. No rank takes a lock, or answers another.
//!
//! `cargo run --example kmer` starts four ranks. Under `farside run -n N` it uses those.

use std::collections::BTreeMap;

use farside::{GlobalPtr, Heap, Op, Pod, Result, Team, Zeroable};

const K: usize = 11;
const GENOME: usize = 300;
const READS: usize = 24;
const READ: usize = 40;

/// Two bits for each base.
type Kmer = u64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    kmer: Kmer,
    count: u64,
    next: GlobalPtr<Entry>,
}

struct KmerTable {
    heap: Heap,
    /// The heads of the lists, at the same offset on every rank.
    buckets: GlobalPtr<GlobalPtr<Entry>>,
}

impl KmerTable {
    const BUCKETS_PER_RANK: usize = 64;

    fn new(team: &Team) -> Result<Self> {
        let heap = team.heap()?;
        let buckets = heap.alloc_symmetric(Self::BUCKETS_PER_RANK)?;
        Ok(Self { heap, buckets })
    }

    /// Counts one occurrence. That is complete after a flush.
    fn insert(&self, kmer: Kmer) -> Result<()> {
        let (heap, bucket) = (&self.heap, self.bucket(kmer));
        loop {
            let head = heap.load(bucket)?;
            if let Some(entry) = self.search(head, kmer)? {
                return heap.add(entry.field(|it| &it.count), 1);
            }
            let entry = heap.alloc_value(Entry { kmer, count: 1, next: head })?;
            if heap.compare_swap(bucket, head, entry)? == head {
                return Ok(());
            }
            // Another rank was quicker, perhaps with the same k-mer.
            heap.free(entry)?;
        }
    }

    fn count(&self, kmer: Kmer) -> Result<u64> {
        match self.search(self.heap.load(self.bucket(kmer))?, kmer)? {
            Some(entry) => self.heap.load(entry.field(|it| &it.count)),
            None => Ok(0),
        }
    }

    fn bucket(&self, kmer: Kmer) -> GlobalPtr<GlobalPtr<Entry>> {
        let (hash, ranks) = (scramble(kmer), self.heap.team().size());
        self.buckets.on(hash % ranks) + hash / ranks % Self::BUCKETS_PER_RANK
    }

    /// It reads no count, as other ranks may be adding to those.
    fn search(&self, mut entry: GlobalPtr<Entry>, kmer: Kmer) -> Result<Option<GlobalPtr<Entry>>> {
        while !entry.is_null() {
            if self.heap.read(entry.field(|it| &it.kmer))? == kmer {
                return Ok(Some(entry));
            }
            entry = self.heap.read(entry.field(|it| &it.next))?;
        }
        Ok(None)
    }
}

fn main() -> Result<()> {
    farside::launch(4, |job| {
        let table = KmerTable::new(job)?;
        for read in (job.rank()..READS).step_by(job.size()) {
            kmers_of(read).try_for_each(|kmer| table.insert(kmer))?;
        }
        table.heap.flush_all()?;
        job.barrier()?;

        let mut expected = BTreeMap::<Kmer, u64>::new();
        (0..READS).flat_map(kmers_of).for_each(|kmer| *expected.entry(kmer).or_default() += 1);
        let mut wrong = [0];
        for (&kmer, &count) in expected.iter().skip(job.rank()).step_by(job.size()) {
            wrong[0] += usize::from(table.count(kmer)? != count);
        }
        job.allreduce(&mut wrong, Op::Sum)?;
        assert_eq!(wrong, [0], "counts differ from the serial ones");
        if job.rank() == 0 {
            println!("{} ranks counted {} distinct {K}-mers: verified", job.size(), expected.len());
        }
        job.barrier()
    })
}

/// A read is a stretch of the genome, from a random place.
fn kmers_of(read: usize) -> impl Iterator<Item = Kmer> {
    let base = |at: usize| (scramble(at as u64) % 4) as Kmer;
    let start = scramble((GENOME + read) as u64) % (GENOME - READ);
    (start..=start + READ - K).map(move |at| (at..at + K).fold(0, |kmer, at| kmer << 2 | base(at)))
}

fn scramble(value: u64) -> usize {
    let mix = |it: u64| (it ^ it >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mix(mix(value + 1)) >> 32) as usize
}
