//! One process's connection to a trace.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use rustix::fs::{Mode, OFlags};

use super::chunk::{Extent, MappedHeader};
use super::claim::{Reserve, write_at};
use super::create::aside;
use crate::catalog::Entry;
use crate::clock::{Clock, ClockPair, Ticks};
use crate::layout::{ANNOUNCEMENTS, CHUNK_BYTES, ChunkHeader, Class, FileHeader};
use crate::lifeline::Lifeline;

/// A trace that this process can write. It holds no descriptor between calls.
pub struct Trace {
    header: MappedHeader,
    pub(super) ring: Option<Extent>,
    path: PathBuf,
    identity: (u64, u64),
    clock: Clock,
    process: u32,
    _lifeline: Option<Lifeline>,
}

/// Something that asks to be sampled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Announcement {
    /// A traced process.
    Process {
        /// Its pid.
        pid: u32,
        /// The low half of its start time in `/proc`, which tells it from another with that pid.
        started: u32,
    },
    /// The device at this PCI address, which a process has begun to use.
    Device(String),
}

impl Announcement {
    /// Stands in a pid's place.
    const DEVICE: u32 = u32::MAX;

    fn pack(&self) -> Option<u64> {
        let (low, high) = match self {
            Self::Process { pid, started } => (*pid, *started),
            Self::Device(bus) => {
                let mut parts =
                    bus.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
                let mut part = || parts.next().flatten();
                (Self::DEVICE, part()? << 16 | part()? << 8 | part()? << 3 | part()?)
            }
        };
        Some(u64::from(high) << 32 | u64::from(low))
    }

    fn unpack(word: u64) -> Self {
        match (word as u32, (word >> 32) as u32) {
            (Self::DEVICE, bus) => Self::Device(format!(
                "{:04x}:{:02x}:{:02x}.{:x}",
                bus >> 16,
                bus >> 8 & 0xff,
                bus >> 3 & 0x1f,
                bus & 7
            )),
            (pid, started) => Self::Process { pid, started },
        }
    }
}

impl Trace {
    /// `file` is open at `path` for writing and has a valid header.
    pub(super) fn attach(file: &File, path: &Path) -> io::Result<Self> {
        let header = MappedHeader::new(file)?;
        let ring = match header.get().ring_chunks {
            0 => None,
            chunks => Some(Extent::map(file, 0, chunks.into())?.with_large_pages()),
        };
        let mut trace = Self {
            ring,
            path: std::path::absolute(path)?,
            identity: identity(file.metadata()?),
            clock: Clock::from_header(header.get().clock),
            process: 0,
            _lifeline: None,
            header,
        };
        trace.process = trace.new_id();
        // Where locks do not work, asking for one fails too, and every writer counts as alive.
        trace._lifeline = Lifeline::hold(trace.reopen()?, trace.process).ok();
        Ok(trace)
    }

    pub(super) fn reopen(&self) -> io::Result<File> {
        self.open_at(&self.path).or_else(|_| self.open_at(&aside(&self.path, self.header().run_id)))
    }

    fn open_at(&self, path: &Path) -> io::Result<File> {
        let file = open_above_standard_streams(File::options().read(true).write(true), path)?;
        if identity(file.metadata()?) != self.identity {
            return Err(io::Error::other("the trace has been replaced"));
        }
        Ok(file)
    }

    /// Where the trace is now: it moves aside if the program wants its name. None if it is gone.
    pub fn location(&self) -> Option<PathBuf> {
        [self.path.clone(), aside(&self.path, self.header().run_id)]
            .into_iter()
            .find(|path| self.open_at(path).is_ok())
    }

    #[inline]
    pub(super) fn header(&self) -> &FileHeader {
        self.header.get()
    }

    /// Where the trace was created.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The clock of every host time in the trace.
    #[inline]
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Whether old records are overwritten.
    pub fn is_ring(&self) -> bool {
        self.ring.is_some()
    }

    /// This process's id in the trace.
    pub fn process(&self) -> u32 {
        self.process
    }

