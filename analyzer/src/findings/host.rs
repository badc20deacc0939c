//! Calls that keep the host from launching work: waits, blocking copies, builds and allocations.

use std::collections::VecDeque;

use super::stake::{Case, Stake};
use super::{Finding, Step};
use crate::catalog::Role;
use crate::report::occupancy::Cause;
use crate::rows::{Allocation, Call, Operation, Task};
use crate::text::units::{count, counted};
use crate::timeline::Timeline;

/// A wait that returns this soon, with nothing launched since the last, had nothing to wait for.
const PROMPT_NS: i64 = 50_000;
/// The host's and the device's times may disagree by about this much.
const SLACK_NS: i64 = 10_000;
/// Fewer blocking copies or frees than this may be only the program's setting up.
const HABIT: u64 = 20;
const REPEATED_WAITS: u64 = 5;
const REPEATED_BUILDS: u64 = 3;
const MAX_BLOCKS: usize = 8;

pub struct Host {
    processes: Vec<Process>,
    waits: Stake,
    needless_waits: u64,
    blocking_copies: Stake,
    builds: Stake,
    allocations: Stake,
    frees: u64,
}

#[derive(Clone, Default)]
struct Process {
    /// From the start of its first kernel to the end of its last operation.
    first_kernel: Option<i64>,
    busy_until: i64,
    /// By name: whether it has run that kernel.
    has_run: Vec<bool>,
    launched_since_wait: bool,
    /// The one before the next operation, and any that began after that was launched.
    blocks: VecDeque<Block>,
    /// These count once more work follows, so that the program's ending does not.
    needless_waits: Calls,
    builds: Calls,
    allocations: Calls,
    frees: u64,
}

/// A stretch during which the process stood waiting for a device.
#[derive(Clone, Copy)]
struct Block {
    length: i64,
    end: i64,
    /// None for a wait.
    copy: Option<Operation>,
}

#[derive(Clone, Copy, Default)]
struct Calls {
    count: u64,
    time: i64,
    span: (i64, i64),
}

impl Process {
    fn add_block(&mut self, block: Block) {
        self.blocks.drain(..self.blocks.len().saturating_sub(MAX_BLOCKS));
        self.blocks.push_back(block);
    }

    /// The last to end before the operation was launched.
    #[inline]
    fn take_block_before(&mut self, operation: &Operation) -> Option<Block> {
        let launch = operation.launch.get()?;
        std::iter::from_fn(|| self.blocks.pop_front_if(|block| block.end <= launch)).last()
    }
}

impl Calls {
    fn add(&mut self, start: i64, end: i64) {
        self.span = (if self.count == 0 { start } else { self.span.0 }, end);
        (self.count, self.time) = (self.count + 1, self.time.saturating_add(end - start));
    }

    /// Takes the calls, if they came before this operation was launched. They cost only as much of
    /// the gap before it as they explain, since a host that is ahead has time to spare.
    #[inline]
    fn take_before(&mut self, operation: &Operation, unexplained: &mut i64) -> Option<(u64, Case)> {
        let is_due =
            self.count > 0 && self.span.0 <= operation.launch.get().unwrap_or(operation.time);
        is_due.then(|| {
            let Self { count, time, span } = std::mem::take(self);
            let time = time.min(*unexplained);
            *unexplained -= time;
            (count, Case { time, operation: *operation, span })
        })
    }
}

impl Host {
    pub fn new(processes: usize) -> Self {
        Self {
            processes: vec![Process::default(); processes],
            waits: Stake::default(),
            needless_waits: 0,
            blocking_copies: Stake::default(),
            builds: Stake::default(),
            allocations: Stake::default(),
            frees: 0,
        }
    }

    #[inline]
    pub fn call(&mut self, process: usize, call: &Call, role: Role) {
        let process = &mut self.processes[process];
        process.launched_since_wait |= call.launched == 1;
        match (role, call.end.get()) {
            (Role::Wait, Some(end)) => {
                let (length, has_launched) =
                    (end - call.start, std::mem::take(&mut process.launched_since_wait));
                if !has_launched && length < PROMPT_NS {
                    process.needless_waits.add(call.start, end);
                } else {
                    let earlier = process
                        .blocks
                        .pop_back_if(|_| !has_launched)
                        .map_or(0, |block| block.length);
                    process.add_block(Block {
                        length: length.saturating_add(earlier),
                        end,
                        copy: None,
                    });
                }
            }
            (Role::Build, Some(end)) => process.builds.add(call.start, end),
            _ => {}
        }
    }

