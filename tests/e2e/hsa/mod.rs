//! HSA and HIP programs, on the real runtimes over a simulated kernel driver.

pub mod rocm;

use rocm::*;

#[test]
fn the_real_runtimes_run_on_the_simulated_driver() {
    for rocm in Rocm::all() {
        let program = rocm.program("hsa_scenarios", &["-lhsa-runtime64"]);
        for nodes in [TWO_GPUS, TWO_GPUS_AFTER_A_MASKED_ONE] {
            let output = rocm.scratch(nodes).run(&[&program, "own_timing"]).ok().stdout;
            assert_eq!(output, "64000\n64000\n", "ROCm {} on a {PRODUCT}", rocm.major);
        }
    }
}
