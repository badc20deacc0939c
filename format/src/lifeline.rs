//! Tells whether a writer is alive.
//!
//! A process locks the byte of the trace whose offset is its id. The kernel drops the lock however
//! the process ends, `exec` included, and a lock means the same in every pid namespace.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use memmap2::{Advice, MmapOptions, MmapRaw};

/// Keeps a process's lock. A mapping does that without a descriptor for the program to close.
pub struct Lifeline {
    _mapping: MmapRaw,
}

impl Lifeline {
    /// `file` must not be used for any other mapping, which would keep the lock too.
    pub fn hold(file: File, process: u32) -> io::Result<Self> {
        show(&file, process, true)?;
        let mapping = MmapOptions::new().len(1).map_raw_read_only(&file)?;
        mapping.advise(Advice::DontFork)?;
        Ok(Self { _mapping: mapping })
    }
}

/// Shows the process with this id as alive or not, for as long as `file` stays open.
pub fn show(file: &File, process: u32, alive: bool) -> io::Result<()> {
    let kind = if alive { libc::F_RDLCK } else { libc::F_UNLCK };
    lock_command(file, libc::F_OFD_SETLK, kind, process, 1).map(drop)
}

/// Whether the process with this id still has the trace open.
pub fn is_alive(file: &File, process: u32) -> io::Result<bool> {
    is_locked(file, process, 1)
}

/// Whether any process has.
pub fn has_writers(file: &File) -> io::Result<bool> {
    is_locked(file, 0, 0)
}

fn is_locked(file: &File, start: u32, length: u32) -> io::Result<bool> {
    let found = lock_command(file, libc::F_OFD_GETLK, libc::F_WRLCK, start, length)?;
    Ok(found != libc::F_UNLCK)
}

fn lock_command(file: &File, command: i32, kind: i32, start: u32, length: u32) -> io::Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: start.into(),
        l_len: length.into(),
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and both commands take a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}
