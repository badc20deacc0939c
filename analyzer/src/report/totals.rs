//! Plain counts of copies, calls and statuses.

use std::collections::BTreeMap;

use gpuprof_format::record::Direction;

use crate::rows::{Activity, Call, Operation, Status, Task};
use crate::timeline::Timeline;

pub struct Totals {
    /// By direction and kind of host memory.
    pub transfers: BTreeMap<(Direction, Option<&'static str>), Transfers>,
    /// By function.
    pub calls: Vec<Calls>,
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

#[derive(Clone, Default)]
pub struct Calls {
    pub count: u64,
    pub errors: u64,
    pub time: i64,
}

pub struct Unfinished {
    pub oldest: Operation,
    pub count: u64,
}

impl Totals {
    pub fn new(timeline: &Timeline) -> Self {
        Self {
            transfers: BTreeMap::new(),
            calls: vec![Calls::default(); timeline.catalog.functions.all().len()],
            by_status: Default::default(),
            unfinished: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn add_call(&mut self, call: &Call) {
        if let Some(end) = call.end.get() {
            let calls = &mut self.calls[usize::from(call.function)];
            calls.count += 1;
            calls.errors += u64::from(call.result != 0);
            calls.time = calls.time.saturating_add(end - call.start);
        }
    }

    #[inline]
    pub fn add(&mut self, operation: &Operation, activity: &Activity) {
        self.by_status[operation.status() as usize] += 1;
        if let Task::Transfer(transfer) = &activity.task {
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
