//! Which release a libcupti is of.

#![allow(unsafe_code)]

use std::path::Path;

use crate::Result;
use crate::library::{Library, place};

functions! { cuptiGetVersion/1 }

/// As 130001 stands for the first update of 13.0; those of CUDA 12 are below 100. Later releases
/// do not tell without a driver. It fails if the library does not load.
pub fn of(cupti: &Path) -> Result<Option<u32>> {
    let (library, mut version) = (Library::open(cupti)?, 0_u32);
    // SAFETY: it stores an integer.
    let _ = unsafe { library.call(Function::cuptiGetVersion.signature(), &[place(&mut version)]) };
    Ok((version != 0).then_some(version))
}
