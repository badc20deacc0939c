//! Translates one trace's ids and ticks into the numbers and times of the whole timeline.

use std::ops::Range;

use gpuprof_format::catalog::split_function_id;
use gpuprof_format::clock::Ticks;
use gpuprof_format::read::Timebase;
use rustc_hash::FxHashMap;

pub struct Ids {
    /// The index of the trace.
    pub trace: u32,
    /// The agent that stands for its machine.
    pub host_agent: u32,
    pub(super) timebase: Timebase,
    pub(super) offset: i64,
    pub(super) processes: FxHashMap<u32, u32>,
    pub(super) agents: FxHashMap<u32, u32>,
    pub(super) names: FxHashMap<u32, u32>,
    pub(super) codes: FxHashMap<u32, u32>,
    pub(super) graphs: FxHashMap<u32, u32>,
    pub(super) series: FxHashMap<u32, usize>,
    /// By the id of an API.
    pub(super) functions: Vec<Range<u16>>,
}

impl Ids {
    #[inline]
    pub fn time(&self, tick: Ticks) -> i64 {
        (self.timebase.ns(tick) + self.offset).min(Timebase::LIMIT_NS)
    }

    pub fn process(&self, id: u32) -> Option<u32> {
        self.processes.get(&id).copied()
    }

    pub fn agent(&self, device: u32) -> Option<u32> {
        self.agents.get(&device).copied()
    }

    pub fn kernel_name(&self, id: u32) -> u32 {
        self.names.get(&id).copied().unwrap_or(0)
    }

    pub fn kernel_code(&self, name_id: u32) -> Option<u32> {
        self.codes.get(&name_id).copied()
    }

    /// Counts from 1; 0 if it is not known.
    pub fn graph(&self, id: u32) -> u32 {
        self.graphs.get(&id).copied().unwrap_or(0)
    }

    pub fn series(&self, id: u32) -> Option<usize> {
        self.series.get(&id).copied()
    }

    #[inline]
    pub fn function(&self, id: u16) -> u16 {
        let (api, index) = split_function_id(id);
        let numbers = self.functions.get(usize::from(api));
        numbers.and_then(|numbers| numbers.clone().nth(index.into())).unwrap_or(0)
    }
}
