//! Adds up the cases of one rule, and keeps the best one to show.

use rustc_hash::FxHashMap;

use super::Finding;
use crate::report::Who;
use crate::rows::Operation;
use crate::timeline::Timeline;

/// Where in the trace to look.
#[derive(Clone, Default)]
pub struct Evidence {
    pub start: i64,
    pub end: i64,
    /// A kernel's name, or the direction of a copy.
    pub kernel: Option<String>,
    pub marker: Option<String>,
    pub agent: Option<u32>,
    pub who: Who,
}

impl Evidence {
    pub(super) fn on_thread(timeline: &Timeline, thread: u32, (start, end): (i64, i64)) -> Self {
        let mut who = Who::default();
        who.add(timeline, timeline.origin(thread));
        Self { start, end, who, ..Self::default() }
    }

    pub(super) fn of(timeline: &Timeline, operation: &Operation, span: (i64, i64)) -> Self {
        Self {
            kernel: Some(timeline.name(operation.activity).into()),
            marker: timeline.paths.text(operation.marker),
            agent: timeline.activity(operation).agent,
            ..Self::on_thread(timeline, operation.thread, span)
        }
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    pub time: i64,
    pub operation: Operation,
    pub span: (i64, i64),
}

impl Case {
    /// The operation itself is what took the time.
    pub fn of(operation: &Operation) -> Self {
        Self {
            time: operation.duration,
            operation: *operation,
            span: (operation.time, operation.time + operation.duration),
        }
    }

    pub fn evidence(&self, timeline: &Timeline) -> Evidence {
        Evidence::of(timeline, &self.operation, self.span)
    }
}

#[derive(Default)]
pub struct Stake {
    pub time: i64,
    pub count: u64,
    /// By activity: the time of its cases, and the worst of them.
    by_activity: FxHashMap<u32, (i64, Case)>,
}

impl Stake {
    /// A case may stand for several occurrences.
    pub fn add(&mut self, count: u64, case: Case) {
        (self.time, self.count) = (self.time.saturating_add(case.time), self.count + count);
        let (time, worst) = self.by_activity.entry(case.operation.activity).or_insert((0, case));
        *time = time.saturating_add(case.time);
        if worst.time < case.time {
            *worst = case;
        }
    }

    /// Its evidence is the worst case of the kernel or copy that has the most time in it.
    pub fn finding(
        &self,
        timeline: &Timeline,
        rule: &'static str,
        least_count: u64,
        what: String,
        advice: &'static str,
    ) -> Option<Finding> {
        let (_, case) = self.by_activity.values().max_by_key(|(time, case)| (*time, case.span))?;
        (self.count >= least_count)
            .then(|| Finding::new(rule, self.time, case.evidence(timeline), what, advice))
    }
}
