//! Devices and their counters: listed, reported on, sampled, and read through event sets.

mod abi;
mod amd;
mod cpu;
mod event_sets;
mod intel;
mod listing;
mod report;

use serde_json::Value;

use crate::support::*;

const INFO: &str = env!("CARGO_BIN_EXE_gpuprof-info");

/// Hides the GPUs and the OpenCL drivers that this machine may have.
fn bare(scratch: Scratch) -> Scratch {
    let empty = scratch.path("empty");
    std::fs::create_dir(&empty).unwrap();
    scratch.with(("OCL_ICD_VENDORS", &empty)).with(("GPUPROF_SYSFS", &empty))
}

/// It finds the real libcupti, and no driver.
fn with_real_cupti() -> Scratch {
    bare(Scratch::new()).with(("CUPTI_PATH", CUDA_13.toolkit()))
}

impl Scratch {
    fn info(&self, options: &[&str]) -> Finished {
        self.run(&[&[INFO], options].concat())
    }

    #[track_caller]
    fn info_json(&self, options: &[&str]) -> Value {
        serde_json::from_str(&self.info(&[options, &["--json"]].concat()).ok().stdout).unwrap()
    }
}

/// These fields of each object of an array. Commas part both.
fn fields(objects: &Value, names: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let line =
        |object: &Value| names.split(',').map(|name| text(&object[name])).collect::<Vec<_>>();
    objects.as_array().unwrap().iter().map(|object| line(object).join(",")).collect()
}

/// The lines of a text, with single spaces between their words.
fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}
