//! Idle time that no call explains: kernels too small to keep up with, and the host's own work.

use super::stake::{Case, Stake};
use super::{Finding, Step};
use crate::report::occupancy::{Cause, Kind};
use crate::text::units::{count, counted, duration};
use crate::timeline::Timeline;

const TINY_KERNEL_NS: i64 = 50_000;
/// A longer gap is more than the cost of a launch, even from Python.
const LAUNCH_GAP_NS: i64 = 200_000;
const LEAST_STRETCH: u64 = 8;
const LEAST_TINY_KERNELS: u64 = 100;
/// Fewer long gaps than this count only if they add up to this long.
const LEAST_LONG_GAPS: (u64, i64) = (5, 500_000_000);

pub struct Idle {
    /// By device: its present run of tiny kernels, and their number.
    stretches: Vec<Option<(u64, Case)>>,
    launch_bound: Stake,
    host_work: Stake,
}

impl Idle {
    pub fn new(devices: usize) -> Self {
        Self {
            stretches: vec![None; devices],
            launch_bound: Stake::default(),
            host_work: Stake::default(),
        }
    }

    #[inline]
    pub fn operation(&mut self, step: &Step, unexplained: i64) {
        let operation = step.operation;
        let long_gap = step.gap.filter(|gap| gap.length() >= LAUNCH_GAP_NS);
        if let Some(gap) =
            long_gap.filter(|gap| gap.cause == Cause::Host && unexplained >= LAUNCH_GAP_NS)
        {
            self.host_work.add(
                1,
                Case { time: unexplained, operation: *operation, span: (gap.start, gap.end) },
            );
        }
        let is_tiny = operation.duration < TINY_KERNEL_NS;
        if !is_tiny || long_gap.is_some() {
            self.end_stretch(step.device);
        }
        if is_tiny && step.kind != Kind::Copy {
            match &mut self.stretches[step.device] {
                Some((kernels, case)) => {
                    (*kernels, case.time) = (*kernels + 1, case.time + unexplained);
                    case.span.1 = operation.time + operation.duration;
                }
                stretch => *stretch = Some((1, Case { time: 0, ..Case::of(operation) })),
            }
        }
    }

    #[inline]
    fn end_stretch(&mut self, device: usize) {
        if let Some((kernels @ LEAST_STRETCH.., case)) = self.stretches[device].take() {
            self.launch_bound.add(kernels, case);
        }
    }

    pub fn finish(mut self, timeline: &Timeline) -> impl Iterator<Item = Finding> {
        (0..self.stretches.len()).for_each(|device| self.end_stretch(device));
        let least_gaps =
            if self.host_work.time >= LEAST_LONG_GAPS.1 { 1 } else { LEAST_LONG_GAPS.0 };
        let findings = [
            self.launch_bound.finding(timeline, "launch_bound", LEAST_TINY_KERNELS,
                format!("The devices idled between {} kernels in runs of tiny ones, each under {}.", count(self.launch_bound.count), duration(TINY_KERNEL_NS)),
                "Fuse these kernels, give each more work, or replay them as a graph."),
            self.host_work.finding(timeline, "host_work", least_gaps,
                format!("The devices ran dry {} while the host was busy outside GPU calls.", counted(self.host_work.count, "time")),
                "Load and prepare data on other threads, ahead of need. A CPU profiler will show what the host does at this time."),
        ];
        findings.into_iter().flatten()
    }
}
