//! Compares a run with a baseline, and tells change from noise.

use std::cmp::Reverse;
use std::path::PathBuf;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Analysis;
use super::durations::Times;
use super::kernels::KernelStatistics;

/// Two runs differ by about this much even where each is steady in itself.
const LEAST_NOISE: f64 = 0.015;
/// Fewer launches than this say little of their noise, which is then taken to be at least so much.
const FEW_LAUNCHES: (u64, f64) = (5, 0.15);
/// Timers tick about this coarsely.
const RESOLUTION_NS: f64 = 50.0;
/// A kernel that has grown by less than this share of the baseline's total fails no check.
const NEGLIGIBLE: f64 = 0.01;

pub struct Baseline {
    pub paths: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// The time of all devices from their first operation to their last.
    pub observed: i64,
    pub statistics: Vec<KernelStatistics>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Slower,
    Faster,
    /// The change is within the noise.
    Same,
    New,
    Vanished,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        ["slower", "faster", "same", "new", "vanished"][self as usize]
    }
}

/// One kernel, or all, in one run.
#[derive(Clone, Copy, Default)]
pub struct Side {
    pub calls: u64,
    pub total: i64,
    /// What the total would be if each stretch of the run were like the middle one.
    typical: f64,
    /// How far the total might be off in another run.
    noise: f64,
}

pub struct Change<'a> {
    pub name: &'a str,
    pub detail: &'a str,
    pub before: Side,
    pub after: Side,
}

pub struct Diff<'a> {
    pub total: Change<'a>,
    /// Real changes first, and the largest first.
    pub changes: Vec<Change<'a>>,
}

impl Side {
    fn of(row: &KernelStatistics) -> Self {
        let Some(Times { count, total, stretch_means: means, .. }) = &row.times else {
            return Self { calls: row.calls, ..Self::default() };
        };
        // One stretch at each end may be a warm-up, or a disturbance.
        let spared = means.len() / 5;
        let kept = &means[spared.min(1)..means.len() - spared];
        let middle = (means[(means.len() - 1) / 2] + means[means.len() / 2]) / 2.0;
        let least = if *count < FEW_LAUNCHES.0 { FEW_LAUNCHES.1 } else { LEAST_NOISE };
        let spread = (kept[kept.len() - 1] - kept[0]).max(least * middle).max(RESOLUTION_NS);
        Self {
            calls: row.calls,
            total: *total,
            typical: middle * *count as f64,
            noise: spread * *count as f64,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            total: self.total.saturating_add(other.total),
            typical: self.typical + other.typical,
            noise: self.noise + other.noise,
        }
    }
}

impl Change<'_> {
    pub fn difference(&self) -> i64 {
        self.after.total - self.before.total
    }

    pub fn noise(&self) -> i64 {
        (self.before.noise + self.after.noise) as i64
    }

    /// The part of the difference that also shows without the run's few odd stretches.
    fn steady_difference(&self) -> f64 {
        let (whole, typical) = (self.difference() as f64, self.after.typical - self.before.typical);
        typical.clamp(whole.min(0.0), whole.max(0.0))
    }

    pub fn percent_of_baseline(&self, time: f64) -> Option<f64> {
        (self.before.total > 0).then(|| 100.0 * time / self.before.total as f64)
    }

    pub fn verdict(&self) -> Verdict {
        match (self.before.calls, self.after.calls) {
            (0, 1..) => Verdict::New,
            (1.., 0) => Verdict::Vanished,
            _ if self.steady_difference().abs() <= self.noise() as f64 => Verdict::Same,
            _ if self.difference() > 0 => Verdict::Slower,
            _ => Verdict::Faster,
        }
    }
}

impl<'a> Diff<'a> {
    pub fn new(analysis: &'a Analysis) -> Option<Self> {
        let key = |row: &'a KernelStatistics| (&*row.name, &*row.detail, row.is_copy);
        let mut sides: FxHashMap<_, [Side; 2]> = FxHashMap::default();
        for (run, rows) in
            [&analysis.baseline.as_ref()?.statistics, analysis.statistics()].into_iter().enumerate()
        {
            rows.iter().for_each(|row| sides.entry(key(row)).or_default()[run] = Side::of(row));
        }
        let changes = sides.into_iter().map(|((name, detail, _), [before, after])| Change {
            name,
            detail,
            before,
            after,
        });
        let order = |change: &Change<'a>| {
            (
                change.verdict() == Verdict::Same,
                Reverse(change.difference().abs()),
                change.name,
                change.detail,
            )
        };
        let changes = changes.sorted_by_key(order).collect_vec();
        let sum =
            |side: fn(&Change) -> Side| changes.iter().map(side).fold(Side::default(), Side::plus);
        let total = Change {
            name: "all kernels and copies",
            detail: "",
            before: sum(|change| change.before),
            after: sum(|change| change.after),
        };
        Some(Self { total, changes })
    }

    /// The real slowdowns, of the total or of one kernel, that are above this many percent.
    pub fn regressions(&self, percent: f64) -> impl Iterator<Item = &Change<'a>> {
        [&self.total].into_iter().chain(&self.changes).filter(move |change| {
            let growth = change.steady_difference();
            change.verdict() == Verdict::Slower
                && change.percent_of_baseline(growth).is_some_and(|growth| growth > percent)
                && growth >= NEGLIGIBLE * self.total.before.total as f64
        })
    }
}
