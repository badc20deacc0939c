//! Starting a trace without harming an earlier one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::time::ClockId;
use zerocopy::{FromZeros, IntoBytes};

use super::Trace;
use super::claim::{check_size_limit, write_at, write_zeros};
use super::trace::{identity, open_above_standard_streams};
use crate::catalog::{Entry, Run};
use crate::clock::{Clock, nanoseconds};
use crate::layout::{CHUNK_BYTES, FileHeader, MAGIC, VERSION};
use crate::lifeline;
use crate::read::{self, OpenError};

/// The smallest ring that leaves events any room beside the catalog and the samples.
pub const MIN_RING_BYTES: u64 = 1 << 20;

/// How a trace is to be started.
pub struct NewTrace {
    /// The same in all processes of the run.
    pub run_id: u64,
    /// The size at which it wraps; none for a file that grows.
    pub ring_bytes: Option<u64>,
    /// Whether a finished trace at the same path is replaced instead of renamed.
    pub overwrite: bool,
    /// What is being run.
    pub run: Run,
}

/// A trace, and what had to be done to make room for it.
pub struct Placed {
    /// The trace.
    pub trace: Trace,
    /// What became of a file that was in the way.
    pub earlier: Option<Earlier>,
}

/// What became of a file that was in a new trace's way.
#[derive(Debug, PartialEq, Eq)]
pub enum Earlier {
    /// It now has this name.
    Renamed(PathBuf),
    /// Another run is writing it, so the new trace took another name.
    InUse,
    /// It is not a trace, and may be the program's, so the new trace took another name.
    Foreign,
}

impl Earlier {
    fn stays(earlier: &Option<Self>) -> bool {
        matches!(earlier, Some(Self::InUse | Self::Foreign))
    }
}

/// The name that a run's trace takes when it cannot have `path`.
pub fn aside(path: &Path, run_id: u64) -> PathBuf {
    path.with_extension(format!("{:08x}", run_id as u32))
        .with_added_extension(path.extension().unwrap_or_default())
}

impl Trace {
    /// Joins the trace at `path`, if it belongs to this run.
    pub fn join(path: &Path, run_id: u64) -> io::Result<Self> {
        let file = open_above_standard_streams(File::options().read(true).write(true), path)?;
        match read::read_header(&file) {
            Ok(header) if header.run_id == run_id => Self::attach(&file, path),
            _ => Err(io::Error::other("it is not this run's trace")),
        }
    }
}

impl NewTrace {
    /// Creates the trace at `path`, or joins it if another process of the run was first.
    pub fn place(&self, path: &Path) -> io::Result<Placed> {
        let path = &std::path::absolute(path)?;
        let _turn = take_turn(path);
        let aside = aside(path, self.run_id);
        if let Ok(trace) =
            Trace::join(path, self.run_id).or_else(|_| Trace::join(&aside, self.run_id))
        {
            return Ok(Placed { trace, earlier: None });
        }
        let earlier = self.make_room(path)?;
        let trace = self.create(if Earlier::stays(&earlier) { &aside } else { path })?;
        Ok(Placed { trace, earlier })
    }

    /// Creates the empty file into which a trace that is recorded elsewhere will be copied.
    pub fn place_copy(&self, path: &Path) -> io::Result<(File, PathBuf, Option<Earlier>)> {
        let path = std::path::absolute(path)?;
        let _turn = take_turn(&path);
        let earlier = self.make_room(&path)?;
        let path = if Earlier::stays(&earlier) { aside(&path, self.run_id) } else { path };
        let file = create_private(&path)?;
        // No process has this id, but it shows other runs that the file is in use.
        let _ = lifeline::show(&file, 0, true);
        Ok((file, path, earlier))
    }

    fn make_room(&self, path: &Path) -> io::Result<Option<Earlier>> {
        match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Ok(metadata) if metadata.is_file() => {}
            Ok(_) => return Err(io::Error::other("it is not a regular file")),
            Err(error) => return Err(error),
        }
        let file = open_above_standard_streams(File::options().read(true), path)?;
        if lifeline::has_writers(&file).unwrap_or(true) {
            return Ok(Some(Earlier::InUse));
        }
        let streams = ["/proc/self/fd/0", "/proc/self/fd/1", "/proc/self/fd/2"]
            .map(|stream| fs::metadata(stream).map(identity).ok());
        match read::read_header(&file) {
            _ if streams.contains(&Some(identity(file.metadata()?))) => {
                return Ok(Some(Earlier::Foreign));
            }
            _ if self.overwrite => return fs::remove_file(path).map(|()| None),
            Err(OpenError::Empty) => return fs::remove_file(path).map(|()| None),
            Err(OpenError::Foreign) => return Ok(Some(Earlier::Foreign)),
            _ => {}
        }
        let mut numbered =
            (1..=u32::MAX).map(|number| path.with_added_extension(number.to_string()));
        let unused = numbered.find(|name| fs::symlink_metadata(name).is_err());
        let unused = unused.ok_or(io::ErrorKind::AlreadyExists)?;
        fs::rename(path, &unused)?;
        Ok(Some(Earlier::Renamed(unused)))
    }

    fn create(&self, path: &Path) -> io::Result<Trace> {
        let file = create_private(path)?;
        let trace = self.initialize(&file).and_then(|()| Trace::attach(&file, path));
        let trace = trace.inspect_err(|_| drop(fs::remove_file(path)))?;
        trace.define(&Entry::Run(self.run.clone()));
        trace.calibrate();
        Ok(trace)
    }

    fn initialize(&self, file: &File) -> io::Result<()> {
        let clock = Clock::best();
        let mut header = FileHeader::new_zeroed();
        header.magic = MAGIC;
        header.version = VERSION;
        header.chunk_bytes = CHUNK_BYTES as u32;
        header.run_id = self.run_id;
        header.clock = clock as u32;
        header.start = clock.pair();
        header.start_unix_ns = nanoseconds(ClockId::Realtime);
        header.catalog_cursor = AtomicU64::new(size_of::<FileHeader>() as u64);
        write_zeros(file, 0, 1)?;
        match self.ring_bytes {
            None => {
                header.next_chunk = AtomicU64::new(1);
                header.catalog_chunk_limit = u32::MAX;
            }
            Some(bytes) => {
                let chunks = bytes.max(MIN_RING_BYTES) / CHUNK_BYTES as u64;
                header.ring_chunks = chunks.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?;
                header.file_chunks = AtomicU64::new(chunks);
                header.sample_chunks = header.ring_chunks / 8;
                header.catalog_chunk_limit = header.ring_chunks / 4;
                check_size_limit(chunks * CHUNK_BYTES as u64)?;
                fallocate(file, FallocateFlags::empty(), 0, chunks * CHUNK_BYTES as u64)?;
            }
        }
        write_at(file, header.as_mut_bytes(), 0)
    }
}

/// Creates a file for a trace, which holds a command line and so is for its user alone.
pub fn create_private(path: &Path) -> io::Result<File> {
    open_above_standard_streams(
        File::options().read(true).write(true).create_new(true).mode(0o600),
        path,
    )
}

/// Keeps other runs from renaming and creating traces in this folder until the result is dropped.
/// The wait is bounded: the holder may be stopped, or not be one of ours.
fn take_turn(path: &Path) -> Option<File> {
    let folder = File::open(path.parent()?).ok()?;
    for _ in 0..1000 {
        match folder.try_lock() {
            Err(fs::TryLockError::WouldBlock) => {
                std::thread::sleep(std::time::Duration::from_millis(1))
            }
            _ => break,
        }
    }
    Some(folder)
}
