//! A counter as a function of time, which runs straight from one sample to the next.

use gpuprof_format::catalog::{Counter, CounterKind};

use crate::rows::Sample;

pub struct Curve<'a> {
    pub counter: &'a Counter,
    samples: Box<dyn Iterator<Item = Sample> + 'a>,
    /// The sample that ends `segment`.
    latest: Option<Sample>,
    segment: Option<Segment>,
}

/// Between two samples: a gauge's level, or a cumulative counter's gain per nanosecond.
#[derive(Clone, Copy)]
struct Segment {
    start: i64,
    height: f64,
    slope: f64,
}

/// What a stretch of time adds up to.
#[derive(Clone, Copy, Default)]
pub struct Area {
    /// A cumulative counter's increase, or a gauge's level times nanoseconds.
    pub amount: f64,
    /// How much of the stretch lies between samples.
    pub covered: i64,
    /// How many samples lie within it.
    pub samples: u64,
}

impl<'a> Curve<'a> {
    pub fn new(counter: &'a Counter, mut samples: Box<dyn Iterator<Item = Sample> + 'a>) -> Self {
        Self { counter, latest: samples.next(), samples, segment: None }
    }

    /// Stretches must come in order.
    #[inline]
    pub fn area(&mut self, mut from: i64, to: i64) -> Area {
        let mut area = Area::default();
        while let Some(latest) = self.latest {
            let until = to.min(latest.time);
            if let Some(segment) = self.segment.filter(|_| from < until) {
                let middle = (from - segment.start) as f64 + (until - from) as f64 / 2.0;
                area.amount += (segment.height + segment.slope * middle) * (until - from) as f64;
                area.covered += until - from;
            }
            if to <= latest.time {
                break;
            }
            area.samples += u64::from(from <= latest.time);
            from = from.max(latest.time);
            self.step(latest);
        }
        area
    }

    fn step(&mut self, before: Sample) {
        self.latest = self.samples.next();
        self.segment = self.latest.and_then(|after| {
            let length = (after.time - before.time) as f64;
            let (height, slope) = match self.counter.kind {
                CounterKind::Gauge => {
                    (before.raw as f64, (after.raw as f64 - before.raw as f64) / length)
                }
                CounterKind::Cumulative { wrap_bits } => {
                    (increase(before.raw, after.raw, wrap_bits)? as f64 / length, 0.0)
                }
            };
            Some(Segment {
                start: before.time,
                height: height * self.counter.scale,
                slope: slope * self.counter.scale,
            })
        });
    }
}

/// None if the counter was reset: one of 64 bits does not live to wrap.
pub fn increase(before: u64, after: u64, wrap_bits: u8) -> Option<u64> {
    match 1_u64.checked_shl(wrap_bits.into()) {
        Some(modulus) => Some(after.wrapping_sub(before) % modulus),
        None => after.checked_sub(before),
    }
}
