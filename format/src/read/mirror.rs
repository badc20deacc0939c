//! Keeps a copy of a live trace up to date, and frees the original's space as it goes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{FallocateFlags, fallocate};
use zerocopy::{FromBytes, IntoBytes};

use super::{chunk_count, chunk_header, chunk_offset, read_header, read_padded};
use crate::layout::{CHUNK_BYTES, CallSlot, ChunkHeader, Class, FileHeader, State, Status};
use crate::lifeline;

/// A trace and its copy. The copy is a readable trace at all times.
pub struct Mirror {
    original: File,
    copy: File,
    /// The chunks that may yet change, each as it was last copied.
    watched: BTreeMap<u64, Option<(Status, u32, CallSlot)>>,
    /// Chunks from this one on have not been looked at.
    frontier: u64,
    /// The checksum of each catalog chunk as it was last copied.
    catalog: BTreeMap<u64, u32>,
    alive: BTreeSet<u32>,
    buffer: Vec<u8>,
}

impl Mirror {
    /// Both files are open for writing. `copy` is empty, or an earlier mirror's.
    pub fn new(original: File, copy: File) -> Self {
        let catalog = BTreeMap::from([(0, 0)]);
        Self {
            original,
            copy,
            watched: BTreeMap::new(),
            frontier: 1,
            catalog,
            alive: BTreeSet::new(),
            buffer: vec![0; CHUNK_BYTES],
        }
    }

    /// Whether any process is still writing the original.
    pub fn has_writers(&self) -> bool {
        lifeline::has_writers(&self.original).unwrap_or(false)
    }

    /// How much space the original takes.
    pub fn original_bytes(&self) -> io::Result<u64> {
        Ok(self.original.metadata()?.blocks() * 512)
    }

    /// Copies what has changed.
    pub fn update(&mut self) -> io::Result<()> {
        let header = read_header(&self.original).map_err(io::Error::other)?;
        let count = chunk_count(&self.original)?;
        self.watched.extend((self.frontier..count).map(|index| (index, None)));
        self.frontier = count;
        self.copy.set_len(chunk_offset(count))?;
        // Names before the records that use them, and again for those that came meanwhile.
        self.copy_catalog()?;
        let mut done = Vec::new();
        for index in Vec::from_iter(self.watched.keys().copied()) {
            if self.copy_chunk(index)? && header.ring_chunks == 0 {
                done.push(index);
            }
        }
        self.copy_catalog()?;
        self.copy_header(&header)?;
        self.copy.sync_data()?;
        for index in done {
            self.watched.remove(&index);
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(&self.original, flags, chunk_offset(index), CHUNK_BYTES as u64)?;
        }
        self.alive.retain(|&process| {
            let alive = lifeline::is_alive(&self.original, process).unwrap_or(false);
            lifeline::show(&self.copy, process, alive).is_ok() && alive
        });
        Ok(())
    }

    fn copy_header(&self, before: &FileHeader) -> io::Result<()> {
        let mut header = read_header(&self.original).map_err(io::Error::other)?;
        header.file_chunks.store(before.file_chunks.load(Relaxed), Relaxed);
        // A process that starts after the last update writes to the copy itself.
        header.chunk_limit.store(0, Relaxed);
        self.copy.write_all_at(header.as_mut_bytes(), 0)
    }

    fn copy_catalog(&mut self) -> io::Result<()> {
        for (&index, copied) in &mut self.catalog {
            read_padded(&self.original, &mut self.buffer, chunk_offset(index))?;
            let skipped = if index == 0 { size_of::<FileHeader>() } else { 0 };
            let checksum = crc32fast::hash(&self.buffer[skipped..]);
            if checksum != *copied {
                self.copy
                    .write_all_at(&self.buffer[skipped..], chunk_offset(index) + skipped as u64)?;
                *copied = checksum;
            }
        }
        Ok(())
    }

    /// Returns whether the copy now has all that this use of the chunk will ever hold.
    fn copy_chunk(&mut self, index: u64) -> io::Result<bool> {
        let owner = chunk_header(&self.original, index)?.status();
        // Asked first: what is read after a death is final.
        let abandoned = owner.state() == State::Open
            && !lifeline::is_alive(&self.original, owner.owner()).unwrap_or(true);
        let mut header = chunk_header(&self.original, index)?;
        let (status, offset) = (header.status(), chunk_offset(index));
        if matches!(status.state(), State::Free | State::Claimed) {
            return Ok(false);
        }
        if header.opening().class == Class::Catalog as u32 {
            self.watched.remove(&index);
            self.catalog.insert(index, 0);
            return Ok(false);
        }
        let (now, copied) = (Some((status, header.used(), header.slot())), self.watched[&index]);
        if now != copied {
            let records = &mut self.buffer[size_of::<ChunkHeader>()..];
            read_padded(&self.original, records, offset + size_of::<ChunkHeader>() as u64)?;
            if chunk_header(&self.original, index)?.status().generation() != status.generation() {
                return Ok(false);
            }
            // A reader of the copy needs the same order of writes as a reader of the original.
            if copied.is_some_and(|(before, ..)| before.generation() != status.generation())
                && let Ok(mut claimed) = ChunkHeader::read_from_bytes(header.as_mut_bytes())
            {
                claimed.claim(status, status.owner());
                self.copy.write_all_at(claimed.as_mut_bytes(), offset)?;
            }
            self.copy.write_all_at(records, offset + size_of::<ChunkHeader>() as u64)?;
            self.copy.write_all_at(header.as_mut_bytes(), offset)?;
            self.watched.insert(index, now);
            self.alive.insert(status.owner());
        }
        Ok(abandoned || status.state() == State::Sealed)
    }
}