    pub fn allocation(&mut self, process: usize, allocation: &Allocation) {
        let process = &mut self.processes[process];
        if process.first_kernel.is_some() {
            process.allocations.add(allocation.start, allocation.end);
            process.frees += u64::from(allocation.freed);
        }
    }

    /// Returns how much of the gap before it is left for other rules to explain. A kernel's first
    /// launch gives none: runtimes then load or compile it, in calls that we do not see.
    #[inline]
    pub fn operation(&mut self, process: usize, step: &Step) -> Option<i64> {
        let (operation, process) = (step.operation, &mut self.processes[process]);
        let mut unexplained = step.gap.map_or(0, |gap| gap.length());
        let mut is_first = false;
        if let Some(kernel) = step.activity.task.kernel() {
            let name = kernel.name as usize;
            process.first_kernel.get_or_insert(operation.time);
            if process.has_run.len() <= name {
                process.has_run.resize(name + 1, false);
            }
            let has_run = std::mem::replace(&mut process.has_run[name], true);
            if let Some((count, case)) = process.builds.take_before(operation, &mut unexplained) {
                // A build before a kernel's first launch is one that it needed.
                if has_run {
                    self.builds.add(count, case);
                }
            }
            if !has_run {
                (is_first, unexplained) = (true, 0);
            }
        }
        if let Some((count, case)) = process.allocations.take_before(operation, &mut unexplained) {
            self.frees += std::mem::take(&mut process.frees);
            self.allocations.add(count, case);
        }
        if let Some((count, case)) = process.needless_waits.take_before(operation, &mut unexplained)
        {
            self.needless_waits += count;
            self.waits.add(count, case);
        }
        if let Some(gap) = step.gap.filter(|gap| gap.cause == Cause::Host)
            && let Some(block) = process.take_block_before(operation)
            && block.end + SLACK_NS >= gap.start
        {
            // Had it not stood waiting, the host would have been that much further on.
            let time = unexplained.min(block.length);
            unexplained -= time;
            match block.copy {
                Some(copy) => self.blocking_copies.add(0, Case { time, ..Case::of(&copy) }),
                None => self
                    .waits
                    .add(1, Case { time, operation: *operation, span: (gap.start, gap.end) }),
            }
        }
        let end = operation.time + operation.duration;
        process.busy_until = process.busy_until.max(end);
        if let Task::Transfer(transfer) = &step.activity.task
            && transfer.crosses_the_bus()
            && let (Some(launch), Some(returned)) =
                (operation.launch.get(), operation.returned.get())
            && returned >= end
        {
            self.blocking_copies.add(1, Case::of(operation));
            process.add_block(Block {
                length: returned - launch,
                end: returned,
                copy: Some(*operation),
            });
        }
        (!is_first).then_some(unexplained)
    }

    pub fn working_span(&self, process: usize) -> Option<(i64, i64)> {
        Some((self.processes[process].first_kernel?, self.processes[process].busy_until))
    }

    pub fn finish(self, timeline: &Timeline) -> impl Iterator<Item = Finding> {
        let (needless, draining) = (self.needless_waits, self.waits.count - self.needless_waits);
        let waits = [
            (draining > 0).then(|| {
                format!("{} left a device with nothing to run", counted(draining, "wait"))
            }),
            (needless > 0)
                .then(|| format!("{} had nothing to wait for", counted(needless, "wait"))),
        ];
        let findings = [
            self.waits.finding(timeline, "waits", REPEATED_WAITS,
                waits.into_iter().flatten().collect::<Vec<_>>().join(", and ") + ".",
                "Wait once after many launches, or for an older event while newer work runs. In PyTorch, .item(), .cpu() and printing a tensor all wait."),
            self.blocking_copies.finding(timeline, "blocking_copies", HABIT,
                format!("The host stood still during {} copies, and could launch nothing.", count(self.blocking_copies.count)),
                "Copy asynchronously, from pinned memory, and wait only where the data is needed."),
            self.builds.finding(timeline, "builds_in_loop", REPEATED_BUILDS,
                format!("{} or module loads came before kernels that had run already.", counted(self.builds.count, "build")),
                "Build once and keep the kernel. Pass what varies as arguments, and give a JIT compiler fewer distinct shapes."),
            self.allocations.finding(timeline, "allocation_churn", HABIT,
                format!("Memory was allocated {} times and freed {} times between launches.", count(self.allocations.count - self.frees), count(self.frees)),
                "Allocate before the loop and reuse the memory, or take it from a pool.").filter(|_| self.frees >= HABIT),
        ];
        findings.into_iter().flatten()
    }
}
