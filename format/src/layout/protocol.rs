//! Every change to a chunk's header. `tests/model.rs` runs this file under loom.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use zerocopy::IntoBytes;

use super::{ChunkHeader, ClockPair, Ticks, fence};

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
    pub fn rewind(&self, status: Status, used: u32, last_tick: Ticks, slot: CallSlot) {
        self.status.store(status.0, Relaxed);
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