    /// A number other than 0 that nothing else in the trace has.
    pub fn new_id(&self) -> u32 {
        self.header().last_id.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Not 0 while recording is held back in all processes.
    pub fn paused(&self) -> &AtomicU32 {
        &self.header().paused
    }

    /// See [`paused`](Self::paused).
    pub fn set_paused(&self, paused: bool) {
        self.header().paused.store(paused.into(), Relaxed);
    }

    /// Lets a growing file take at most this many more bytes, until the next call.
    pub fn limit_growth(&self, bytes: u64) {
        let limit = self.header().next_chunk.load(Relaxed) + bytes / CHUNK_BYTES as u64;
        self.header().chunk_limit.store(limit, Relaxed);
    }

    /// Measures the length of a tick again, over the whole run so far.
    pub fn calibrate(&self) -> ClockPair {
        let now = self.clock.pair();
        if let Some(rate) = self.header().start.ns_per_tick(now) {
            self.header().ns_per_tick.store(rate.to_bits(), Relaxed);
        }
        now
    }

    /// The tick of the moment that was this long before `tick`.
    pub fn tick_before(&self, tick: Ticks, ago: std::time::Duration) -> Ticks {
        let rate = f64::from_bits(self.header().ns_per_tick.load(Relaxed));
        tick.saturating_sub((ago.as_nanos() as f64 / rate) as u64)
    }

    /// How many records and catalog entries found no room.
    pub fn lost(&self) -> u64 {
        self.header().lost_records.load(Relaxed) + self.header().lost_entries.load(Relaxed)
    }

    /// Asks the sampler to watch something.
    pub fn announce(&self, subject: &Announcement) {
        let index = self.header().next_announcement.fetch_add(1, Relaxed) as usize;
        if let Some(slot) = self.header().announcements.get(index % ANNOUNCEMENTS) {
            slot.store(subject.pack().unwrap_or(0), Relaxed);
        }
    }

    /// Removes and returns the announcements made so far.
    pub fn take_announcements(&self) -> impl Iterator<Item = Announcement> {
        let filled = self.header().announcements.iter().filter(|slot| slot.load(Relaxed) != 0);
        filled.map(|slot| slot.swap(0, Relaxed)).map(Announcement::unpack)
    }

    /// Adds an API to the catalog, unless another process has.
    pub fn describe_api(&self, id: u8, describe: impl FnOnce() -> crate::catalog::Api) {
        let (described, bit) = (&self.header().described_apis, 1 << (id % 64));
        if described.load(Relaxed) & bit == 0
            && self.append_entry(&Entry::Api(describe())).is_some()
        {
            described.fetch_or(bit, Relaxed);
        }
    }

    /// Adds an entry to the catalog, or counts it as lost.
    pub fn define(&self, entry: &Entry) {
        if self.append_entry(entry).is_none() {
            self.header().lost_entries.fetch_add(1, Relaxed);
        }
    }

    fn append_entry(&self, entry: &Entry) -> Option<()> {
        const CHUNK: u64 = CHUNK_BYTES as u64;
        let bytes = entry.framed()?;
        let length = bytes.len() as u64;
        let cursor = &self.header().catalog_cursor;
        let seen = cursor.fetch_update(AcqRel, Acquire, |offset| {
            (offset % CHUNK + length < CHUNK).then_some(offset + length)
        });
        let offset = match seen {
            Ok(offset) => offset,
            Err(full) => {
                let offset = self.extend_catalog()? * CHUNK + size_of::<ChunkHeader>() as u64;
                // If another process got there first, this chunk keeps just the one entry.
                let _ = cursor.compare_exchange(full, offset + length, AcqRel, Relaxed);
                offset
            }
        };
        write_at(&self.reopen().ok()?, &bytes, offset).ok()
    }

    fn extend_catalog(&self) -> Option<u64> {
        let header = self.header();
        let within_limit = |taken| (taken < header.catalog_chunk_limit).then(|| taken + 1);
        header.catalog_chunks.fetch_update(Relaxed, Relaxed, within_limit).ok()?;
        let Some(mut chunk) =
            self.open_chunk(Class::Catalog, self.clock.now(), &mut Reserve::default())
        else {
            header.catalog_chunks.fetch_sub(1, Relaxed);
            return None;
        };
        chunk.parts().1.fill(0);
        Some(chunk.index)
    }
}

pub(super) fn identity(metadata: Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// If the program has closed its output, what it goes on printing must not land in the trace.
pub(super) fn open_above_standard_streams(options: &OpenOptions, path: &Path) -> io::Result<File> {
    let placeholder = || rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    let _placeholders: Vec<_> =
        std::iter::from_fn(placeholder).take_while(|free| free.as_raw_fd() <= 2).collect();
    options.open(path)
}
