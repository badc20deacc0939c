//! AMD's runtimes: HSA, HIP and ROCTx.
