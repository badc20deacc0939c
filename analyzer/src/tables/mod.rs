//! The tables, defined once for every format. `docs/tables.md` explains their columns.

mod frame;

use anyhow::Result;
use gpuprof_format::catalog::{DeviceKind, split_function_id};
use gpuprof_format::record::Kernel;

use crate::join::{self, Measured, Value};
use crate::rows::{Operation, Task, direction_name};
use crate::selection::Selection;
use crate::statistics::{KernelStatistics, KernelTallies, Times};
use crate::timeline::{Owner, Timeline};
pub use frame::Sink;
use frame::{Columns, emit};

const BATCH_ROWS: usize = 16_384;
/// Rows with long names come in smaller batches, to keep within this.
const BATCH_TEXT_BYTES: usize = 32 << 20;

pub struct Table {
    pub name: &'static str,
    /// How many spooled rows it reads.
    pub cost: fn(&Timeline) -> u64,
    pub emit: fn(&Selection, &mut Sink) -> Result<()>,
}

pub const TABLES: [Table; 8] = [
    Table { name: "kernels", cost: Timeline::operation_count, emit: kernels },
    Table { name: "copies", cost: Timeline::operation_count, emit: copies },
    Table { name: "allocations", cost: |timeline| timeline.allocations.len(), emit: allocations },
    Table { name: "calls", cost: |timeline| timeline.calls.len(), emit: calls },
    Table { name: "markers", cost: |timeline| timeline.markers.len(), emit: markers },
    Table {
        name: "samples",
        cost: |timeline| timeline.samples.iter().map(|samples| samples.len()).sum(),
        emit: samples,
    },
    Table { name: "agents", cost: |_| 0, emit: agents },
    Table { name: "kernel_stats", cost: Timeline::operation_count, emit: kernel_stats },
];

fn batch_rows(timeline: &Timeline) -> usize {
    let longest_name =
        timeline.catalog.kernel_names.values().iter().map(|name| name.len()).max().unwrap_or(0);
    (BATCH_TEXT_BYTES / (1 + longest_name + timeline.paths.longest())).clamp(1, BATCH_ROWS)
}

/// Sampled values are estimates, which more digits would only make look better than they are.
fn rounded(value: Option<Value>) -> Option<f64> {
    const STEPS: f64 = 1e6;
    value.map(|value| {
        if value.amount.abs() < STEPS {
            (value.amount * STEPS).round() / STEPS
        } else {
            value.amount.round()
        }
    })
}

fn thread_columns<R>(columns: &mut Columns<R>, timeline: &Timeline, thread: impl Fn(&R) -> u32) {
    columns.integer("pid", |row| Some(timeline.threads[thread(row)].pid));
    columns.integer("tid", |row| timeline.threads[thread(row)].tid);
}

/// The columns that kernels and copies share, from `api` to `duration_ns`.
fn operation_columns<R>(
    columns: &mut Columns<R>,
    timeline: &Timeline,
    operation: impl Fn(&R) -> &Operation,
) {
    let catalog = &timeline.catalog;
    let activity = |row: &R| timeline.activity(operation(row));
    columns.text("api", |row| catalog.api_name(activity(row).api));
    columns.text("host", |_| Some(&catalog.run.host));
    columns.integer("rank", |row| catalog.rank(timeline.threads[operation(row).thread].process));
    thread_columns(columns, timeline, |row| operation(row).thread);
    columns.text("agent", |row| catalog.agents.label(activity(row).agent));
    columns.integer("queue", |row| Some(operation(row).queue + 1));
    columns.integer("correlation_id", |row| operation(row).correlation());
    columns.text("status", |row| Some(operation(row).status().name()));
    columns.integer("launch_ns", |row| operation(row).launch.get());
    columns.integer("submit_ns", |row| operation(row).submit());
    columns.integer("start_ns", |row| operation(row).start());
    columns.integer("end_ns", |row| operation(row).end());
    columns.integer("duration_ns", |row| operation(row).duration());
}

fn origin_columns<R>(
    columns: &mut Columns<R>,
    timeline: &Timeline,
    operation: impl Fn(&R) -> &Operation,
) {
    columns.integer("graph_id", |row| Some(operation(row).graph).filter(|&graph| graph != 0));
    columns.text("marker", |row| timeline.paths.text(operation(row).marker));
    columns.boolean("marker_inferred", |row| {
        operation(row).marker.node().map(|_| operation(row).marker.is_inferred())
    });
}

