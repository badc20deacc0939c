//! NVIDIA's hardware counters, sampled by the GPU itself.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gpuprof_bindings::profiler::{Collection, CudaDevice, Interval, PmSampler, SAMPLES_LOST};
use gpuprof_format::catalog::{Counter, CounterKind, Scope};

use crate::nvidia::Nvidia;
use crate::{Reading, Source, Stop};

/// The GPU keeps its samples, so they can be fetched far less often than they are taken.
const FETCH_EVERY: Duration = Duration::from_millis(100);

pub struct PmSource {
    sampler: PmSampler,
    bus: String,
    counters: Vec<Counter>,
    interval: Duration,
    /// Of the counters that add up.
    totals: Vec<f64>,
    fetched: Instant,
    /// When the latest interval ended.
    reached: Option<u64>,
}

impl PmSource {
    pub fn start(
        nvidia: &Nvidia,
        device: &CudaDevice,
        metrics: &[String],
        interval: Duration,
    ) -> Result<Self, String> {
        // The hardware's counters are narrow, and the last interval has to be waited for.
        let interval = interval.min(FETCH_EVERY);
        let plan = nvidia.plan(device, Collection::Sampled, metrics)?;
        let counters = metrics
            .iter()
            .map(|name| Counter::nvidia(name, plan.metrics().unit(name).unwrap_or_default()))
            .collect();
        let sampler = PmSampler::start(plan, device.ordinal, interval)
            .map_err(|cause| format!("cannot sample the GPU at {}: {cause}", device.bus))?;
        Ok(Self {
            sampler,
            bus: device.bus.clone(),
            counters,
            interval,
            totals: vec![0.0; metrics.len()],
            fetched: Instant::now(),
            reached: None,
        })
    }

    /// A total is known at an interval's end, and a mean belongs to its middle.
    fn readings(
        &mut self,
        Interval { start, end, values }: Interval,
        now: Duration,
    ) -> Result<Vec<Reading>, Stop> {
        let reading = |time: u64, cumulative: bool, amounts: &[f64]| Reading {
            age: now.saturating_sub(Duration::from_nanos(time)),
            values: std::iter::zip(&self.counters, amounts)
                .map(|(counter, amount)| {
                    (amount.is_finite() && cumulative == (counter.kind != CounterKind::Gauge))
                        .then(|| (amount / counter.scale).round() as u64)
                })
                .collect(),
        };
        let Some(reached) = self.reached.replace(end) else {
            // NVIDIA advises against the first interval's values.
            return Ok(vec![reading(end, true, &self.totals)]);
        };
        // Across a gap, totals would claim that nothing had happened.
        if Duration::from_nanos(start.saturating_sub(reached)) > self.interval / 2 {
            return Err(Stop::Failed(SAMPLES_LOST.into()));
        }
        std::iter::zip(&mut self.totals, &values)
            .for_each(|(total, value)| *total += value.max(0.0));
        Ok(vec![reading(start.midpoint(end), false, &values), reading(end, true, &self.totals)])
    }
}

impl Source for PmSource {
    fn scope(&self) -> Scope {
        Scope::Device(self.bus.clone())
    }

    fn counters(&self) -> Vec<Counter> {
        self.counters.clone()
    }

    fn read(&mut self, last: bool) -> Result<Vec<Reading>, Stop> {
        if last {
            // So that the interval which holds the program's last kernel has ended.
            std::thread::sleep(self.interval);
        } else if self.fetched.elapsed() < FETCH_EVERY {
            return Ok(Vec::new());
        }
        self.fetched = Instant::now();
        let intervals = self.sampler.take().map_err(Stop::Failed)?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut readings = Vec::new();
        for interval in intervals {
            if interval.start != 0 && interval.end > interval.start.max(self.reached.unwrap_or(0)) {
                readings.extend(self.readings(interval, now)?);
            }
        }
        Ok(readings)
    }
}
