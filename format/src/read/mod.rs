//! Reading a trace: finished, cut short, damaged or still being written.
//!
//! It is read with `pread`, since mapped pages would count as the reader's own memory.

mod error;
mod merge;
mod mirror;
mod snapshot;
mod timebase;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromZeros, IntoBytes};

pub use error::OpenError;
pub use merge::{Damage, Source, Visitor};
pub use mirror::Mirror;
pub use timebase::Timebase;

use crate::catalog::Entry;
use crate::clock::Ticks;
use crate::layout::{
    CHUNK_BYTES, CallSlot, ChunkHeader, Class, FileHeader, MAGIC, Opening, PAYLOAD_BYTES, State,
    Status, VERSION,
};
use crate::lifeline;

/// A trace as it was when it was opened.
pub struct Reader {
    file: File,
    header: FileHeader,
    /// The chunks that hold records, by their first record's time.
    chunks: Vec<ChunkInfo>,
    catalog: Vec<Entry>,
    damaged_chunks: u64,
}

/// What a chunk's header said when the trace was opened.
#[derive(Clone, Copy)]
struct ChunkInfo {
    index: u64,
    status: Status,
    opening: Opening,
    last_tick: Ticks,
    used: u32,
    slot: CallSlot,
}

impl Reader {
    /// Opens the trace at `path`.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        // Checked first, because opening a pipe would wait for its writer.
        if !std::fs::metadata(path)?.is_file() {
            return Err(OpenError::NotAFile);
        }
        Self::from_file(File::open(path)?)
    }

    /// Reads the trace in `file`.
    pub fn from_file(file: File) -> Result<Self, OpenError> {
        let header = read_header(&file)?;
        let mut reader =
            Self { file, header, chunks: Vec::new(), catalog: Vec::new(), damaged_chunks: 0 };
        let scanned = chunk_count(&reader.file)?;
        reader.index_chunks(scanned)?;
        // After the chunks, so that it defines all that their records mention.
        reader.read_catalog()?;
        reader.header = read_header(&reader.file)?;
        Ok(reader)
    }

    fn index_chunks(&mut self, count: u64) -> io::Result<()> {
        for index in 1..count {
            let header = chunk_header(&self.file, index)?;
            let chunk = ChunkInfo::new(index, &header);
            match chunk.status.state() {
                State::Free if chunk.opening.class == 0 => {}
                State::Claimed => {}
                State::Open if chunk.opening.class == Class::Catalog as u32 => {}
                State::Open | State::Sealed if chunk.is_plausible() => self.chunks.push(chunk),
                _ => self.damaged_chunks += 1,
            }
        }
        self.chunks.sort_by_key(|chunk| (chunk.opening.first_tick, chunk.opening.sequence));
        Ok(())
    }

    fn read_catalog(&mut self) -> io::Result<()> {
        let mut bytes = vec![0; CHUNK_BYTES];
        let mut unread =
            read_header(&self.file).map_or(0, |header| header.catalog_chunks.load(Relaxed));
        for index in 0..chunk_count(&self.file)? {
            let skipped = match index {
                0 => size_of::<FileHeader>(),
                _ if unread == 0 => break,
                _ if chunk_header(&self.file, index)?.opening().class != Class::Catalog as u32 => {
                    continue;
                }
                _ => {
                    unread -= 1;
                    size_of::<ChunkHeader>()
                }
            };
            read_padded(&self.file, &mut bytes, chunk_offset(index))?;
            let damaged = Entry::parse_all(&bytes[skipped..], &mut self.catalog);
            // A live writer may be in the middle of an entry.
            self.damaged_chunks += u64::from(damaged && !self.has_writers());
        }
        Ok(())
    }

    /// Copies the records that `chunk` had when the trace was opened.
    fn load(&self, chunk: &ChunkInfo, records: &mut Vec<u8>) -> io::Result<Loaded> {
        records.resize(chunk.used as usize, 0);
        let offset = chunk_offset(chunk.index) + size_of::<ChunkHeader>() as u64;
        let whole = read_padded(&self.file, records, offset)?;
        let after = chunk_header(&self.file, chunk.index)?;
        Ok(if after.status().generation() != chunk.status.generation() {
            Loaded::Overwritten
        } else if !whole || (chunk.status.state() == State::Sealed && !after.is_intact(records)) {
            Loaded::Damaged
        } else {
            Loaded::Intact
        })
    }

    /// The file's header.
    pub fn header(&self) -> &FileHeader {
        &self.header
    }

    /// The definitions and notes of all processes.
    pub fn catalog(&self) -> &[Entry] {
        &self.catalog
    }

    /// Converts the trace's ticks to nanoseconds.
    pub fn timebase(&self) -> Timebase {
        let rate = f64::from_bits(self.header.ns_per_tick.load(Relaxed));
        Timebase::new(self.header.start, rate, self.chunks.iter().map(|chunk| chunk.opening.clocks))
    }

    /// The size of all records together.
    pub fn record_bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| u64::from(chunk.used)).sum()
    }

    /// When its last record was written.
    pub fn last_tick(&self) -> Ticks {
        self.chunks.iter().map(|chunk| chunk.last_tick).max().unwrap_or(0)
    }

    /// Whether any process is still writing the trace.
    pub fn has_writers(&self) -> bool {
        lifeline::has_writers(&self.file).unwrap_or(false)
    }

    /// Whether the process with this id is still running.
    pub fn is_alive(&self, process: u32) -> bool {
        lifeline::is_alive(&self.file, process).unwrap_or(false)
    }

    /// How many chunks have been cut off the end of the file.
    fn missing_chunks(&self) -> io::Result<u64> {
        Ok(self.header.file_chunks.load(Relaxed).saturating_sub(chunk_count(&self.file)?))
    }
}