fn kernels(selection: &Selection, sink: &mut Sink) -> Result<()> {
    let timeline = selection.timeline;
    let kernel = |row: &Measured| timeline.activity(&row.operation).task.kernel();
    emit(
        selection.measured_operations().filter(|row| kernel(row).is_some()),
        batch_rows(timeline),
        sink,
        |columns| {
            columns.text("name", |row| Some(timeline.name(&row.operation)));
            operation_columns(columns, timeline, |row| &row.operation);
            for (prefix, size) in DIMENSIONS {
                for (axis, suffix) in ["x", "y", "z"].into_iter().enumerate() {
                    columns.integer(&format!("{prefix}_{suffix}"), |row| size(kernel(row)?, axis));
                }
            }
            columns.integer("shared_bytes", |row| kernel(row)?.shared_bytes);
            columns.integer("registers", |row| kernel(row)?.registers);
            origin_columns(columns, timeline, |row| &row.operation);
            columns.boolean("distorted", |_| Some(timeline.catalog.distorted));
            for (index, counter) in join::counters(timeline).into_iter().enumerate() {
                columns.float(&counter.name, |row| rounded(row.values[index]));
            }
            columns.text("counter_quality", |row| {
                row.values
                    .iter()
                    .flatten()
                    .map(|value| value.quality)
                    .max()
                    .map(|quality| quality.name())
            });
        },
    )
}

/// A kernel's size along an axis, if it is known.
type Dimension = fn(&Kernel, usize) -> Option<u64>;

pub const DIMENSIONS: [(&str, Dimension); 3] = [
    ("grid", |kernel, axis| Some(global(kernel, axis)?.div_ceil(block(kernel, axis)?))),
    ("block", block),
    ("global", global),
];

fn block(kernel: &Kernel, axis: usize) -> Option<u64> {
    Some(kernel.block[axis].into()).filter(|&size| size != 0)
}

fn global(kernel: &Kernel, axis: usize) -> Option<u64> {
    (kernel.global != [0; 3]).then_some(kernel.global[axis])
}

fn copies(selection: &Selection, sink: &mut Sink) -> Result<()> {
    let timeline = selection.timeline;
    let rows =
        selection.operations().filter_map(|operation| match timeline.activity(&operation).task {
            Task::Transfer(transfer) => Some((operation, transfer)),
            Task::Kernel(_) => None,
        });
    emit(rows, batch_rows(timeline), sink, |columns| {
        columns.text("direction", |(_, transfer)| Some(direction_name(transfer.direction)));
        columns.integer("bytes", |(_, transfer)| transfer.bytes);
        columns
            .text("source_agent", |(_, transfer)| timeline.catalog.agents.label(transfer.source));
        columns.text("destination_agent", |(_, transfer)| {
            timeline.catalog.agents.label(transfer.destination)
        });
        columns.text("host_memory", |(_, transfer)| transfer.host_memory());
        operation_columns(columns, timeline, |(operation, _)| operation);
        origin_columns(columns, timeline, |(operation, _)| operation);
    })
}

fn allocations(selection: &Selection, sink: &mut Sink) -> Result<()> {
    let timeline = selection.timeline;
    emit(selection.allocations(), BATCH_ROWS, sink, |columns| {
        columns.text("operation", |row| Some(if row.freed == 0 { "alloc" } else { "free" }));
        columns.integer("bytes", |row| Some(row.bytes));
        columns.text("address", |row| Some(format!("{:#x}", row.address)));
        columns.text("kind", |row| Some(row.kind_name()));
        columns.text("agent", |row| timeline.catalog.agents.label(row.agent()));
        thread_columns(columns, timeline, |row| row.thread);
        columns.integer("correlation_id", |row| Some(row.correlation));
        columns.integer("start_ns", |row| Some(row.start));
        columns.integer("end_ns", |row| Some(row.end));
    })
}

fn calls(selection: &Selection, sink: &mut Sink) -> Result<()> {
    let timeline = selection.timeline;
    emit(selection.calls(), BATCH_ROWS, sink, |columns| {
        columns.text("name", |row| Some(timeline.catalog.function_name(row.function)));
        columns.text("api", |row| timeline.catalog.api_name(split_function_id(row.function).0));
        thread_columns(columns, timeline, |row| row.thread);
        columns.integer("correlation_id", |row| Some(row.correlation));
        columns.integer("result", |row| row.end.get().map(|_| row.result));
        columns.integer("start_ns", |row| Some(row.start));
        columns.integer("end_ns", |row| row.end.get());
        columns.integer("duration_ns", |row| Some(row.end.get()? - row.start));
    })
}

