//! Counts events around a piece of work. Name them as arguments, or take the CPU's defaults.
//!
//!     cargo run --release --example event_set cpu.task_clock_ns gpu.energy_j

use gpuprof_counters::Result;
use gpuprof_counters::events::{EventSet, Events};

/// Kernels that are launched here are counted too.
fn work() {
    std::hint::black_box(vec![1_u8; 64 << 20]);
}

pub fn count(names: &[String]) -> Result<Vec<String>> {
    let events = Events::new();
    let mut set = EventSet::new();
    for name in names {
        set.add(&events.named(name)?)?;
    }

    set.start()?;
    work();
    let values = set.stop()?.to_vec();

    let counted = set.events().iter().zip(values);
    Ok(counted
        .map(|(event, value)| format!("{} {value} {}", event.name(), event.counter().unit))
        .collect())
}

fn main() -> std::result::Result<(), String> {
    let mut names: Vec<_> = std::env::args().skip(1).collect();
    if names.is_empty() {
        names = vec!["cpu.task_clock_ns".into(), "cpu.minor_faults".into()];
    }
    println!("{}", count(&names).map_err(|error| error.message)?.join("\n"));
    Ok(())
}
