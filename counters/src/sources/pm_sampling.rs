//! NVIDIA's hardware counters, sampled by the GPU itself.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gpuprof_bindings::profiler::{Chip, Interval, Plan, PmSampler, SAMPLES_LOST};

use super::{FETCH_EVERY, Fetching, read_clock};
use crate::{Reading, Session, Stop};

pub struct PmSession {
    sampler: PmSampler,
    interval: Duration,
    fetching: Fetching,
    /// When the latest interval ended.
    reached: Option<u64>,
}

impl PmSession {
    pub fn start(plan: Plan, chip: &Chip, interval: Duration) -> Result<Self, String> {
        // The hardware's counters are narrow, and the last interval has to be waited for.
        let interval = interval.min(FETCH_EVERY);
        let sampler = PmSampler::start(plan, chip, interval)?;
        // Twice, for a GPU that keeps the interval by a clock that may be slow.
        Ok(Self { sampler, interval, fetching: Fetching::start(2 * interval), reached: None })
    }
}

impl Session for PmSession {
    fn read(&mut self, up_to_now: bool) -> Result<Vec<Reading>, Stop> {
        if !self.fetching.is_due(up_to_now) {
            return Ok(Vec::new());
        }
        let intervals = self.sampler.take()?;
        let (unix_now, now) =
            read_clock(|| SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
        let instant = |time| {
            now.checked_sub(unix_now.saturating_sub(Duration::from_nanos(time))).unwrap_or(now)
        };
        let mut readings = Vec::new();
        for Interval { start, end, values } in intervals {
            if start == 0 || end <= start.max(self.reached.unwrap_or(0)) {
                continue;
            }
            // NVIDIA advises against the first interval's values.
            let Some(reached) = self.reached.replace(end) else { continue };
            // Across a gap, totals would claim that nothing had happened.
            if Duration::from_nanos(start.saturating_sub(reached)) > self.interval / 2 {
                return Err(SAMPLES_LOST.to_owned().into());
            }
            readings.push(Reading { start: instant(start), end: instant(end), values });
        }
        Ok(readings)
    }
}
