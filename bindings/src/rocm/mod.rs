//! AMD's runtimes, HSA and HIP, and the files of their kernel driver.

pub mod hsa;
pub mod topology;
