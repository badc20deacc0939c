//! Rules that say what cost the devices time. `docs/findings.md` gives their thresholds.

mod copies;
mod host;
mod idle;
mod leaks;
mod outliers;
mod overlap;
mod stake;
mod straggler;
mod throttling;

use std::cmp::Reverse;

use crate::catalog::Role;
use crate::report::Report;
use crate::report::occupancy::{Gap, Kind, Occupancy};
use crate::rows::{Activity, Allocation, Call, Operation};
use crate::selection::Selection;
use crate::timeline::Timeline;

pub use stake::Evidence;
pub use straggler::RULE as STRAGGLER;

/// Less than this share of the devices' time, or less than this in all, is no cause for alarm.
const LEAST_PERCENT: f64 = 5.0;
const LEAST_NS: i64 = 1_000_000;

pub struct Finding {
    pub rule: &'static str,
    /// None where it costs something other than time.
    pub at_stake: Option<i64>,
    /// Of the devices' time.
    pub percent: Option<f64>,
    pub what: String,
    pub advice: &'static str,
    pub evidence: Evidence,
}

impl Finding {
    fn new(
        rule: &'static str,
        at_stake: i64,
        evidence: Evidence,
        what: String,
        advice: &'static str,
    ) -> Self {
        Self { rule, at_stake: Some(at_stake), percent: None, what, advice, evidence }
    }
}

/// A timed operation, with what its device did before.
pub struct Step<'a> {
    pub operation: &'a Operation,
    pub activity: &'a Activity,
    pub kind: Kind,
    pub gap: Option<Gap>,
    /// The [`slot`](crate::report::sweep::slot) of its agent.
    pub device: usize,
    pub occupancy: &'a Occupancy,
}

/// The rules that follow the trace as it goes by.
pub struct Rules<'a> {
    timeline: &'a Timeline,
    host: host::Host,
    launch_bound: idle::LaunchBound,
    host_work: idle::HostWork,
    copies: copies::Copies,
    overlap: overlap::Overlap,
    leaks: leaks::Leaks,
    launches: outliers::Launches,
}

impl<'a> Rules<'a> {
    pub fn new(timeline: &'a Timeline, devices: usize) -> Self {
        let processes =
            timeline.threads.values().iter().map(|thread| thread.origin.process as usize + 1).max();
        Self {
            timeline,
            host: host::Host::new(processes.unwrap_or(0)),
            launch_bound: idle::LaunchBound::new(devices),
            host_work: idle::HostWork::default(),
            copies: copies::Copies::default(),
            overlap: overlap::Overlap::new(devices),
            leaks: leaks::Leaks::default(),
            launches: outliers::Launches::new(timeline),
        }
    }

    fn process(&self, thread: u32) -> usize {
        self.timeline.origin(thread).process as usize
    }

    #[inline]
    pub fn call(&mut self, call: &Call, role: Role) {
        self.host.call(self.process(call.thread), call, role);
    }

    pub fn allocation(&mut self, allocation: &Allocation, is_selected: bool) {
        let process = self.process(allocation.thread);
        self.leaks.allocation(process, allocation, is_selected);
        if is_selected {
            self.host.allocation(process, allocation);
        }
    }

    #[inline]
    pub fn operation(&mut self, step: &Step) {
        let unexplained = self.host.operation(self.process(step.operation.thread), step);
        self.launch_bound.operation(step, unexplained.unwrap_or(0));
        unexplained.into_iter().for_each(|unexplained| self.host_work.operation(step, unexplained));
        self.copies.operation(step);
        self.overlap.operation(step);
        self.launches.operation(step);
    }

    /// The most time at stake first.
    pub fn finish(self, selection: &Selection, report: &Report) -> Vec<Finding> {
        let (timeline, observed) = (self.timeline, report.observed() as f64);
        let weighed = |finding: Finding| {
            let percent = finding.at_stake.map(|time| (100.0 * time as f64 / observed).min(100.0));
            let matters = finding.at_stake.is_none_or(|time| {
                time >= LEAST_NS && observed > 0.0 && percent >= Some(LEAST_PERCENT)
            });
            matters.then_some(Finding { percent, ..finding })
        };
        let leak = self.leaks.finish(timeline, |process| self.host.working_span(process));
        let of_gaps = self
            .host
            .finish(timeline)
            .chain(self.launch_bound.finish(timeline))
            .chain(self.copies.finish(timeline));
        let mut findings: Vec<_> = of_gaps.filter_map(weighed).collect();
        let claimed = findings
            .iter()
            .filter(|finding| finding.rule != copies::PAGEABLE)
            .filter_map(|finding| finding.at_stake);
        let others = self
            .host_work
            .finish(timeline, claimed.fold(0, i64::saturating_add))
            .into_iter()
            .chain(leak)
            .chain(self.overlap.finish(timeline))
            .chain(self.launches.finish(timeline))
            .chain(outliers::ranges(selection, &report.phases))
            .chain(throttling::find(selection, &report.devices))
            .chain(straggler::find(timeline, report));
        findings.extend(others.filter_map(weighed));
        findings.sort_by_key(|finding| Reverse(finding.at_stake));
        findings
    }
}
