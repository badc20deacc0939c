//! Copies a trace that is being written into one that is consistent.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, IntoBytes};

use super::{Reader, chunk_count, chunk_header, chunk_offset, read_header, read_padded};
use crate::layout::{CHUNK_BYTES, ChunkHeader, Class, State};

impl Reader {
    /// Writes the trace as it is now to `copy`, an empty file.
    pub fn snapshot(&self, copy: &File) -> io::Result<()> {
        let mut header = read_header(&self.file).map_err(io::Error::other)?;
        let now = Self::from_file(self.file.try_clone()?).map_err(io::Error::other)?;
        let mut bytes = vec![0; CHUNK_BYTES];
        // The newest first, so that whatever a ring overwrites meanwhile is the oldest.
        let mut chunks = now.chunks.clone();
        chunks.sort_by_key(|chunk| {
            std::cmp::Reverse((chunk.status.state() == State::Open, chunk.last_tick))
        });
        let mut missed = [0; 2];
        for chunk in &chunks {
            let (head, records) = bytes.split_at_mut(size_of::<ChunkHeader>());
            read_padded(&self.file, head, chunk_offset(chunk.index))?;
            read_padded(&self.file, records, chunk_offset(chunk.index) + head.len() as u64)?;
            if chunk_header(&self.file, chunk.index)?.status().generation()
                != chunk.status.generation()
            {
                let latest = &mut missed[usize::from(chunk.opening.class == Class::Samples as u32)];
                *latest = if chunk.status.state() == State::Sealed {
                    chunk.last_tick.max(*latest)
                } else {
                    u64::MAX
                };
                continue;
            }
            // Records written since the index was made may answer launches that the copy lacks.
            if let (State::Open, Ok(mut head_now)) =
                (chunk.status.state(), ChunkHeader::read_from_bytes(head))
            {
                head_now.rewind(chunk.status, chunk.used, chunk.last_tick, chunk.slot);
                head.copy_from_slice(head_now.as_mut_bytes());
            }
            copy.write_all_at(&bytes, chunk_offset(chunk.index))?;
        }
        // The catalog last, so that it defines all that the records mention.
        let count = chunk_count(&self.file)?;
        for index in 0..count {
            if index == 0
                || chunk_header(&self.file, index)?.opening().class == Class::Catalog as u32
            {
                read_padded(&self.file, &mut bytes, chunk_offset(index))?;
                copy.write_all_at(&bytes, chunk_offset(index))?;
            }
        }
        let latest = read_header(&self.file).map_err(io::Error::other)?;
        header.catalog_chunks = latest.catalog_chunks;
        let overwritten = [
            (
                &header.events_overwritten_until,
                &now.header.events_overwritten_until,
                &latest.events_overwritten_until,
            ),
            (
                &header.samples_overwritten_until,
                &now.header.samples_overwritten_until,
                &latest.samples_overwritten_until,
            ),
        ];
        for ((ours, at_index, latest), missed) in overwritten.into_iter().zip(missed) {
            ours.store(missed.min(latest.load(Relaxed)).max(at_index.load(Relaxed)), Relaxed);
        }
        copy.write_all_at(header.as_mut_bytes(), 0)?;
        copy.set_len(chunk_offset(count))
    }
}
