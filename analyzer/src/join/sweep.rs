//! Goes through time for one process or device, keeping the totals that its kernels draw on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gpuprof_format::catalog::CounterKind;

use super::curve::{Area, Curve};
use super::{Quality, Value};

/// Receives a kernel's number and its values, each with its column.
pub type Settle<'a> = dyn FnMut(u64, &mut dyn Iterator<Item = (usize, Value)>) + 'a;

pub struct Sweep<'a> {
    /// Each with its column.
    curves: Vec<(usize, Curve<'a>)>,
    now: i64,
    /// What a kernel would have by now that had run since the last idle moment.
    totals: Totals,
    /// The end of each running kernel, and its place in `running`.
    ends: BinaryHeap<Reverse<(i64, usize)>>,
    running: Vec<Running>,
    vacant: Vec<usize>,
}

#[derive(Clone, Default)]
struct Totals {
    areas: Vec<Area>,
    /// The time during which several kernels ran.
    crowded: i64,
}

#[derive(Default)]
struct Running {
    number: u64,
    duration: i64,
    at_start: Totals,
}

impl<'a> Sweep<'a> {
    pub fn new(curves: Vec<(usize, Curve<'a>)>) -> Self {
        let totals = Totals { areas: vec![Area::default(); curves.len()], crowded: 0 };
        Self {
            curves,
            now: 0,
            totals,
            ends: BinaryHeap::new(),
            running: Vec::new(),
            vacant: Vec::new(),
        }
    }

    /// Starts a kernel at the time of the last [`advance`](Self::advance).
    pub fn start(&mut self, number: u64, duration: i64) {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.running.push(Running::default());
            self.running.len() - 1
        });
        let running = &mut self.running[place];
        (running.number, running.duration, running.at_start.crowded) =
            (number, duration, self.totals.crowded);
        running.at_start.areas.clone_from(&self.totals.areas);
        self.ends.push(Reverse((self.now + duration, place)));
    }

    pub fn advance(&mut self, time: i64, settle: &mut Settle) {
        while let Some(&Reverse((end, place))) = self.ends.peek().filter(|next| next.0.0 <= time) {
            self.accumulate(end);
            self.ends.pop();
            self.vacant.push(place);
            settle(self.running[place].number, &mut self.values(&self.running[place]));
        }
        if self.ends.is_empty() {
            // Small totals keep their differences exact.
            self.totals.areas.fill(Area::default());
            self.now = time;
        } else {
            self.accumulate(time);
        }
    }

    fn accumulate(&mut self, time: i64) {
        let kernels = self.ends.len();
        for ((_, curve), total) in self.curves.iter_mut().zip(&mut self.totals.areas) {
            let area = curve.area(self.now, time);
            total.amount += if curve.counter.kind == CounterKind::Gauge {
                area.amount
            } else {
                area.amount / kernels as f64
            };
            total.covered += area.covered;
            total.samples += area.samples;
        }
        if kernels > 1 {
            self.totals.crowded += time - self.now;
        }
        self.now = time;
    }

    fn values(&self, kernel: &Running) -> impl Iterator<Item = (usize, Value)> {
        let areas = self.totals.areas.iter().zip(&kernel.at_start.areas);
        let is_shared = self.totals.crowded > kernel.at_start.crowded;
        self.curves.iter().zip(areas).filter_map(move |((column, curve), (at_end, at_start))| {
            let area = Area {
                amount: at_end.amount - at_start.amount,
                covered: at_end.covered - at_start.covered,
                samples: at_end.samples - at_start.samples,
            };
            Some((*column, value(curve, area, kernel.duration, is_shared)?))
        })
    }

    /// The short way, for a kernel that no other overlaps.
    #[inline]
    pub fn measure_alone(&mut self, start: i64, duration: i64, values: &mut [Option<Value>]) {
        for (column, curve) in &mut self.curves {
            let area = curve.area(start, start + duration);
            values[*column] = values[*column].or(value(curve, area, duration, false));
        }
    }
}

#[inline]
fn value(
    curve: &Curve,
    Area { amount, covered, samples }: Area,
    duration: i64,
    is_shared: bool,
) -> Option<Value> {
    let too_short = (duration as u64) < curve.counter.period_ns || samples == 0;
    let quality = if too_short || covered < duration {
        Quality::Undersampled
    } else if is_shared {
        Quality::Shared
    } else {
        Quality::Sampled
    };
    let amount =
        if curve.counter.kind == CounterKind::Gauge { amount / covered as f64 } else { amount };
    (covered > 0).then_some(Value { amount, quality })
}

