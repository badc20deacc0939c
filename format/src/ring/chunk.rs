//! Typed views of the mapped file.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};

use crate::layout::{CHUNK_BYTES, ChunkHeader, FileHeader, PAYLOAD_BYTES};

/// The largest piece in which the kernel caches a file. A fault costs as much as its whole piece.
const REGION_BYTES: usize = 2 << 20;

/// The mapped header of a trace.
pub struct MappedHeader(MmapRaw);

impl MappedHeader {
    /// `file` must be at least as long as a header.
    pub fn new(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(size_of::<FileHeader>()).map_raw(file).map(Self)
    }

    #[inline]
    pub fn get(&self) -> &FileHeader {
        // SAFETY: the mapping is page-aligned and as long as a header, any bytes are a valid
        // header, and the fields that other processes change are atomic.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// Mapped chunks that are neighbours in the file.
#[derive(Clone)]
pub struct Extent {
    map: Arc<MmapRaw>,
    first: u64,
}

impl Extent {
    /// The chunks must have their disk space already.
    pub fn map(file: &File, first: u64, count: u64) -> io::Result<Self> {
        let map = MmapOptions::new()
            .offset(first * CHUNK_BYTES as u64)
            .len(count as usize * CHUNK_BYTES)
            .map_raw(file)?;
        Ok(Self { map: Arc::new(map), first })
    }

    /// Asks for the file to be cached in large pieces, each of which costs one fault.
    pub fn with_large_pages(self) -> Self {
        let _ = self.map.advise(Advice::HugePage);
        self
    }

    /// Takes all page faults at once, which is cheaper. Kernels before 5.14 decline.
    pub fn prefault(&self) {
        let _ = self.map.advise(Advice::PopulateWrite);
    }

    /// The chunk with this index in the file, if it is part of the extent.
    pub fn chunk(&self, index: u64) -> Option<Chunk> {
        let offset = index.checked_sub(self.first)? as usize * CHUNK_BYTES;
        if offset >= self.map.len() {
            return None;
        }
        let start = NonNull::new(self.map.as_mut_ptr().wrapping_add(offset))?;
        Some(Chunk { map: self.map.clone(), start, index })
    }
}

/// One mapped chunk. Only whoever has claimed it may touch its payload.
pub struct Chunk {
    map: Arc<MmapRaw>,
    start: NonNull<u8>,
    pub index: u64,
}

// SAFETY: `start` points into `map`, which any thread may use.
unsafe impl Send for Chunk {}

impl Chunk {
    #[inline(always)]
    pub fn header(&self) -> &ChunkHeader {
        // SAFETY: `start` is page-aligned within a live mapping, and all fields in use are atomic.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline(always)]
    pub(super) fn parts(&mut self) -> (&ChunkHeader, &mut [u8; PAYLOAD_BYTES]) {
        // SAFETY: the payload follows the header within the mapping, and the claim protocol makes
        // its owner the only one to touch it. Readers copy it through the kernel.
        let payload = unsafe { self.start.add(size_of::<ChunkHeader>()).cast().as_mut() };
        (self.header(), payload)
    }

    fn offset(&self) -> usize {
        self.start.as_ptr() as usize - self.map.as_ptr() as usize
    }

    pub fn is_in_region_of(&self, other: &Self) -> bool {
        self.offset() / REGION_BYTES == other.offset() / REGION_BYTES
    }

    /// See [`Extent::prefault`].
    pub fn prefault(&self) {
        let _ = self.map.advise_range(Advice::PopulateWrite, self.offset(), CHUNK_BYTES);
    }

    /// Keeps the region around the chunk from counting towards the program's resident memory.
    /// Whoever is still writing there just takes a page fault.
    pub fn evict_region(&self) {
        let start = self.offset() / REGION_BYTES * REGION_BYTES;
        let length = REGION_BYTES.min(self.map.len() - start);
        // SAFETY: a shared file mapping keeps its contents when its pages are dropped.
        let _ =
            unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, length) };
    }
}

/// Fetches the memory that later records will go to, which another core has usually just zeroed.
#[inline(always)]
pub fn prefetch_after(record: &[u8]) {
    const AHEAD_BYTES: usize = 512;
    // SAFETY: a prefetch has no effect on the program, whatever the address.
    unsafe {
        std::arch::asm!("prefetchw [{} + {}]", in(reg) record.as_ptr(), const AHEAD_BYTES, options(nostack, readonly, preserves_flags))
    }
}
