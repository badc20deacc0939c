//! Finding a chunk to write: at the end of a growing file, or the oldest one of a ring.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use rustix::process::{Resource, getrlimit};

use super::Trace;
use super::chunk::{Chunk, Extent};
use crate::clock::Ticks;
use crate::layout::{CHUNK_BYTES, ChunkHeader, Class, Opening, State, Status};
use crate::lifeline;

/// A busy writer reserves this many chunks at once, to spread the cost of the system calls.
const MAX_EXTENT_CHUNKS: u64 = 8;

/// The chunks of a growing file that one writer has taken and not yet used.
#[derive(Default)]
pub struct Reserve {
    /// None until the disk has given the space.
    extent: Option<Extent>,
    zeroed: bool,
    first: u64,
    next: u64,
    end: u64,
    /// In all its extents so far.
    taken: u64,
}

impl Trace {
    /// Opens a chunk for this process, if there is room.
    pub(super) fn open_chunk(
        &self,
        class: Class,
        now: Ticks,
        reserve: &mut Reserve,
    ) -> Option<Chunk> {
        let chunk = match &self.ring {
            Some(ring) => self.reclaim(ring, class)?,
            None => self.append(reserve)?,
        };
        chunk.header().open(Opening {
            class: class as u32,
            sequence: self.header().next_sequence.fetch_add(1, Relaxed),
            first_tick: now,
            clocks: self.calibrate(),
        });
        Some(chunk)
    }

    pub(super) fn seal(&self, chunk: &mut Chunk) {
        let position = self.header().next_chunk.load(Relaxed);
        let (header, payload) = chunk.parts();
        header.seal(payload.get(..header.used() as usize).unwrap_or(&[]), position);
    }

    fn append(&self, reserve: &mut Reserve) -> Option<Chunk> {
        if reserve.next == reserve.end {
            let count = match self.header().chunk_limit.load(Relaxed) {
                // What a writer never uses was zeroed in vain, so it takes little more than it has needed.
                0 => (reserve.taken / 4).clamp(1, MAX_EXTENT_CHUNKS),
                // What a dead writer had reserved would stay in the spool for good.
                limit if self.header().next_chunk.load(Relaxed) < limit => 1,
                _ => return None,
            };
            let spare = if count == MAX_EXTENT_CHUNKS { self.take_spare() } else { None };
            let first = spare.unwrap_or_else(|| self.header().next_chunk.fetch_add(count, Relaxed));
            *reserve = Reserve {
                extent: None,
                zeroed: spare.is_some(),
                first,
                next: first,
                end: first + count,
                taken: reserve.taken + count,
            };
        }
        if reserve.extent.is_none() {
            reserve.extent = self.map_reserve(reserve).ok();
        }
        let chunk = reserve.extent.as_ref()?.chunk(reserve.next)?;
        reserve.next += 1;
        chunk.header().claim(chunk.header().status(), self.process()).then_some(chunk)
    }

    fn map_reserve(&self, reserve: &Reserve) -> io::Result<Extent> {
        let file = self.reopen()?;
        if !reserve.zeroed {
            self.grow(&file, reserve.first, reserve.end)?;
        }
        let extent = Extent::map(&file, reserve.first, reserve.end - reserve.first)?;
        extent.prefault();
        Ok(extent)
    }

    fn grow(&self, file: &File, first: u64, end: u64) -> io::Result<()> {
        write_zeros(file, first, end)?;
        self.header().file_chunks.fetch_max(end, Relaxed);
        Ok(())
    }

    fn take_spare(&self) -> Option<u64> {
        self.header().extents_wanted.fetch_add(1, Relaxed);
        self.header()
            .spare_extents
            .iter()
            .map(|spare| spare.swap(0, AcqRel))
            .find(|&first| first != 0)
    }

