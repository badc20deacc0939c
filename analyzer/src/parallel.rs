//! The two ways in which the analyzer uses more than one core.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ScopedJoinHandle};

use anyhow::Result;

/// Reading rows and writing files are each done in turn, so more threads would only hold memory.
const MAX_THREADS: usize = 4;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (join(first), second)
    })
}

/// A batch's place in line. The next batch's turn comes when this is dropped.
pub struct Turn<'a> {
    number: u64,
    line: &'a (Mutex<u64>, Condvar),
}

impl Turn<'_> {
    pub fn is_first(&self) -> bool {
        self.number == 0
    }

    /// Returns once all earlier batches are done.
    pub fn wait(&self) {
        drop(self.line.1.wait_while(lock(&self.line.0), |serving| *serving < self.number));
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.wait();
        *lock(&self.line.0) += 1;
        self.line.1.notify_all();
    }
}

/// Has several threads `work` on batches of the items. The first batch comes even if it is empty.
pub fn in_batches<T>(
    items: impl Iterator<Item = T> + Send,
    size: usize,
    work: impl Fn(&[T], &Turn) -> Result<()> + Sync,
) -> Result<()> {
    let (source, line, done) = (Mutex::new((items, 0)), Default::default(), AtomicBool::new(false));
    let one_batch = |batch: &mut Vec<T>| {
        batch.clear();
        let turn = {
            let (items, taken) = &mut *lock(&source);
            if done.load(Relaxed) {
                return Ok(());
            }
            batch.extend(items.take(size));
            done.fetch_or(batch.len() < size.max(1), Relaxed);
            *taken += 1;
            Turn { number: *taken - 1, line: &line }
        };
        let result = if batch.is_empty() && !turn.is_first() { Ok(()) } else { work(batch, &turn) };
        result.inspect_err(|_| done.store(true, Relaxed))
    };
    let worker = || {
        let mut batch = Vec::new();
        while !done.load(Relaxed) {
            one_batch(&mut batch)?;
        }
        Ok(())
    };
    one_batch(&mut Vec::new())?;
    // One more than the cores, since a thread that waits for its turn leaves its core idle.
    let threads = if done.load(Relaxed) {
        0
    } else {
        thread::available_parallelism().map_or(1, |cores| cores.get() + 1)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads.min(MAX_THREADS)).map(|_| scope.spawn(worker)).collect();
        threads.into_iter().try_for_each(join)
    })
}
