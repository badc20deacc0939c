//! Gives each kernel its part of the sampled counters.
//!
//! At each instant a cumulative counter's increase is split evenly among the kernels of its owner
//! that are running; what it gains while none is belongs to idle time. So the parts add up to the
//! total. A gauge gives its mean over the kernel.

mod curve;
mod sweep;

use std::collections::VecDeque;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::rows::Operation;
use crate::timeline::{Owner, Timeline};
use curve::Curve;
pub use curve::increase;
use sweep::Sweep;

/// A kernel is held until it has ended, and later ones with it to keep the order. When this many
/// are held, the one that they wait for is let go out of turn.
const MAX_HELD: usize = 1 << 19;

/// How far a value can be trusted, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quality {
    /// Counted for this kernel alone.
    Exact,
    Sampled,
    /// Other kernels ran at the same time.
    Shared,
    /// The kernel is shorter than the counter's period, or samples cover only part of it.
    Undersampled,
}

impl Quality {
    pub fn name(self) -> &'static str {
        ["exact", "sampled", "shared", "undersampled"][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Value {
    pub amount: f64,
    pub quality: Quality,
}

pub struct Measured {
    pub operation: Operation,
    /// In the order of [`counters`].
    pub values: SmallVec<[Option<Value>; 3]>,
    /// How many sweeps have yet to pass its end.
    awaited: u8,
}

/// The trace's counters, each once.
pub fn counters(timeline: &Timeline) -> Vec<&gpuprof_format::catalog::Counter> {
    timeline
        .catalog
        .series
        .iter()
        .map(|series| &series.counter)
        .unique_by(|counter| &counter.name)
        .collect()
}

/// Operations in order of their start, with their counters.
pub struct Join<'a, I> {
    timeline: &'a Timeline,
    operations: I,
    exhausted: bool,
    sweeps: Vec<Sweep<'a>>,
    by_owner: FxHashMap<Owner, usize>,
    columns: usize,
    /// By series.
    column_of: Vec<usize>,
    held: Held,
}

/// Operations by number of arrival, until all their values are known.
#[derive(Default)]
struct Held {
    in_turn: VecDeque<Measured>,
    first: u64,
    out_of_turn: FxHashMap<u64, Measured>,
    released: Vec<Measured>,
}

impl Held {
    fn settle(&mut self, number: u64, values: &mut dyn Iterator<Item = (usize, Value)>) {
        let in_turn = number.checked_sub(self.first).map(|index| &mut self.in_turn[index as usize]);
        let Some(measured) = in_turn.or_else(|| self.out_of_turn.get_mut(&number)) else { return };
        // Where several series give one counter, as when ranks share a device, it counts once.
        for (column, value) in values {
            measured.values[column].get_or_insert(value);
        }
        measured.awaited -= 1;
        if measured.awaited == 0 && number < self.first {
            self.released.extend(self.out_of_turn.remove(&number));
        }
    }

    fn release(&mut self) -> Option<Measured> {
        while self.in_turn.len() > MAX_HELD && self.in_turn[0].awaited > 0 {
            self.out_of_turn
                .extend(self.in_turn.pop_front().map(|measured| (self.first, measured)));
            self.first += 1;
        }
        self.released.pop().or_else(|| {
            self.in_turn.pop_front_if(|measured| measured.awaited == 0).inspect(|_| self.first += 1)
        })
    }
}

impl<'a, I: Iterator<Item = Operation>> Join<'a, I> {
    pub fn new(timeline: &'a Timeline, operations: I) -> Self {
        let columns: FxHashMap<_, _> =
            counters(timeline).into_iter().map(|counter| &counter.name).zip(0..).collect();
        let curves =
            timeline.catalog.series.iter().zip(&timeline.samples).map(|(series, samples)| {
                (
                    timeline.owner(series),
                    (
                        columns[&series.counter.name],
                        Curve::new(&series.counter, Box::new(samples.iter())),
                    ),
                )
            });
        let (owners, sweeps): (Vec<_>, _) = curves
            .into_group_map()
            .into_iter()
            .map(|(owner, curves)| (owner, Sweep::new(curves)))
            .unzip();
        let by_owner = owners.into_iter().zip(0..).collect();
        Self {
            timeline,
            operations,
            exhausted: false,
            sweeps,
            by_owner,
            columns: columns.len(),
            column_of: timeline
                .catalog
                .series
                .iter()
                .map(|series| columns[&series.counter.name])
                .collect(),
            held: Held::default(),
        }
    }

    fn sweeps_of(&self, operation: &Operation) -> [Option<usize>; 2] {
        let activity = self.timeline.activity(operation);
        if activity.task.kernel().is_none() || operation.start().is_none() {
            return [None; 2];
        }
        let process =
            self.by_owner.get(&Owner::Process(self.timeline.threads[operation.thread].pid));
        [
            process.copied(),
            activity.agent.and_then(|agent| self.by_owner.get(&Owner::Agent(Some(agent))).copied()),
        ]
    }

    fn admit(&mut self, operation: Operation) {
        // The oldest kernel may be the last of its owner, whose sweep nothing else would move on.
        let oldest = self.held.in_turn.front().map(|measured| measured.operation);
        if let Some(oldest) = oldest.filter(|oldest| {
            self.held.in_turn.len() > 1 && oldest.time + oldest.duration <= operation.time
        }) {
            for sweep in self.sweeps_of(&oldest).into_iter().flatten() {
                self.sweeps[sweep].advance(operation.time, &mut |number, values| {
                    self.held.settle(number, values)
                });
            }
        }
        let (number, sweeps) =
            (self.held.first + self.held.in_turn.len() as u64, self.sweeps_of(&operation));
        let awaited = sweeps.iter().flatten().count() as u8;
        let mut values: SmallVec<_> = smallvec![None; self.columns];
        if !self.timeline.exact.is_empty() {
            for &(series, amount) in
                self.timeline.exact.get(&operation.correlation).into_iter().flatten()
            {
                values[self.column_of[series]] = Some(Value { amount, quality: Quality::Exact });
            }
        }
        self.held.in_turn.push_back(Measured { operation, values, awaited });
        for sweep in sweeps.into_iter().flatten() {
            self.sweeps[sweep]
                .advance(operation.time, &mut |number, values| self.held.settle(number, values));
            self.sweeps[sweep].start(number, operation.duration);
        }
    }
}

impl<I: Iterator<Item = Operation>> Iterator for Join<'_, I> {
    type Item = Measured;

    fn next(&mut self) -> Option<Measured> {
        loop {
            if let Some(measured) = self.held.release() {
                return Some(measured);
            }
            match self.operations.next() {
                Some(operation) => self.admit(operation),
                None if self.exhausted => return None,
                None => {
                    self.exhausted = true;
                    for sweep in &mut self.sweeps {
                        sweep.advance(i64::MAX, &mut |number, values| {
                            self.held.settle(number, values)
                        });
                    }
                }
            }
        }
    }
}
