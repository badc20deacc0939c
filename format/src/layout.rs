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

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use crate::clock::{ClockPair, Ticks};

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
    /// Counts the times that a writer has needed such an extent.
    pub extents_wanted: AtomicU64,
    reserved: [u64; 90],

    /// Processes that want to be sampled: the pid, and above it the low half of its start time.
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

/// Where a chunk is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Never used.
    Free = 0,
    /// Its owner is writing the header.
    Claimed = 1,
    /// Its owner may add records.
    Open = 2,
    /// Complete, with a checksum.
    Sealed = 3,
}

/// A chunk's owner, generation and state in one word, so that one exchange changes all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(u64);

impl Status {
    const STATE_BITS: u32 = 2;

    /// Where the chunk is in its life.
    pub fn state(self) -> State {
        match self.0 % (1 << Self::STATE_BITS) {
            0 => State::Free,
            1 => State::Claimed,
            2 => State::Open,
            _ => State::Sealed,
        }
    }

    /// How often the chunk has been claimed, modulo 2^30.
    pub fn generation(self) -> u32 {
        self.0 as u32 >> Self::STATE_BITS
    }

    /// The id of the process that claimed it last.
    pub fn owner(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn new(owner: u32, generation: u32, state: State) -> Self {
        Self(u64::from(owner) << 32 | u64::from(generation << Self::STATE_BITS) | state as u64)
    }
}

/// The call that a thread is in, stored before the call is forwarded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallSlot {
    /// When the call began; 0 between calls.
    pub entered: Ticks,
    /// The function.
    pub function: u16,
    /// The id of the name of the kernel that it launches, or 0.
    pub kernel: u32,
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

/// The parts of a chunk's header that are fixed once it is open.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    /// A [`Class`].
    pub class: u32,
    /// Its place among all chunks, by time of opening.
    pub sequence: u64,
    /// No record in the chunk was written before this time.
    pub first_tick: Ticks,
    /// Both clocks, read at its opening.
    pub clocks: ClockPair,
}

impl ChunkHeader {
    /// The present owner, generation and state.
    pub fn status(&self) -> Status {
        Status(self.status.load(Acquire))
    }

    /// Takes the chunk for `owner`, unless it has changed since `seen`.
    pub fn claim(&self, seen: Status, owner: u32) -> bool {
        let claimed = Status::new(owner, seen.generation().wrapping_add(1), State::Claimed);
        let won = self.status.compare_exchange(seen.0, claimed.0, AcqRel, Relaxed);
        // A reader that sees any later write must also see the new generation.
        fence(Release);
        won.is_ok()
    }

    /// Empties a claimed chunk and shows it to readers.
    pub fn open(&self, opening: Opening) {
        self.used.store(0, Relaxed);
        self.class.store(opening.class, Relaxed);
        self.sequence.store(opening.sequence, Relaxed);
        self.first_tick.store(opening.first_tick, Relaxed);
        self.last_tick.store(opening.first_tick, Relaxed);
        self.opened_tick.store(opening.clocks.tick, Relaxed);
        self.opened_ns.store(opening.clocks.ns, Relaxed);
        self.set_slot(CallSlot::default());
        self.move_to(State::Open);
    }

    /// Makes the first `used` bytes of records count.
    #[inline]
    pub fn publish(&self, used: u32, now: Ticks) {
        self.last_tick.store(now, Relaxed);
        self.used.store(used, Release);
    }

    /// Gives the chunk up. `position` is the file's `next_chunk`, by which a ring tells its age.
    pub fn seal(&self, records: &[u8], position: u64) {
        self.crc.store(self.checksum(records), Relaxed);
        self.sealed_at.store(position, Relaxed);
        self.move_to(State::Sealed);
    }

    /// Makes a copy of a header say what the original said earlier.
    pub(crate) fn rewind(&mut self, status: Status, used: u32, last_tick: Ticks, slot: CallSlot) {
        self.status = AtomicU64::new(status.0);
        self.publish(used, last_tick);
        self.set_slot(slot);
    }

    fn move_to(&self, state: State) {
        let status = self.status();
        let moved = Status::new(status.owner(), status.generation(), state);
        self.status.store(moved.0, Release);
    }

    fn checksum(&self, records: &[u8]) -> u32 {
        let opening = self.opening();
        let fields = [
            u64::from(self.status().owner()),
            u64::from(opening.class),
            opening.sequence,
            opening.first_tick,
            self.last_tick(),
            opening.clocks.tick,
            opening.clocks.ns,
        ];
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(fields.as_bytes());
        hasher.update(records);
        hasher.finalize()
    }

    /// Whether a sealed chunk's header and records are as they were sealed.
    pub fn is_intact(&self, records: &[u8]) -> bool {
        self.crc.load(Relaxed) == self.checksum(records)
    }

    /// What [`open`](Self::open) stored.
    pub fn opening(&self) -> Opening {
        Opening {
            class: self.class.load(Relaxed),
            sequence: self.sequence.load(Relaxed),
            first_tick: self.first_tick.load(Relaxed),
            clocks: ClockPair {
                tick: self.opened_tick.load(Relaxed),
                ns: self.opened_ns.load(Relaxed),
            },
        }
    }

    /// How many bytes of records count.
    pub fn used(&self) -> u32 {
        self.used.load(Acquire)
    }

    /// When the latest record was written.
    pub fn last_tick(&self) -> Ticks {
        self.last_tick.load(Relaxed)
    }

    /// The position given to [`seal`](Self::seal).
    pub fn sealed_at(&self) -> u64 {
        self.sealed_at.load(Relaxed)
    }

    /// The call that the owner is in. An open chunk is never reused, so this outlasts any wrap.
    #[inline]
    pub fn slot(&self) -> CallSlot {
        let entered = self.slot_entered.load(Acquire);
        let call = self.slot_call.load(Relaxed);
        CallSlot { entered, function: call as u16, kernel: (call >> 32) as u32 }
    }

    /// Notes the call that the owner is in.
    #[inline]
    pub fn set_slot(&self, slot: CallSlot) {
        let call = u64::from(slot.kernel) << 32 | u64::from(slot.function);
        self.slot_call.store(call, Relaxed);
        self.slot_entered.store(slot.entered, Release);
    }
}