fn markers(selection: &Selection, sink: &mut Sink) -> Result<()> {
    let timeline = selection.timeline;
    emit(selection.markers(), BATCH_ROWS, sink, |columns| {
        columns.text("name", |row| Some(&*timeline.paths.texts[row.text]));
        columns.text("domain", |row| Some(&*timeline.paths.texts[row.domain]));
        thread_columns(columns, timeline, |row| row.thread);
        columns.integer("depth", |row| Some(row.depth));
        columns.integer("start_ns", |row| Some(row.start));
        columns.integer("end_ns", |row| row.end.get());
    })
}

fn samples(selection: &Selection, sink: &mut Sink) -> Result<()> {
    let timeline = selection.timeline;
    let rows = timeline.catalog.series.iter().enumerate().flat_map(|(index, series)| {
        let owner = timeline.owner(series);
        selection.samples(index).map(move |sample| (&series.counter, owner, sample))
    });
    emit(rows, BATCH_ROWS, sink, |columns| {
        columns.text("counter", |(counter, ..)| Some(&counter.name));
        columns.text("agent", |&(_, owner, _)| {
            if let Owner::Agent(agent) = owner {
                timeline.catalog.agents.label(agent)
            } else {
                None
            }
        });
        columns.integer(
            "pid",
            |&(_, owner, _)| if let Owner::Process(pid) = owner { Some(pid) } else { None },
        );
        columns.integer("time_ns", |(.., sample)| Some(sample.time));
        columns.float("value", |(counter, _, sample)| Some(sample.raw as f64 * counter.scale));
        columns.text("unit", |(counter, ..)| Some(&counter.unit));
    })
}

fn agents(selection: &Selection, sink: &mut Sink) -> Result<()> {
    let catalog = &selection.timeline.catalog;
    emit(catalog.agents.all().iter().zip(0_u32..), BATCH_ROWS, sink, |columns| {
        columns.text("agent", |(agent, _)| Some(&agent.label));
        columns.text("type", |(agent, _)| {
            Some(match agent.device.kind {
                DeviceKind::Cpu => "CPU",
                DeviceKind::Gpu => "GPU",
                DeviceKind::Accelerator => "ACCELERATOR",
            })
        });
        columns.text("name", |(agent, _)| Some(&agent.device.name));
        columns.text("vendor", |(agent, _)| Some(&agent.device.vendor));
        columns.text("host", |_| Some(&catalog.run.host));
        columns
            .integer("absolute_index", |&(agent, index)| Some(agent.device.node.unwrap_or(index)));
        columns.integer("relative_index", |&(_, index)| Some(index));
        columns.integer("type_relative_index", |(agent, _)| Some(agent.index_in_kind));
        columns.text("pci_address", |(agent, _)| agent.device.bus.as_ref());
        columns.integer("memory_bytes", |(agent, _)| agent.device.memory_bytes);
    })
}

fn kernel_stats(selection: &Selection, sink: &mut Sink) -> Result<()> {
    let timeline = selection.timeline;
    let mut tallies = KernelTallies::new(timeline);
    selection.measured_operations().for_each(|measured| tallies.add(&measured));
    emit(tallies.finish().into_iter(), batch_rows(timeline), sink, |columns| {
        columns.text("name", |row: &KernelStatistics| Some(row.name));
        columns.integer("calls", |row| Some(row.calls));
        columns.integer("timed_calls", |row| Some(row.timed_calls));
        let mut time =
            |name, value: fn(Times) -> i64| columns.integer(name, |row| row.times.map(value));
        time("total_ns", |times| times.total);
        time("mean_ns", |times| times.mean);
        time("min_ns", |times| times.min);
        time("median_ns", |times| times.median);
        time("p99_ns", |times| times.p99);
        time("max_ns", |times| times.max);
        columns.float("percent", |row| row.times.map(|times| (times.percent * 1e4).round() / 1e4));
        for (index, counter) in join::counters(timeline).into_iter().enumerate() {
            columns.float(&counter.name, |row| rounded(row.counters[index]));
            columns.text(&format!("{}_quality", counter.name), |row| {
                row.counters[index].map(|value| value.quality.name())
            });
        }
    })
}
