//! HSA, HIP and ROCTx, on the real runtimes over a simulated driver.
