//! How much memory each device has allocated, over time.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::selection::Selection;

/// A device's allocated memory from this time on.
#[derive(Clone, Copy)]
pub struct Level {
    pub time: i64,
    pub agent: Option<u32>,
    pub bytes: u64,
}

/// Shows `visit` the levels that the selection starts with, and each change within it.
pub fn levels(selection: &Selection, mut visit: impl FnMut(Level)) {
    let timeline = selection.timeline;
    let ended = timeline.catalog.processes.iter().filter(|(_, process)| !process.alive);
    let mut endings = ended.map(|(&id, process)| (process.last_seen, id)).sorted().peekable();
    let mut ledger = Ledger::default();
    let mut window_reached = false;
    let mut report_start = |ledger: &Ledger, visit: &mut dyn FnMut(Level)| {
        if !std::mem::replace(&mut window_reached, true) {
            let time = (*selection.window.start()).max(0);
            ledger
                .totals
                .iter()
                .sorted()
                .for_each(|(&agent, &bytes)| visit(Level { time, agent, bytes }));
        }
    };
    for row in timeline
        .allocations
        .iter()
        .filter(|row| !row.is_pinned())
        .take_while(|row| row.end <= *selection.window.end())
    {
        if row.end >= *selection.window.start() {
            report_start(&ledger, &mut visit);
        }
        let mut report = |ledger: &Ledger, time, agent| {
            if selection.window.contains(&time) {
                visit(Level { time, agent, bytes: ledger.totals[&agent] });
            }
        };
        // What a process never frees goes with it.
        while let Some((time, process)) = endings.next_if(|&(time, _)| time < row.end) {
            ledger.drop_process(process).into_iter().for_each(|agent| report(&ledger, time, agent));
        }
        let process = timeline.threads[row.thread].process;
        ledger.change(process, row.address, row.agent(), (row.freed == 0).then_some(row.bytes));
        report(&ledger, row.end, row.agent());
    }
    report_start(&ledger, &mut visit);
}

#[derive(Default)]
struct Ledger {
    /// By process and address: the agent and the size.
    blocks: FxHashMap<u32, FxHashMap<u64, (Option<u32>, u64)>>,
    totals: FxHashMap<Option<u32>, u64>,
}

impl Ledger {
    /// A free whose allocation was not seen changes nothing.
    fn change(&mut self, process: u32, address: u64, agent: Option<u32>, allocated: Option<u64>) {
        let blocks = self.blocks.entry(process).or_default();
        let gone = match allocated {
            Some(bytes) => blocks.insert(address, (agent, bytes)),
            None => blocks.remove(&address),
        };
        let total = self.totals.entry(agent).or_default();
        *total = total.saturating_add(allocated.unwrap_or(0));
        gone.into_iter().for_each(|block| self.subtract(block));
    }

    /// Returns the agents whose totals changed.
    fn drop_process(&mut self, process: u32) -> Vec<Option<u32>> {
        let blocks = self.blocks.remove(&process).unwrap_or_default();
        blocks.values().for_each(|&block| self.subtract(block));
        blocks.values().map(|&(agent, _)| agent).unique().collect()
    }

    fn subtract(&mut self, (agent, bytes): (Option<u32>, u64)) {
        self.totals.entry(agent).and_modify(|total| *total = total.saturating_sub(bytes));
    }
}
