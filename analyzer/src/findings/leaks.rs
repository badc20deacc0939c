//! Memory that keeps growing. Pools never free either, but they stop growing once they are warm.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Evidence, Finding};
use crate::rows::Allocation;
use crate::text::units::{bytes, counted};
use crate::timeline::Timeline;

const LEAST_BLOCKS: usize = 16;
const LEAST_BYTES: u64 = 1 << 20;
/// The blocks must date from this many tenths of the time that the process worked.
const LEAST_TENTHS: usize = 7;

/// The blocks that are allocated, by process and address.
#[derive(Default)]
pub struct Leaks(FxHashMap<(usize, u64), Allocation>);

impl Leaks {
    pub fn allocation(&mut self, process: usize, allocation: &Allocation, is_selected: bool) {
        if allocation.freed == 0 && is_selected {
            self.0.insert((process, allocation.address), *allocation);
        } else {
            self.0.remove(&(process, allocation.address));
        }
    }

    pub fn finish(
        self,
        timeline: &Timeline,
        working_span: impl Fn(usize) -> Option<(i64, i64)>,
    ) -> Option<Finding> {
        let by_process =
            self.0.into_iter().map(|((process, _), block)| (process, block)).into_group_map();
        let growing = by_process.into_iter().filter_map(|(process, mut blocks)| {
            let (first, last) = working_span(process)?;
            blocks.retain(|block| (first..last).contains(&block.end));
            let tenths = blocks
                .iter()
                .map(|block| (block.end - first) / ((last - first) / 10 + 1))
                .unique()
                .count();
            (blocks.len() >= LEAST_BLOCKS && tenths >= LEAST_TENTHS).then_some(blocks)
        });
        let blocks = growing.flatten().collect_vec();
        let total = blocks.iter().map(|block| block.bytes).fold(0, u64::saturating_add);
        let (&size, &times) = blocks
            .iter()
            .counts_by(|block| block.bytes)
            .iter()
            .max_by_key(|&(size, &times)| (size.saturating_mul(times as u64), *size))?;
        let (first, last) = blocks
            .iter()
            .filter(|block| block.bytes == size)
            .minmax_by_key(|block| block.end)
            .into_option()?;
        (total >= LEAST_BYTES).then(|| Finding {
            rule: "never_freed",
            at_stake: None,
            percent: None,
            what: format!(
                "Memory grew all through the run: {} in {} were never freed, among them {} of {}.",
                bytes(total), counted(blocks.len() as u64, "block"), counted(times as u64, "block"), bytes(size)
            ),
            advice: "Free what each iteration allocates, before a longer run fills the device. The allocations table has each block.",
            evidence: Evidence { agent: first.agent(), ..Evidence::on_thread(timeline, first.thread, (first.start, last.end)) },
        })
    }
}
