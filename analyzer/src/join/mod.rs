//! Gives each kernel its part of the sampled counters.
//!
//! At each instant a cumulative counter's increase is split evenly among the kernels of its owner
//! that are running; what it gains while none is belongs to idle time. So the parts add up to the
//! total. A gauge gives its mean over the kernel.

mod curve;
mod sweep;

use std::collections::VecDeque;
use std::iter::Peekable;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::catalog::Owner;
use crate::rows::Operation;
use crate::timeline::{Imported, Timeline};
pub use curve::{Curve, increase};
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

/// By name: a counter's place among the [`counters`].
fn columns(timeline: &Timeline) -> FxHashMap<&String, usize> {
    counters(timeline).into_iter().map(|counter| &counter.name).zip(0..).collect()
}

/// Each counter of each process and device, with its place among the [`counters`].
pub fn curves(timeline: &Timeline) -> impl Iterator<Item = (Owner, usize, Curve<'_>)> {
    let (columns, series) =
        (columns(timeline), timeline.catalog.series.iter().zip(&timeline.samples));
    let relays = series
        .sorted_by_key(|(_, samples)| samples.repeats_until)
        .into_group_map_by(|(series, _)| (series.owner, columns[&series.counter.name]));
    relays.into_iter().map(|((owner, column), relay)| {
        let series = relay.iter().map(|(_, samples)| (samples.repeats_until, samples.rows.iter()));
        (owner, column, Curve::new(&relay[0].0.counter, series.collect()))
    })
}

/// Operations in order of their start, with their counters.
pub struct Join<'a, I: Iterator> {
    timeline: &'a Timeline,
    operations: Peekable<I>,
    exhausted: bool,
    /// How many operations have come, and the imported counts of those that have not.
    arrived: u64,
    imported: &'a [Imported],
    sweeps: Vec<Sweep<'a>>,
    /// The sweep of each thread's process, and that of each agent.
    by_thread: Vec<Option<usize>>,
    by_agent: Vec<Option<usize>>,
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
        // An exact count comes first, and stays.
        for (column, value) in values {
            measured.values[column].get_or_insert(value);
        }
        measured.awaited -= 1;
        if measured.awaited == 0 && number < self.first {
            self.released.extend(self.out_of_turn.remove(&number));
        }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.in_turn.is_empty() && self.out_of_turn.is_empty() && self.released.is_empty()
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
        let columns = columns(timeline);
        let curves = curves(timeline).map(|(owner, column, curve)| (owner, (column, curve)));
        let (owners, sweeps): (Vec<_>, _) = curves
            .into_group_map()
            .into_iter()
            .map(|(owner, curves)| (owner, Sweep::new(curves)))
            .unzip();
        let by_owner: FxHashMap<_, _> = owners.into_iter().zip(0..).collect();
        let sweep_of = |owner| by_owner.get(&owner).copied();
        let agents = 0..timeline.catalog.agents.all().len() as u32;
        Self {
            timeline,
            operations: operations.peekable(),
            exhausted: false,
            arrived: 0,
            imported: &timeline.imported,
            sweeps,
            by_thread: timeline
                .threads
                .values()
                .iter()
                .map(|thread| sweep_of(Owner::Process(thread.origin.id())))
                .collect(),
            by_agent: agents.map(|agent| sweep_of(Owner::Agent(Some(agent)))).collect(),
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
        [
            self.by_thread[operation.thread as usize],
            activity.agent.and_then(|agent| self.by_agent[agent as usize]),
        ]
    }

    /// With its exact counts only.
    #[inline]
    fn unmeasured(&mut self, operation: Operation) -> Measured {
        let mut values: SmallVec<_> = smallvec![None; self.columns];
        if !self.timeline.exact.is_empty() {
            for &(series, amount) in
                self.timeline.exact.get(&operation.correlation).into_iter().flatten()
            {
                values[self.column_of[series]] = Some(Value { amount, quality: Quality::Exact });
            }
        }
        while let [count, later @ ..] = self.imported
            && count.operation == self.arrived
        {
            values[self.column_of[count.series]] =
                Some(Value { amount: count.amount, quality: Quality::Exact });
            self.imported = later;
        }
        self.arrived += 1;
        Measured { operation, values, awaited: 0 }
    }

    /// Moves the oldest kernel's sweeps on, since it may be the last of its owner.
    fn settle_oldest(&mut self, now: i64) {
        let oldest = self.held.in_turn.front().map(|measured| &measured.operation);
        if let Some(oldest) = oldest.filter(|oldest| oldest.time + oldest.duration <= now) {
            for sweep in self.sweeps_of(oldest).into_iter().flatten() {
                self.sweeps[sweep]
                    .advance(now, &mut |number, values| self.held.settle(number, values));
            }
        }
    }

    fn admit(&mut self, operation: Operation) {
        let (number, sweeps) =
            (self.held.first + self.held.in_turn.len() as u64, self.sweeps_of(&operation));
        let awaited = sweeps.iter().flatten().count() as u8;
        let measured = Measured { awaited, ..self.unmeasured(operation) };
        self.held.in_turn.push_back(measured);
        for sweep in sweeps.into_iter().flatten() {
            self.sweeps[sweep]
                .advance(operation.time, &mut |number, values| self.held.settle(number, values));
            self.sweeps[sweep].start(number, operation.duration);
        }
        if let Some(next) = self.operations.peek().map(|next| next.time) {
            self.settle_oldest(next);
        }
    }
}

impl<I: Iterator<Item = Operation>> Iterator for Join<'_, I> {
    type Item = Measured;

    #[inline]
    fn next(&mut self) -> Option<Measured> {
        loop {
            if !self.held.is_empty()
                && let Some(measured) = self.held.release()
            {
                return Some(measured);
            }
            match self.operations.next() {
                Some(operation)
                    if self.held.is_empty()
                        && self.operations.peek().is_none_or(|next| {
                            operation.time + operation.duration <= next.time
                        }) =>
                {
                    let mut measured = self.unmeasured(operation);
                    for sweep in self.sweeps_of(&operation).into_iter().flatten() {
                        self.sweeps[sweep].measure_alone(
                            operation.time,
                            operation.duration,
                            &mut measured.values,
                        );
                    }
                    return Some(measured);
                }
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
