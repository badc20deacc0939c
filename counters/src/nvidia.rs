//! Checks NVIDIA's metric names against a chip, and plans how to count them.

use std::path::Path;

use gpuprof_bindings::cupti;
use gpuprof_bindings::profiler::{
    Collection, CudaDevice, CudaDriver, Metrics, Plan, Profiler, Result,
};

use crate::{Request, names};

pub struct Nvidia {
    profiler: Profiler,
    /// Those that `CUDA_VISIBLE_DEVICES` leaves.
    pub devices: Vec<CudaDevice>,
}

impl Nvidia {
    pub fn open(request: &Request) -> Result<Self> {
        let driver = CudaDriver::start()?;
        let profiler = match request.cupti {
            Some(path) => Profiler::load(path)?,
            None => cupti::search(request.program, &[], driver.version()?, |path: &Path| {
                Profiler::load(path).ok()
            })?,
        };
        Ok(Self { profiler, devices: driver.devices()? })
    }

    /// A plan for sampling takes one pass.
    pub fn plan(
        &self,
        device: &CudaDevice,
        collection: Collection,
        metrics: &[String],
    ) -> Result<Plan> {
        let chip = self.profiler.chip(device.ordinal)?;
        let fresh = || Metrics::of(&self.profiler, &chip, collection);
        let all = fresh()?;
        metrics.iter().try_for_each(|name| check_name(&all, name))?;
        let plan = all.plan(metrics)?;
        if collection == Collection::Sampled && plan.passes > 1 {
            let one_pass = |metrics: &[&str]| Ok(fresh()?.plan(metrics)?.passes == 1);
            return Err(format!(
                "a {chip} needs {} passes for these counters, and sampling has one; {}",
                plan.passes,
                split(metrics, one_pass)?
            ));
        }
        Ok(plan)
    }
}

fn check_name(all: &Metrics, name: &str) -> Result<()> {
    let bases = all.base_names()?.concat();
    // Some base names have dots of their own.
    let is_base = |base: &&String| {
        name.strip_prefix(base.as_str())
            .is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'))
    };
    let Some(base) = bases.iter().filter(is_base).max_by_key(|base| base.len()) else {
        let suffix = name.find('.').map_or(".sum", |dot| &name[dot..]);
        return Err(names::unknown(name, bases.iter().map(|base| format!("{base}{suffix}"))));
    };
    let whole: Vec<_> =
        all.suffixes(base)?.iter().map(|suffix| format!("{base}{suffix}")).collect();
    if whole.iter().any(|known| known == name) {
        Ok(())
    } else if name == base {
        let short = whole.iter().filter(|known| known[base.len()..].matches('.').count() == 1);
        Err(format!(
            "{name} needs a suffix, as in {}",
            short.cloned().collect::<Vec<_>>().join(", ")
        ))
    } else {
        Err(names::unknown(name, whole))
    }
}

/// Says which runs would measure the metrics.
fn split(metrics: &[String], one_pass: impl Fn(&[&str]) -> Result<bool>) -> Result<String> {
    let (mut groups, mut exact): (Vec<Vec<&str>>, Vec<&str>) = Default::default();
    'metrics: for name in metrics {
        for group in &mut groups {
            if one_pass(&[&group[..], &[name]].concat())? {
                group.push(name);
                continue 'metrics;
            }
        }
        if one_pass(&[name])? { groups.push(vec![name]) } else { exact.push(name) }
    }
    let runs = groups.iter().map(|group| format!("--counters {}", group.join(",")));
    let runs: Vec<_> =
        runs.chain((!exact.is_empty()).then(|| format!("--pmc {}", exact.join(",")))).collect();
    Ok(format!("use one run for each of: {}", runs.join("; ")))
}
