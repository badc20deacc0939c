//! The bytes that writers and readers share, and the states of a chunk.
//!
//! ```text
//! 0            4 KiB        64 KiB             128 KiB
//! | FileHeader | catalog... | ChunkHeader, records... | ChunkHeader, records... | ...
//! ```
//!
//! The file is an array of 64 KiB *chunks*. A *writer* (a thread, as a rule) owns one chunk at a
//! time and nobody else writes to it, so writers meet only when they take another. None ever waits
//! for another: the worst outcome is a lost record, which is counted.
//!
//! ```text
//!           any writer              its owner           its owner
//!   Free ---------------> Claimed ------------> Open -------------> Sealed
//!                          ^  ^                  |                    |
//!                          |  +------------------+ any writer, in a   |
//!                          |    ring, once the owner is dead          |
//!                          +------------------------------------------+ any writer, in a ring
//! ```
//!
//! Each claim raises the chunk's generation. A reader copies the header, then the records that it
//! publishes, and trusts the copy only if the generation is still the same.
//!
//! All fields are little-endian. Changing one needs a new [`VERSION`]; using reserved space, whose
//! zero must mean "absent", does not.

mod protocol;

use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use crate::clock::{ClockPair, Ticks};
pub use protocol::{CallSlot, Opening, State, Status};

/// The first bytes of every trace.
pub const MAGIC: [u8; 8] = *b"GPUPROF\0";
/// The format version that this build writes.
pub const VERSION: u32 = 1;
/// Large enough for the longest kernel name, small enough that an idle thread holds little.
pub const CHUNK_BYTES: usize = 64 << 10;
/// The room for records in a chunk.
pub const PAYLOAD_BYTES: usize = CHUNK_BYTES - size_of::<ChunkHeader>();
/// How many processes can start between two looks of the sampler without one being missed.
pub const ANNOUNCEMENTS: usize = 384;

const _: () = assert!(cfg!(target_endian = "little"));
const _: () = assert!(size_of::<FileHeader>() == 4096);
const _: () = assert!(size_of::<ChunkHeader>() == 128);

/// The start of the file. Its first 64 bytes never change.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct FileHeader {
    /// [`MAGIC`].
    pub magic: [u8; 8],
    /// [`VERSION`].
    pub version: u32,
    /// [`CHUNK_BYTES`].
    pub chunk_bytes: u32,
    /// Tells this run's processes from those of another run with the same output path.
    pub run_id: u64,
    /// A [`Clock`](crate::clock::Clock).
    pub clock: u32,
    /// The size of the ring, chunk 0 included; 0 for a file that grows.
    pub ring_chunks: u32,
    /// In a ring, chunks `1..=sample_chunks` hold samples, and no others do.
    pub sample_chunks: u32,
    /// In a ring, how many chunks the catalog may take.
    pub catalog_chunk_limit: u32,
    /// The zero of the timeline.
    pub start: ClockPair,
    /// The wall-clock time of `start`.
    pub start_unix_ns: u64,

    /// Nonzero while `--delay` or `--duration` holds recording back. Every call reads it, so it
    /// has a cache line to itself.
    pub paused: AtomicU32,
    reserved_by_paused: [u32; 15],

    /// The next chunk to claim. In a ring it counts on, and is taken modulo the ring's size.
    pub next_chunk: AtomicU64,
    /// The same for a ring's sample chunks.
    pub next_sample_chunk: AtomicU64,
    /// Numbers chunks in the order in which they were opened.
    pub next_sequence: AtomicU64,
    /// The file offset at which the next catalog entry goes.
    pub catalog_cursor: AtomicU64,
    /// The bits of an `f64`, measured from `start` to the latest chance.
    pub ns_per_tick: AtomicU64,
    /// No event later than this has been overwritten.
    pub events_overwritten_until: AtomicU64,
    /// No sample later than this has been overwritten.
    pub samples_overwritten_until: AtomicU64,
    /// Records for which there was no room.
    pub lost_records: AtomicU64,
    /// Catalog entries for which there was no room.
    pub lost_entries: AtomicU64,
    /// One bit for each API whose functions are in the catalog.
    pub described_apis: AtomicU64,
    /// The last id given to a process, name, device, queue, graph or series.
    pub last_id: AtomicU32,
    /// Chunks that the catalog has taken.
    pub catalog_chunks: AtomicU32,
    /// The next entry of `announcements` to write, modulo their number.
    pub next_announcement: AtomicU64,
    /// How many chunks long the file has been made, by which a reader tells that it was cut.
    pub file_chunks: AtomicU64,
    /// The first chunks of zeroed extents that any writer may take; 0 where there is none.
    pub spare_extents: [AtomicU64; 8],
    /// Counts the times that a writer has needed such an extent, or a chunk of a ring.
    pub extents_wanted: AtomicU64,
    /// If not 0, no chunk from this one on may be claimed yet: the file is a spool whose copy lags.
    pub chunk_limit: AtomicU64,
    reserved: [u64; 89],

    /// What wants to be sampled: a pid and above it the low half of its start time, or all ones
    /// and above them a PCI address.
    pub announcements: [AtomicU64; ANNOUNCEMENTS],
}

/// What a chunk holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Records of one traced process.
    Events = 1,
    /// Records of the sampler.
    Samples = 2,
    /// Catalog entries of any process. Never reused.
    Catalog = 3,
}

/// The start of every chunk but the first.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct ChunkHeader {
    status: AtomicU64,
    used: AtomicU32,
    class: AtomicU32,
    last_tick: AtomicU64,
    slot_entered: AtomicU64,
    slot_call: AtomicU64,
    sequence: AtomicU64,
    first_tick: AtomicU64,
    opened_tick: AtomicU64,
    opened_ns: AtomicU64,
    sealed_at: AtomicU64,
    crc: AtomicU32,
    reserved: [u32; 11],
}
