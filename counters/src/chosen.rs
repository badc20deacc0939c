//! Turns the names that a user gave into sources.

use std::path::Path;
use std::time::Duration;

use gpuprof_bindings::profiler::Collection;

use crate::nvidia::Nvidia;
use crate::nvml::{self, NvmlSource};
use crate::pm_sampling::PmSource;
use crate::{ProcessSource, Source, names};

/// What the user asked for.
pub struct Request<'a> {
    /// The names to sample; none for the default set.
    pub sampled: Option<&'a [String]>,
    /// The names that the program will be made to count exactly. They are only checked here.
    pub exact: &'a [String],
    /// The time between samples.
    pub interval: Duration,
    /// The program, in whose Python environment libcupti may be.
    pub program: &'a Path,
    /// The libcupti to use instead.
    pub cupti: Option<&'a Path>,
}

/// The counters of one run.
pub struct Chosen {
    /// Of our own names, which are the same for all vendors.
    common: Vec<String>,
    /// Whether the user named those, and so must hear if they cannot be had.
    named: Vec<String>,
    /// Sources that had to start before the program.
    pub started: Vec<Box<dyn Source>>,
}

impl Chosen {
    /// Fails if a name is wrong or the hardware will not sample it, so that no run is wasted.
    pub fn open(request: &Request) -> Result<Self, String> {
        let default = ["default".to_owned()];
        // NVIDIA's names part their unit from their quantity like this.
        let (native, named): (Vec<_>, Vec<_>) = request
            .sampled
            .unwrap_or(&default)
            .iter()
            .cloned()
            .partition(|name| name.contains("__"));
        let defaults = || ProcessSource::NAMES.into_iter().chain(nvml::default_names());
        let known = || {
            defaults().chain(nvml::optional_names()).chain(["default", "none"]).map(String::from)
        };
        if let Some(wrong) = named.iter().find(|&name| !known().any(|known| known == *name)) {
            return Err(names::unknown(wrong, known()));
        }
        let common = defaults()
            .filter(|_| named.contains(&default[0]))
            .map(String::from)
            .chain(named.clone())
            .collect();
        Ok(Self { common, named, started: Self::start_native(request, &native)? })
    }

    fn start_native(request: &Request, sampled: &[String]) -> Result<Vec<Box<dyn Source>>, String> {
        if sampled.is_empty() && request.exact.is_empty() {
            return Ok(Vec::new());
        }
        if !sampled.is_empty() && !request.exact.is_empty() {
            return Err("--pmc and NVIDIA's names in --counters need the same hardware; give them in two runs".into());
        }
        let nvidia = Nvidia::open(request)?;
        let mut sources: Vec<Box<dyn Source>> = Vec::new();
        for device in &nvidia.devices {
            if sampled.is_empty() {
                nvidia.plan(device, Collection::PerKernel, request.exact)?;
            } else {
                sources.push(Box::new(PmSource::start(
                    &nvidia,
                    device,
                    sampled,
                    request.interval,
                )?));
            }
        }
        Ok(sources)
    }

    /// Whether the counter of this name is to be recorded.
    pub fn includes(&self, name: &str) -> bool {
        name.contains("__") || self.common.iter().any(|chosen| chosen == name)
    }

    /// The source for a device that a process has begun to use. It fails only if the user named
    /// counters of it that cannot be had.
    pub fn for_device(&self, bus: &str) -> Result<Option<Box<dyn Source>>, String> {
        let is_device = |name: &String| name.starts_with("gpu.");
        if !self.common.iter().any(is_device) {
            return Ok(None);
        }
        match NvmlSource::open(bus, |name| self.includes(name), &self.named) {
            Ok(source) => Ok(Some(Box::new(source))),
            Err(cause) if self.named.iter().any(is_device) => {
                Err(format!("The device at {bus} is not sampled: {cause}."))
            }
            Err(_) => Ok(None),
        }
    }
}