    /// Grows the file ahead of busy writers, so that the program does not wait for the file system.
    /// Only one thread of a run may call it, every few milliseconds.
    pub fn prepare_spares(&self) -> io::Result<()> {
        let header = self.header();
        let wanted = header.extents_wanted.swap(0, Relaxed) as usize;
        if let Some(ring) = &self.ring {
            // Only the first lap has to bring the file into memory.
            let next = u64::from(header.sample_chunks) + 1 + header.next_chunk.load(Relaxed);
            let ahead = (next..).take(4 * wanted).step_by(MAX_EXTENT_CHUNKS as usize);
            for chunk in ahead.filter_map(|index| ring.chunk(index + MAX_EXTENT_CHUNKS)) {
                chunk.prefault();
                chunk.evict_region();
            }
            return Ok(());
        }
        for spare in
            header.spare_extents.iter().take(2 * wanted).filter(|spare| spare.load(Relaxed) == 0)
        {
            let first = header.next_chunk.fetch_add(MAX_EXTENT_CHUNKS, Relaxed);
            self.grow(&self.reopen()?, first, first + MAX_EXTENT_CHUNKS)?;
            spare.store(first, Release);
        }
        Ok(())
    }

    fn reclaim(&self, ring: &Extent, class: Class) -> Option<Chunk> {
        let header = self.header();
        let first_event_chunk = u64::from(header.sample_chunks) + 1;
        let (hand, overwritten_until, first, end) = match class {
            Class::Samples => {
                (&header.next_sample_chunk, &header.samples_overwritten_until, 1, first_event_chunk)
            }
            Class::Events | Class::Catalog => (
                &header.next_chunk,
                &header.events_overwritten_until,
                first_event_chunk,
                header.ring_chunks.into(),
            ),
        };
        let count = end.checked_sub(first)?;
        // Two laps, since a chunk that was too young on the first has aged by the second.
        for _ in 0..2 * count {
            let position = hand.fetch_add(1, Relaxed);
            let chunk = ring.chunk(first + position % count)?;
            let seen = chunk.header().status();
            // A slow writer's chunk may have been sealed just ahead of the hand.
            let young = class != Class::Samples
                && seen.state() == State::Sealed
                && position.saturating_sub(chunk.header().sealed_at()) < count / 2;
            if young || !self.is_reusable(chunk.header(), seen) {
                continue;
            }
            // Told before the claim, so that no reader finds records gone without knowing why.
            overwritten_until.fetch_max(chunk.header().last_tick(), Relaxed);
            if chunk.header().claim(seen, self.process()) {
                chunk.prefault();
                header.extents_wanted.fetch_add(u64::from(class == Class::Events), Relaxed);
                return Some(chunk);
            }
        }
        None
    }

    fn is_reusable(&self, chunk: &ChunkHeader, seen: Status) -> bool {
        match seen.state() {
            State::Free | State::Sealed => true,
            _ if seen.owner() == self.process()
                || chunk.opening().class == Class::Catalog as u32 =>
            {
                false
            }
            State::Claimed | State::Open => {
                let alive = self.reopen().and_then(|file| lifeline::is_alive(&file, seen.owner()));
                matches!(alive, Ok(false))
            }
        }
    }
}

/// Gives chunks their disk space, since touching a mapped hole on a full disk raises SIGBUS.
/// Writing also fills the page cache, which makes it faster overall than `fallocate`.
pub(super) fn write_zeros(file: &File, first: u64, end: u64) -> io::Result<()> {
    static ZEROS: std::sync::LazyLock<Vec<u8>> =
        std::sync::LazyLock::new(|| vec![0; MAX_EXTENT_CHUNKS as usize * CHUNK_BYTES]);
    let zeros =
        ZEROS.get(..(end - first) as usize * CHUNK_BYTES).ok_or(io::ErrorKind::InvalidInput)?;
    write_at(file, zeros, first * CHUNK_BYTES as u64)
}

pub(super) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    check_size_limit(offset + bytes.len() as u64)?;
    file.write_all_at(bytes, offset)
}

/// Writing past `ulimit -f` would kill the program with SIGXFSZ.
pub(super) fn check_size_limit(bytes: u64) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if bytes > limit => Err(io::ErrorKind::FileTooLarge.into()),
        _ => Ok(()),
    }
}
