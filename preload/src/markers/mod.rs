//! The APIs through which programs name stretches of their own time.

use gpuprof_format::record::{MAX_MARKER_BYTES, bounded_text};

use crate::core::thunk::Word;

mod nvtx;
pub mod roctx;

/// # Safety
/// `text` is null or a C string.
unsafe fn narrow(text: Word) -> String {
    // SAFETY: the caller's promise.
    bounded_text(unsafe { text.text() }, MAX_MARKER_BYTES)
}
