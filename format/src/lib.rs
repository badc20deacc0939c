//! The trace file: what is in it, how many processes write it at once, and how to read it at any
//! moment. Nothing here knows a GPU API. `docs/format.md` is the specification.

#![deny(missing_docs)]

pub mod catalog;
pub mod clock;
mod codec;
pub mod layout;
mod lifeline;
pub mod read;
pub mod record;
pub mod ring;
pub mod settings;
