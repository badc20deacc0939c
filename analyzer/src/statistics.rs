//! Totals for each kernel name.

use gpuprof_format::catalog::CounterKind;
use itertools::Itertools;
use polars::prelude::{ChunkAgg, ChunkQuantile, Int64Chunked, PlSmallStr, QuantileMethod};

use crate::join::{self, Measured, Value};
use crate::timeline::Timeline;

pub struct KernelStatistics<'a> {
    pub name: &'a str,
    pub calls: u64,
    pub timed_calls: u64,
    /// None if no launch was timed.
    pub times: Option<Times>,
    /// In the order of [`join::counters`]: a sum, or for a gauge a mean weighted by time.
    pub counters: Vec<Option<Value>>,
}

#[derive(Clone, Copy)]
pub struct Times {
    pub total: i64,
    pub mean: i64,
    pub min: i64,
    pub median: i64,
    pub p99: i64,
    pub max: i64,
    /// Of the time of all selected kernels.
    pub percent: f64,
}

#[derive(Clone, Default)]
struct Tally {
    calls: u64,
    total: i64,
    durations: Vec<i64>,
    /// Each with the time of the launches that have it.
    counters: Vec<Option<(Value, f64)>>,
}

pub struct KernelTallies<'a> {
    timeline: &'a Timeline,
    is_gauge: Vec<bool>,
    by_name: Vec<Tally>,
}

impl<'a> KernelTallies<'a> {
    pub fn new(timeline: &'a Timeline) -> Self {
        let is_gauge = join::counters(timeline)
            .iter()
            .map(|counter| counter.kind == CounterKind::Gauge)
            .collect_vec();
        let empty = Tally { counters: vec![None; is_gauge.len()], ..Tally::default() };
        Self {
            timeline,
            is_gauge,
            by_name: vec![empty; timeline.catalog.kernel_names.values().len()],
        }
    }

    /// Transfers are passed over.
    pub fn add(&mut self, Measured { operation, values, .. }: &Measured) {
        let Some(kernel) = self.timeline.activity(operation).task.kernel() else { return };
        let tally = &mut self.by_name[kernel.name as usize];
        tally.calls += 1;
        let Some(duration) = operation.duration() else { return };
        tally.total = tally.total.saturating_add(duration);
        tally.durations.push(duration);
        for ((sum, value), &is_gauge) in tally.counters.iter_mut().zip(values).zip(&self.is_gauge) {
            if let Some(value) = value {
                let (sum, time) = sum.get_or_insert((Value { amount: 0.0, ..*value }, 0.0));
                sum.amount += if is_gauge { value.amount * duration as f64 } else { value.amount };
                sum.quality = sum.quality.max(value.quality);
                *time += duration as f64;
            }
        }
    }

    /// The longest total first.
    pub fn finish(self) -> Vec<KernelStatistics<'a>> {
        let all: f64 = self.by_name.iter().map(|tally| tally.total as f64).sum();
        let named = self.by_name.into_iter().zip(self.timeline.catalog.kernel_names.values());
        let used = named.filter(|(tally, _)| tally.calls > 0);
        let ordered = used
            .sorted_by_key(|(tally, name)| (std::cmp::Reverse((tally.total, tally.calls)), *name));
        let statistics = |(tally, name): (Tally, &'a std::rc::Rc<str>)| {
            let counters = tally.counters.iter().zip(&self.is_gauge).map(|(sum, &is_gauge)| {
                sum.map(|(sum, time)| Value {
                    amount: if is_gauge { sum.amount / time } else { sum.amount },
                    ..sum
                })
            });
            KernelStatistics {
                name,
                calls: tally.calls,
                timed_calls: tally.durations.len() as u64,
                counters: counters.collect(),
                times: times(tally, all),
            }
        };
        ordered.map(statistics).collect()
    }
}

fn times(tally: Tally, all: f64) -> Option<Times> {
    let durations = Int64Chunked::from_vec(PlSmallStr::EMPTY, tally.durations);
    let quantile = |fraction, method| {
        durations.quantile(fraction, method).ok().flatten().map(|time| time.round() as i64)
    };
    Some(Times {
        min: durations.min()?,
        max: durations.max()?,
        total: tally.total,
        mean: (tally.total as f64 / durations.len() as f64).round() as i64,
        median: quantile(0.5, QuantileMethod::Midpoint)?,
        p99: quantile(0.99, QuantileMethod::Equiprobable)?,
        percent: if all > 0.0 { 100.0 * tally.total as f64 / all } else { 0.0 },
    })
}