#[cfg(test)]
mod tests {
    use gpuprof_format::catalog::Counter;

    use super::*;
    use crate::rows::Sample;

    fn join(
        kind: CounterKind,
        series: &[(i64, &[(i64, u64)])],
        kernels: &[(i64, i64)],
    ) -> Vec<Option<Value>> {
        let counter =
            Counter { name: String::new(), unit: String::new(), scale: 1.0, kind, period_ns: 10 };
        let series = series.iter().map(|&(from, samples)| {
            (from, samples.iter().map(|&(time, raw)| Sample { time, raw }))
        });
        let mut sweep = Sweep::new(vec![(0, Curve::new(&counter, series.collect()))]);
        let mut results = vec![None; kernels.len()];
        let mut settle = |number: u64, values: &mut dyn Iterator<Item = (usize, Value)>| {
            results[number as usize] = values.next().map(|(_, value)| value);
        };
        for (&(start, duration), number) in kernels.iter().zip(0..) {
            sweep.advance(start, &mut settle);
            sweep.start(number, duration);
        }
        sweep.advance(i64::MAX, &mut settle);
        results
    }

    /// The slow way, nanosecond by nanosecond, with overlaps, wrap-around and missed samples, and with
    /// a second rank that samples the same device from its own zero and outlives the first.
    #[test]
    fn shares_match_a_direct_count_and_add_up_with_idle_time() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut samples, mut gains, mut total) = (vec![(0, 0)], Vec::new(), 0);
            while gains.len() < 400 {
                let (length, gain) = (10 * random.usize(1..4), random.u64(..256));
                gains.extend(std::iter::repeat_n(gain as f64 / length as f64, length));
                total += gain;
                samples.push((gains.len() as i64, total % 256));
            }
            let mut kernels: Vec<_> = (0..random.usize(1..20))
                .map(|_| (random.i64(0..300), random.i64(1..100)))
                .collect();
            kernels.sort();
            let running = |time| {
                kernels
                    .iter()
                    .filter(|&&(start, duration)| (start..start + duration).contains(&time))
                    .count()
            };
            let last_of_first = random.usize(1..samples.len());
            let (zero, first) = (random.u64(..256), &samples[..=last_of_first]);
            let second: Vec<_> = samples[random.usize(..=last_of_first)..]
                .iter()
                .map(|&(time, raw)| (time, (raw + zero) % 256))
                .collect();
            let series = [(i64::MIN, first), (samples[last_of_first].0, &second)];
            let values = join(CounterKind::Cumulative { wrap_bits: 8 }, &series, &kernels);
            let mut sum: f64 = (0..)
                .zip(&gains)
                .filter(|&(time, _)| running(time) == 0)
                .map(|(_, gain)| gain)
                .sum();
            for (&(start, duration), value) in kernels.iter().zip(values) {
                let expected: f64 = (start..start + duration)
                    .map(|time| gains[time as usize] / running(time) as f64)
                    .sum();
                assert!((value.unwrap().amount - expected).abs() < 1e-6, "seed {seed}");
                sum += value.unwrap().amount;
            }
            assert!((sum - total as f64).abs() < 1e-6, "seed {seed}");
        }
    }

    #[test]
    fn a_gauge_gives_its_mean_and_each_value_its_quality() {
        let samples =
            [(100, 0), (110, 100), (120, 100), (130, 100), (140, 100), (150, 100), (160, 100)];
        let kernels = [(0, 50), (100, 20), (121, 3), (125, 15), (130, 15), (150, 30)];
        let values: Vec<_> = join(CounterKind::Gauge, &[(i64::MIN, &samples)], &kernels)
            .into_iter()
            .map(|value| value.map(|value| (value.amount, value.quality)))
            .collect();
        let (shared, undersampled) =
            (Some((100.0, Quality::Shared)), Some((100.0, Quality::Undersampled)));
        assert_eq!(
            values,
            [None, Some((75.0, Quality::Sampled)), undersampled, shared, shared, undersampled]
        );
    }
}
