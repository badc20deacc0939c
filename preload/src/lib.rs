//! `libgpuprof.so`, which lives in the traced program.
//!
//! [`core`] knows no GPU API, and each back end knows only its own. On any trouble a hook forwards
//! its call and records nothing: a panic here would abort someone else's program.

#![allow(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::panic)]

#[macro_use]
mod core;
mod cuda;
mod dlsym;
mod hsa;
mod markers;
mod opencl;
