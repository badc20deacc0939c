//! Puts a device's times on the host's clock.
//!
//! A command is stamped as queued during the call that enqueues it, which bounds the offset between
//! the clocks from both sides. The offset that we use runs along the top of the lower bounds, so it
//! follows drift and puts nothing before its launch.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::rows::Operation;

/// Twice the most that NTP steers a clock by.
const MAX_DRIFT: f64 = 1e-3;
/// Drift is taken to be steady for this long.
const STEADY_NS: i64 = 10_000_000_000;
const FIRST_WINDOW_BITS: u32 = 24;
/// With more windows than this, each is made twice as long.
const MAX_WINDOWS: usize = 1 << 17;

/// At the device's `time`, the host's clock was between `low` and `high` ahead.
#[derive(Clone, Copy, Debug)]
struct Bound {
    time: i64,
    low: i64,
    high: i64,
}

/// The highest lower bound in each window of device time.
pub struct Bounds {
    window_bits: u32,
    windows: BTreeMap<i64, Bound>,
    /// That of the latest window, which is kept out of the map for speed.
    latest: Option<Bound>,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { window_bits: FIRST_WINDOW_BITS, windows: BTreeMap::new(), latest: None }
    }
}

impl Bounds {
    /// The device's clock read `time` between the host times `earliest` and `latest`.
    #[inline]
    pub fn add(&mut self, time: i64, earliest: i64, latest: i64) {
        let bound = Bound { time, low: earliest - time, high: latest - time };
        match &mut self.latest {
            Some(best) if best.time >> self.window_bits == time >> self.window_bits => {
                if bound.low > best.low {
                    *best = bound;
                }
            }
            _ => self.change_window(bound),
        }
    }

    fn change_window(&mut self, bound: Bound) {
        if let Some(best) = self.latest.replace(bound) {
            self.store(best);
        }
        while self.windows.len() > MAX_WINDOWS {
            self.window_bits += 1;
            std::mem::take(&mut self.windows).into_values().for_each(|bound| self.store(bound));
        }
    }

    fn store(&mut self, bound: Bound) {
        let best = self.windows.entry(bound.time >> self.window_bits).or_insert(bound);
        if bound.low > best.low {
            *best = bound;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.latest.is_none()
    }

    pub fn fit(mut self) -> Alignment {
        if let Some(best) = self.latest.take() {
            self.store(best);
        }
        // A slow call gives a slack bound, which lies below the line between its neighbours.
        let mut hull: Vec<Bound> = Vec::new();
        for next in self.windows.into_values() {
            while let [.., before, middle] = hull[..]
                && next.time - before.time <= STEADY_NS
                && (middle.low..=middle.high).contains(&offset_between(before, next, middle.time))
            {
                hull.pop();
            }
            hull.push(next);
        }
        // That leaves slack bounds at the ends, where no clock could have drifted as far.
        for index in 1..hull.len() {
            hull[index].low = raised(hull[index], hull[index - 1]);
        }
        for index in (1..hull.len()).rev() {
            hull[index - 1].low = raised(hull[index - 1], hull[index]);
        }
        Alignment(hull)
    }
}

fn offset_between(before: Bound, after: Bound, time: i64) -> i64 {
    let fraction = (time - before.time) as f64 / (after.time - before.time) as f64;
    before.low + ((after.low - before.low) as f64 * fraction) as i64
}

fn raised(bound: Bound, neighbour: Bound) -> i64 {
    let implied = neighbour.low - (bound.time.abs_diff(neighbour.time) as f64 * MAX_DRIFT) as i64;
    implied.min(bound.high).max(bound.low)
}

/// The offset of one device's clock over time.
pub struct Alignment(Vec<Bound>);

impl Alignment {
    /// Moves operations, which come in order of their start, to the host's clock. They keep their
    /// order and their durations, and two on one queue overlap only if they did on the device.
    pub fn place<'a>(
        &'a self,
        operations: impl Iterator<Item = Operation> + 'a,
    ) -> impl Iterator<Item = Operation> + 'a {
        let (mut passed, mut latest_start) = (0, 0);
        let mut queue_ends: FxHashMap<u32, (i64, i64)> = FxHashMap::default();
        operations.map(move |mut operation| {
            let raw = operation.time;
            passed += self.0[passed..].iter().take_while(|bound| bound.time <= raw).count();
            let offset = match (self.0[..passed].last(), self.0.get(passed)) {
                (Some(&before), Some(&after)) => offset_between(before, after, raw),
                (before, after) => before.or(after).map_or(0, |nearest| nearest.low),
            };
            let (raw_end, end) = queue_ends.entry(operation.queue).or_insert((i64::MIN, 0));
            let after_queue = if raw >= *raw_end { *end } else { 0 };
            let earliest = operation.launch.get().unwrap_or(0).max(latest_start).max(after_queue);
            operation.time =
                (raw + offset).max(earliest).min(gpuprof_format::read::Timebase::LIMIT_NS);
            latest_start = operation.time;
            (*raw_end, *end) = (raw + operation.duration, operation.time + operation.duration);
            operation
        })
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    /// Launches at random moments over a minute, some from slow calls, on a device whose clock
    /// drifts and, halfway, jumps.
    #[test]
    fn follows_drift_and_jumps_and_puts_nothing_before_its_launch() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (drift, jump) = (random.f64() * 8e-4 - 4e-4, random.i64(0..2) * 3_000_000_000);
            let device_time = |host: i64| {
                host + (host as f64 * drift) as i64 - 77_000_000_000
                    + if host > 30_000_000_000 { jump } else { 0 }
            };
            let (mut bounds, mut operations, mut truth, mut entry) =
                (Bounds::default(), Vec::new(), Vec::new(), 0);
            while entry < 60_000_000_000 {
                let slack = if operations.is_empty() || random.u8(..) < 8 {
                    5_000_000
                } else {
                    random.i64(200..2000)
                };
                let (queued, start) = (entry + slack, entry + slack + 10_000);
                bounds.add(device_time(queued), entry, queued + 500);
                operations.push(Operation {
                    time: device_time(start),
                    duration: 1000,
                    launch: entry.into(),
                    ..Operation::new_zeroed()
                });
                truth.push(start);
                entry = start + random.i64(2000..8_000_000);
            }
            let alignment = bounds.fit();
            for (placed, truth) in alignment.place(operations.into_iter()).zip(truth) {
                assert!(placed.time >= placed.launch.get().unwrap());
                assert_eq!(placed.duration, 1000);
                let near_jump = jump > 0 && truth.abs_diff(30_000_000_000) < 50_000_000;
                assert!(
                    near_jump || placed.time.abs_diff(truth) < 20_000,
                    "seed {seed}: {} for {truth}",
                    placed.time
                );
            }
        }
    }
}
