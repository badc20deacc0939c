//! The spread of many durations, exactly, in four bytes each.

use itertools::Itertools;

/// A run is cut into this many stretches to see how steady it is.
pub const STRETCHES: usize = 10;
/// The bits of a float that are left out of a bucket's number, so that four make a doubling.
const BUCKET_SHIFT: u32 = 21;

#[derive(Default)]
pub struct Durations {
    /// In order. The largest value stands for the next of `long`.
    short: Vec<u32>,
    long: Vec<i64>,
}

#[derive(Clone)]
pub struct Times {
    pub count: u64,
    pub total: i64,
    pub mean: i64,
    pub min: i64,
    pub median: i64,
    pub p99: i64,
    pub max: i64,
    /// The means of equal stretches of the run, in order.
    pub stretch_means: Vec<f64>,
    /// Counts, from the bucket of `min` to that of `max`.
    pub histogram: Vec<u64>,
}

fn bucket(duration: i64) -> u32 {
    (duration.max(1) as f32).to_bits() >> BUCKET_SHIFT
}

impl Times {
    /// Where each bucket of the histogram starts, and where the last one ends.
    pub fn bucket_edges(&self) -> impl Iterator<Item = f32> {
        (bucket(self.min)..=bucket(self.max) + 1)
            .map(|bucket| f32::from_bits(bucket << BUCKET_SHIFT))
    }
}

impl Durations {
    #[inline]
    pub fn push(&mut self, duration: i64) {
        self.short.push(u32::try_from(duration).unwrap_or(u32::MAX));
        if duration >= u32::MAX.into() {
            self.long.push(duration);
        }
    }

    fn in_order(&self) -> impl Iterator<Item = i64> {
        let mut long = self.long.iter().copied();
        self.short.iter().map(move |&short| {
            if short == u32::MAX { long.next().unwrap_or(0) } else { short.into() }
        })
    }

    /// The duration at this place, if they were sorted.
    fn ranked(&mut self, place: usize) -> i64 {
        match place.checked_sub(self.short.len() - self.long.len()) {
            Some(place) => *self.long.select_nth_unstable(place).1,
            None => (*self.short.select_nth_unstable(place).1).into(),
        }
    }

    pub fn finish(mut self) -> Option<Times> {
        let (min, max) = self.in_order().minmax().into_option()?;
        let count = self.short.len();
        let mut histogram = vec![0; (bucket(max) - bucket(min) + 1) as usize];
        let (stretches, mut total) = (STRETCHES.min(count), 0_i64);
        let mut durations = self
            .in_order()
            .inspect(|&duration| histogram[(bucket(duration) - bucket(min)) as usize] += 1);
        let stretch_means = (0..stretches).map(move |stretch| {
            let length = count * (stretch + 1) / stretches - count * stretch / stretches;
            (durations.by_ref().take(length).fold(0, i64::saturating_add), length)
        });
        let stretch_means = stretch_means
            .inspect(|&(sum, _)| total = total.saturating_add(sum))
            .map(|(sum, length)| sum as f64 / length as f64)
            .collect();
        let p99 = self.ranked((count * 99).div_ceil(100) - 1);
        let median = (self.ranked((count - 1) / 2) + self.ranked(count / 2) + 1) / 2;
        let mean = (total as f64 / count as f64).round() as i64;
        Some(Times {
            count: count as u64,
            total,
            mean,
            min,
            median,
            p99,
            max,
            stretch_means,
            histogram,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_sorted_list_on_both_sides_of_four_seconds() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let limit = random.choice([10, 1 << 20, 1 << 33, 1 << 40]).unwrap();
            let mut all = (0..random.usize(1..300)).map(|_| random.i64(0..limit)).collect_vec();
            let mut durations = Durations::default();
            all.iter().for_each(|&duration| durations.push(duration));
            let (times, count) = (durations.finish().unwrap(), all.len());
            all.sort();
            assert_eq!(
                (times.min, times.max, times.total),
                (all[0], all[count - 1], all.iter().sum())
            );
            assert!((2 * times.median - all[(count - 1) / 2] - all[count / 2]).abs() <= 1);
            let at_most = |limit| all.iter().filter(|&&duration| duration <= limit).count();
            assert!(
                100 * at_most(times.p99) >= 99 * count && 100 * at_most(times.p99 - 1) < 99 * count
            );
            assert_eq!(times.histogram.iter().sum::<u64>(), count as u64);
            assert_eq!(times.bucket_edges().count(), times.histogram.len() + 1);
        }
    }
}
