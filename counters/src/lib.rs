//! Sources of counters, behind one trait.

#![deny(missing_docs)]

mod process;

use gpuprof_format::catalog::{Counter, Scope};

pub use process::ProcessSource;

/// Counters of one process or device that are read together.
pub trait Source {
    /// Whose they are.
    fn scope(&self) -> Scope;

    /// What they are, each with the period at which the source updates it.
    fn counters(&self) -> Vec<Counter>;

    /// Their raw values, in the same order; nothing once the source is gone for good.
    fn read(&mut self) -> Option<Vec<Option<u64>>>;
}
