//! What Linux counts for every process. For a CPU device these are the device's counters.

use gpuprof_bindings::linux::cpu_time_ns;
use gpuprof_format::catalog::{Counter, CounterKind, Scope};
use procfs::process::Process;
use rustix::time::{ClockId, clock_getres};

use crate::{Reading, Source, Stop};

/// The processor time, page faults and resident memory of a process. It needs no privileges.
pub struct ProcessSource {
    pid: u32,
    /// Holds the process's folder open, so a later process with its pid is not taken for it.
    process: Process,
}

impl ProcessSource {
    /// The names of its counters.
    pub const NAMES: [&str; 3] = ["cpu.time_ns", "cpu.page_faults", "cpu.rss_bytes"];

    /// None if there is no such process.
    pub fn new(pid: u32) -> Option<Self> {
        Process::new(pid as i32).ok().map(|process| Self { pid, process })
    }

    /// When the process started, in the units of `/proc`.
    pub fn start_time(&self) -> Option<u64> {
        self.process.stat().ok().map(|stat| stat.starttime)
    }
}

impl Source for ProcessSource {
    fn scope(&self) -> Scope {
        Scope::Process(self.pid)
    }

    fn counters(&self) -> Vec<Counter> {
        // The time of a running thread is brought up to date at each scheduler tick.
        let tick_ns = clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64;
        let total = CounterKind::Cumulative { wrap_bits: 64 };
        let details =
            [("ns", total, tick_ns), ("faults", total, 0), ("bytes", CounterKind::Gauge, 0)];
        let counter = |(name, (unit, kind, period_ns)): (&str, (&str, _, _))| Counter {
            name: name.into(),
            unit: unit.into(),
            scale: 1.0,
            kind,
            period_ns,
        };
        Self::NAMES.into_iter().zip(details).map(counter).collect()
    }

    fn read(&mut self, _last: bool) -> Result<Vec<Reading>, Stop> {
        let time = cpu_time_ns(self.pid);
        // Read second, since its success shows that the pid was still this process's.
        let stat = self.process.stat().map_err(|_| Stop::Gone)?;
        let resident = (stat.rss > 0).then(|| stat.rss * procfs::page_size());
        Ok(vec![Reading::now(vec![time, Some(stat.minflt + stat.majflt), resident])])
    }
}
