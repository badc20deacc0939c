//! Writing a trace. This code runs inside other people's programs, so it never panics.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::panic)]

mod chunk;
mod claim;
mod create;
mod shapes;
mod trace;
mod writer;

pub use create::{Earlier, MIN_RING_BYTES, NewTrace, Placed, aside, create_private};
pub use trace::{Announcement, Trace};
pub use writer::Writer;
