//! Lists of rows that may be longer than memory: past a budget, they go to a temporary file.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use itertools::Itertools;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::progress::Progress;

const MEMORY_BUDGET_BYTES: usize = 256 << 20;
const BLOCK_ROWS: usize = 8192;
/// A merge holds this many rows of every block.
const READ_ROWS: usize = 256;

pub trait Row: Copy + FromBytes + IntoBytes + Immutable + 'static {
    /// What the spool is ordered by.
    fn key(&self) -> i64;
}

/// The memory budget and the file that all spools share.
pub struct Scratch {
    budget: Cell<usize>,
    file: OnceCell<File>,
    file_bytes: Cell<u64>,
    /// The first failure. Rows are missing after it, so [`check`](Self::check) before using any result.
    error: RefCell<Option<io::Error>>,
    pub progress: Progress,
}

impl Scratch {
    pub fn new() -> Rc<Self> {
        Self::with_budget(MEMORY_BUDGET_BYTES)
    }

    fn with_budget(bytes: usize) -> Rc<Self> {
        Rc::new(Self {
            budget: Cell::new(bytes),
            file: OnceCell::new(),
            file_bytes: Cell::new(0),
            error: RefCell::new(None),
            progress: Progress::new(),
        })
    }

    pub fn check(&self) -> io::Result<()> {
        let Some(error) = &*self.error.borrow() else { return Ok(()) };
        let folder = std::env::temp_dir();
        Err(io::Error::other(format!(
            "a trace this large needs scratch space in {}: {error}; set TMPDIR to a folder with more room",
            folder.display()
        )))
    }

    fn with_file(&self, work: impl FnOnce(&File) -> io::Result<()>) {
        let result = match self.file.get() {
            Some(file) => work(file),
            None => tempfile::tempfile().and_then(|file| work(self.file.get_or_init(|| file))),
        };
        if let Err(error) = result {
            self.error.borrow_mut().get_or_insert(error);
        }
    }
}

/// Rows that are pushed in nearly any order and read back sorted. Equal keys keep no order.
pub struct Spool<T> {
    scratch: Rc<Scratch>,
    blocks: Vec<Block<T>>,
    filling: Vec<T>,
    len: u64,
}

enum Block<T> {
    Memory(Vec<T>),
    /// [`BLOCK_ROWS`] rows at this offset.
    File(u64),
}

impl<T: Row> Spool<T> {
    pub fn new(scratch: &Rc<Scratch>) -> Self {
        Self { scratch: scratch.clone(), blocks: Vec::new(), filling: Vec::new(), len: 0 }
    }

    #[inline]
    pub fn push(&mut self, row: T) {
        self.filling.push(row);
        self.len += 1;
        if self.filling.len() == BLOCK_ROWS {
            self.store_block();
        }
    }

    fn store_block(&mut self) {
        self.filling.sort_by_key(T::key);
        let bytes = self.filling.as_bytes();
        if let Some(budget) = self.scratch.budget.get().checked_sub(bytes.len()) {
            self.scratch.budget.set(budget);
            let rows = std::mem::replace(&mut self.filling, Vec::with_capacity(BLOCK_ROWS));
            self.blocks.push(Block::Memory(rows));
        } else {
            let offset = self.scratch.file_bytes.get();
            self.scratch.file_bytes.set(offset + bytes.len() as u64);
            self.scratch.with_file(|file| file.write_all_at(bytes, offset));
            self.blocks.push(Block::File(offset));
            self.filling.clear();
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// All rows by key. Reading them advances the progress bar.
    pub fn iter(&self) -> impl Iterator<Item = T> + '_ {
        let mut rest = self.filling.clone();
        rest.sort_by_key(T::key);
        let cursor = |block, rows| {
            Box::new(Cursor { scratch: &self.scratch, block, read: 0, rows, next: 0 })
        };
        let cursors = self.blocks.iter().map(|block| cursor(Some(block), Vec::new()));
        let cursors: Vec<_> = cursors.chain([cursor(None, rest)]).collect();
        cursors.into_iter().kmerge_by(|left, right| left.key() < right.key())
    }
}

struct Cursor<'a, T> {
    scratch: &'a Scratch,
    block: Option<&'a Block<T>>,
    read: usize,
    rows: Vec<T>,
    next: usize,
}

impl<T: Row> Cursor<'_, T> {
    #[inline(never)]
    fn refill(&mut self) -> Option<()> {
        let Some(block) = self.block.filter(|_| self.read < BLOCK_ROWS) else {
            self.scratch.progress.advance(self.read as u64);
            return None;
        };
        self.rows.resize(READ_ROWS, T::new_zeroed());
        match block {
            Block::Memory(rows) => self.rows.copy_from_slice(&rows[self.read..][..READ_ROWS]),
            Block::File(start) => {
                let offset = start + (self.read * size_of::<T>()) as u64;
                self.scratch.with_file(|file| file.read_exact_at(self.rows.as_mut_bytes(), offset));
                self.scratch.check().ok()?;
            }
        }
        self.read += READ_ROWS;
        self.next = 0;
        Some(())
    }
}

impl<T: Row> Iterator for Cursor<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        if self.next == self.rows.len() {
            self.refill()?;
        }
        self.next += 1;
        Some(self.rows[self.next - 1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Row for i64 {
        fn key(&self) -> i64 {
            *self
        }
    }

    #[test]
    fn returns_every_row_in_order_from_memory_and_from_the_file() {
        let mut random = fastrand::Rng::with_seed(1);
        let scratch = Scratch::with_budget(2 * BLOCK_ROWS * size_of::<i64>());
        let mut spool = Spool::new(&scratch);
        let mut rows: Vec<i64> = (0..5 * BLOCK_ROWS + 17).map(|_| random.i64(..)).collect();
        rows.iter().for_each(|&row| spool.push(row));
        rows.sort();
        assert_eq!(spool.iter().collect::<Vec<_>>(), rows);
        assert_eq!(scratch.file_bytes.get() as usize, 3 * BLOCK_ROWS * size_of::<i64>());
    }
}