enum Loaded {
    Intact,
    Overwritten,
    Damaged,
}

impl ChunkInfo {
    fn new(index: u64, header: &ChunkHeader) -> Self {
        Self {
            index,
            status: header.status(),
            opening: header.opening(),
            last_tick: header.last_tick(),
            used: header.used(),
            slot: header.slot(),
        }
    }

    fn is_plausible(&self) -> bool {
        let classes = [Class::Events as u32, Class::Samples as u32];
        classes.contains(&self.opening.class) && self.used as usize <= PAYLOAD_BYTES
    }
}

fn chunk_count(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.len().div_ceil(CHUNK_BYTES as u64))
}

fn chunk_header(file: &File, index: u64) -> io::Result<ChunkHeader> {
    let mut header = ChunkHeader::new_zeroed();
    read_padded(file, header.as_mut_bytes(), chunk_offset(index))?;
    Ok(header)
}

fn chunk_offset(index: u64) -> u64 {
    index * CHUNK_BYTES as u64
}

/// Fills `bytes`, with zeros past the end of the file, and returns whether the file had them all.
fn read_padded(file: &File, mut bytes: &mut [u8], mut offset: u64) -> io::Result<bool> {
    while !bytes.is_empty() {
        let count = file.read_at(bytes, offset)?;
        if count == 0 {
            bytes.fill(0);
            return Ok(false);
        }
        bytes = &mut bytes[count..];
        offset += count as u64;
    }
    Ok(true)
}

pub(crate) fn read_header(file: &File) -> Result<FileHeader, OpenError> {
    let mut header = FileHeader::new_zeroed();
    let whole = read_padded(file, header.as_mut_bytes(), 0)?;
    if header.magic != MAGIC {
        let empty = file.metadata()?.len() == 0;
        return Err(if empty { OpenError::Empty } else { OpenError::Foreign });
    }
    if header.version > VERSION {
        return Err(OpenError::Newer(header.version));
    }
    if !whole || header.version == 0 || header.chunk_bytes as usize != CHUNK_BYTES {
        return Err(OpenError::DamagedHeader);
    }
    Ok(header)
}
