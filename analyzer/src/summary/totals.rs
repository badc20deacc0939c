//! Everything that the summary counts, in one pass over each kind of row.

use std::collections::BTreeMap;

use gpuprof_format::record::Direction;
use rustc_hash::FxHashMap;

use crate::memory;
use crate::rows::{Operation, Status, Task};
use crate::selection::Selection;
use crate::statistics::{KernelStatistics, KernelTallies};

pub struct Totals<'a> {
    pub kernels: Vec<KernelStatistics<'a>>,
    /// By direction and kind of host memory.
    pub transfers: BTreeMap<(Direction, Option<&'static str>), Transfers>,
    pub devices: BTreeMap<Option<u32>, DeviceUse>,
    /// By function.
    pub calls: FxHashMap<u16, Calls>,
    pub by_status: [u64; Status::ALL.len()],
    /// By queue.
    pub unfinished: BTreeMap<u32, Unfinished>,
}

#[derive(Default)]
pub struct Transfers {
    pub count: u64,
    pub bytes: u64,
    /// Of those that have both a size and device times.
    pub timed_bytes: u64,
    pub time: Option<i64>,
}

#[derive(Default)]
pub struct DeviceUse {
    pub kernels: u64,
    /// The time during which it ran anything.
    pub busy: i64,
    /// From the start of its first timed operation to the end of its last.
    pub span: Option<(i64, i64)>,
    pub peak_memory: u64,
}

#[derive(Default)]
pub struct Calls {
    pub count: u64,
    pub errors: u64,
    pub time: i64,
}

pub struct Unfinished {
    pub oldest: Operation,
    pub count: u64,
}

impl<'a> Totals<'a> {
    pub fn new(selection: &Selection<'a>) -> Self {
        let timeline = selection.timeline;
        timeline.progress().stage("summarizing", timeline.operation_count() + timeline.calls.len());
        let mut totals = Self {
            kernels: Vec::new(),
            transfers: BTreeMap::new(),
            devices: BTreeMap::new(),
            calls: FxHashMap::default(),
            by_status: Default::default(),
            unfinished: BTreeMap::new(),
        };
        let mut kernels = KernelTallies::new(timeline);
        for measured in selection.measured_operations() {
            kernels.add(&measured);
            totals.add(selection, &measured.operation);
        }
        totals.kernels = kernels.finish();
        for call in selection.calls() {
            if let Some(end) = call.end.get() {
                let calls = totals.calls.entry(call.function).or_default();
                calls.count += 1;
                calls.errors += u64::from(call.result != 0);
                calls.time = calls.time.saturating_add(end - call.start);
            }
        }
        memory::levels(selection, |level| {
            let device = totals.devices.entry(level.agent).or_default();
            device.peak_memory = device.peak_memory.max(level.bytes);
        });
        totals
    }

    fn add(&mut self, selection: &Selection, operation: &Operation) {
        let activity = selection.timeline.activity(operation);
        self.by_status[operation.status() as usize] += 1;
        let device = self.devices.entry(activity.agent).or_default();
        if let Some(end) = operation.end() {
            let (start, end) =
                (operation.time.max(*selection.window.start()), end.min(*selection.window.end()));
            let (_, busy_until) = device.span.get_or_insert((start, start));
            device.busy += (end - start.max(*busy_until)).max(0);
            *busy_until = end.max(*busy_until);
        }
        match activity.task {
            Task::Kernel(_) => device.kernels += 1,
            Task::Transfer(transfer) => {
                let transfers =
                    self.transfers.entry((transfer.direction, transfer.host_memory())).or_default();
                let bytes = transfer.bytes.unwrap_or(0);
                transfers.count += 1;
                transfers.bytes = transfers.bytes.saturating_add(bytes);
                if let Some(duration) = operation.duration() {
                    transfers.timed_bytes = transfers.timed_bytes.saturating_add(bytes);
                    transfers.time = Some(transfers.time.unwrap_or(0).saturating_add(duration));
                }
            }
        }
        if operation.status() == Status::Unfinished {
            let unfinished = self
                .unfinished
                .entry(operation.queue)
                .or_insert(Unfinished { oldest: *operation, count: 0 });
            unfinished.count += 1;
            // The operations of one launch have one time.
            if (operation.time, operation.part) < (unfinished.oldest.time, unfinished.oldest.part) {
                unfinished.oldest = *operation;
            }
        }
    }
}
