//! Copies that are slow by their size or by their memory.

use super::stake::{Case, Stake};
use super::{Finding, Step};
use crate::rows::{Task, moves_data};
use crate::text::units::{bytes, count};
use crate::timeline::Timeline;

/// Unlike the other rule here, it has none of the idle time at stake.
pub const PAGEABLE: &str = "pageable_copies";

const SMALL_BYTES: u64 = 64 << 10;
const LEAST_SMALL: u64 = 100;
/// A longer gap before a small copy is not the copy's doing.
const CALL_GAP_NS: i64 = 50_000;
/// One upload and one download are not worth the time that pinning takes.
const LEAST_PAGEABLE: u64 = 5;

#[derive(Default)]
pub struct Copies {
    small: Stake,
    pageable: Stake,
}

impl Copies {
    #[inline]
    pub fn operation(&mut self, step: &Step) {
        let Task::Transfer(transfer) = &step.activity.task else { return };
        let case = Case::of(step.operation);
        if moves_data(transfer.direction) && transfer.bytes.is_some_and(|bytes| bytes < SMALL_BYTES)
        {
            let gap = step.gap.map_or(0, |gap| gap.length().min(CALL_GAP_NS));
            self.small.add(1, Case { time: case.time + gap, ..case });
        }
        if transfer.crosses_the_bus() && transfer.pinned == Some(false) {
            self.pageable.add(1, case);
        }
    }

    pub fn finish(self, timeline: &Timeline) -> impl Iterator<Item = Finding> {
        let findings = [
            self.small.finding(timeline, "small_copies", LEAST_SMALL,
                format!("{} copies or fills were each under {}.", count(self.small.count), bytes(SMALL_BYTES)),
                "Gather the pieces into one buffer and copy that, or keep them on the device."),
            self.pageable.finding(timeline, PAGEABLE, LEAST_PAGEABLE,
                format!("{} copies used pageable memory, which the driver moves through a buffer of its own.", count(self.pageable.count)),
                "Use pinned memory: cudaMallocHost, hipHostMalloc, or pin_memory=True in PyTorch."),
        ];
        findings.into_iter().flatten()
    }
}
