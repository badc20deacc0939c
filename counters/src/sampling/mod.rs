//! Sampling from outside a program, into the series of a trace.

mod chosen;
mod passes;
mod series;

pub use chosen::{Chosen, Request, Watch};
pub use series::{Sample, Sampled};
