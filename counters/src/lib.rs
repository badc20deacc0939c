//! Sources of counters, behind one trait.

#![deny(missing_docs)]

mod chosen;
mod names;
mod nvidia;
mod nvml;
mod pm_sampling;
mod process;

use std::time::Duration;

use gpuprof_format::catalog::{Counter, Scope};

pub use chosen::{Chosen, Request};
pub use process::ProcessSource;

/// Counters of one process or device that are read together.
pub trait Source: Send {
    /// Whose they are.
    fn scope(&self) -> Scope;

    /// What they are, each with the period at which the source updates it.
    fn counters(&self) -> Vec<Counter>;

    /// What is new. With `last`, nobody will ask again.
    fn read(&mut self, last: bool) -> Result<Vec<Reading>, Stop>;
}

/// Raw values from one moment.
pub struct Reading {
    /// How long ago that was.
    pub age: Duration,
    /// In the order of the source's counters.
    pub values: Vec<Option<u64>>,
}

impl Reading {
    fn now(values: Vec<Option<u64>>) -> Self {
        Self { age: Duration::ZERO, values }
    }
}

/// Why a source has no more readings.
pub enum Stop {
    /// What it measured has ended.
    Gone,
    /// The cause, and the remedy if there is one.
    Failed(String),
}
