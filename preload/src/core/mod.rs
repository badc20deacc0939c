//! What every back end needs: the process's and the thread's end of the trace, and hook plumbing.

#[macro_use]
pub mod thunk;
#[macro_use]
pub mod exports;

pub mod background;
pub mod blocks;
pub mod call;
mod displaced;
pub mod errno;
pub mod fork;
pub mod handles;
mod inherit;
pub mod layers;
pub mod machine;
mod name_clash;
pub mod names;
pub mod process;
pub mod ranges;
pub mod settings;
pub mod symbols;
pub mod thread;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing here unwinds, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A map that can be a `static`.
pub type Map<K, V> = rustc_hash::FxHashMap<K, V>;

pub const fn empty_map<K, V>() -> Mutex<Map<K, V>> {
    Mutex::new(Map::with_hasher(rustc_hash::FxBuildHasher))
}
