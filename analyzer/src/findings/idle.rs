//! Idle time that no call explains: kernels too small to keep up with, and the host's own work.

use super::stake::{Case, Stake};
use super::{Finding, Step};
use crate::report::occupancy::{Cause, Kind};
use crate::text::units::{count, counted, duration};
use crate::timeline::Timeline;

const TINY_KERNEL_NS: i64 = 50_000;
/// A longer gap is more than the cost of a launch, even from Python.
const LAUNCH_GAP_NS: i64 = 200_000;
/// A longer operation lets the host get ahead.
const RESPITE_NS: i64 = 1_000_000;
const LEAST_STRETCH: u64 = 8;
const LEAST_TINY_KERNELS: u64 = 100;
/// Fewer gaps than this count only if they add up to this long.
const LEAST_GAPS: (u64, i64) = (5, 500_000_000);

pub struct LaunchBound {
    /// By device.
    stretches: Vec<Option<Stretch>>,
    stake: Stake,
}

/// A run of short operations with short gaps, which began with a tiny kernel.
#[derive(Clone, Copy)]
struct Stretch {
    tiny: u64,
    others: u64,
    case: Case,
}

impl LaunchBound {
    pub fn new(devices: usize) -> Self {
        Self { stretches: vec![None; devices], stake: Stake::default() }
    }

    #[inline]
    pub fn operation(&mut self, step: &Step, unexplained: i64) {
        let operation = step.operation;
        if operation.duration >= RESPITE_NS
            || step.gap.is_some_and(|gap| gap.length() >= LAUNCH_GAP_NS)
        {
            self.end_stretch(step.device);
        }
        let is_tiny = operation.duration < TINY_KERNEL_NS;
        match &mut self.stretches[step.device] {
            _ if step.kind == Kind::Copy => {}
            Some(Stretch { tiny, others, case }) => {
                *if is_tiny { tiny } else { others } += 1;
                (case.time, case.span.1) =
                    (case.time + unexplained, operation.time + operation.duration);
            }
            stretch if is_tiny => {
                *stretch = Some(Stretch {
                    tiny: 1,
                    others: 0,
                    case: Case { time: 0, ..Case::of(operation) },
                })
            }
            None => {}
        }
    }

    #[inline]
    fn end_stretch(&mut self, device: usize) {
        if let Some(Stretch { tiny: tiny @ LEAST_STRETCH.., others, case }) =
            self.stretches[device].take()
            && tiny >= others
        {
            self.stake.add(tiny, case);
        }
    }

    pub fn finish(mut self, timeline: &Timeline) -> Option<Finding> {
        (0..self.stretches.len()).for_each(|device| self.end_stretch(device));
        self.stake.finding(
            timeline,
            "launch_bound",
            LEAST_TINY_KERNELS,
            format!(
                "The devices idled between {} kernels in runs of tiny ones, each under {}.",
                count(self.stake.count),
                duration(TINY_KERNEL_NS)
            ),
            "Fuse these kernels, give each more work, or replay them as a graph.",
        )
    }
}

/// All waiting for the host, so that none is passed over for fitting no other rule.
#[derive(Default)]
pub struct HostWork {
    gaps: u64,
    time: i64,
    /// The gap that calls explain least.
    worst: Option<Case>,
}

impl HostWork {
    #[inline]
    pub fn operation(&mut self, step: &Step, unexplained: i64) {
        let Some(gap) = step.gap.filter(|gap| gap.cause == Cause::Host) else { return };
        (self.gaps, self.time) = (self.gaps + 1, self.time.saturating_add(gap.length()));
        if self.worst.as_ref().is_none_or(|worst| worst.time < unexplained) {
            self.worst = Some(Case {
                time: unexplained,
                operation: *step.operation,
                span: (gap.start, gap.end),
            });
        }
    }

    /// `claimed` is the time that other findings account for.
    pub fn finish(self, timeline: &Timeline, claimed: i64) -> Option<Finding> {
        let time = self.time.saturating_sub(claimed);
        let evidence = self
            .worst
            .filter(|_| self.gaps >= LEAST_GAPS.0 || time >= LEAST_GAPS.1)?
            .evidence(timeline);
        Some(Finding::new(
            "host_work",
            time,
            evidence,
            format!(
                "The devices ran dry {} before the host had launched more.",
                counted(self.gaps, "time")
            ),
            "Load and prepare data on other threads, ahead of need. A CPU profiler will show what the host does at this time.",
        ))
    }
}
