//! The text that `gpuprof-analyze` prints by default.

mod in_flight;
mod totals;
pub mod units;

use std::cmp::Reverse;
use std::path::Path;

use comfy_table::{CellAlignment, Table};
use gpuprof_format::catalog::DeviceKind;
use gpuprof_format::record::Direction;
use itertools::Itertools;

use crate::join::{self, Quality};
use crate::rows::{Status, direction_name};
use crate::selection::Selection;
use crate::statistics::{KernelStatistics, Times};
use crate::timeline::Timeline;
use totals::Totals;
use units::{bandwidth, bytes, count, counted, duration, percent};

const TOP_KERNELS: usize = 15;
const TOP_CALLS: usize = 8;
const NAME_WIDTH: usize = 72;
const UNKNOWN: &str = "-";

pub fn render(selection: &Selection, trace: &Path) -> String {
    let (timeline, totals) = (selection.timeline, Totals::new(selection));
    let sections = [
        ("In flight", in_flight::section(timeline, &totals)),
        ("Warnings", warnings(timeline, &totals)),
        ("No GPU work", no_work(selection, &totals)),
        ("Kernels", kernels(timeline, &totals)),
        ("Copies", copies(&totals)),
        ("Devices", devices(timeline, &totals)),
        ("Host calls", calls(timeline, &totals)),
    ];
    let sections = sections
        .iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(title, text)| format!("\n{title}\n{text}"));
    [heading(timeline, trace)].into_iter().chain(sections).collect()
}

/// The text without anything that a terminal would act on.
pub fn printable(text: &str) -> String {
    let changes_direction =
        |character| matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut safe, character| {
        if character.is_control() || changes_direction(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
        safe
    })
}

/// A name that fits a column. C++ names differ most in their middle, so their noise goes first.
fn short(name: &str) -> String {
    let mut name = printable(name);
    if name.chars().count() > NAME_WIDTH {
        name = ["void ", "at::native::", "(anonymous namespace)::"]
            .iter()
            .fold(name, |name, noise| name.replace(noise, ""));
    }
    match name.char_indices().nth(NAME_WIDTH) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}

fn heading(timeline: &Timeline, trace: &Path) -> String {
    let (catalog, run) = (&timeline.catalog, &timeline.catalog.run);
    let ending = catalog
        .endings
        .last()
        .filter(|_| !timeline.live)
        .map(|&(.., ending)| in_flight::describe(ending));
    let facts = [
        Some(format!("{} on {}", duration(timeline.end), printable(&run.host))),
        timeline.live.then(|| "still being written".into()),
        ending,
        (catalog.processes.len() > 1)
            .then(|| format!("{} traced processes", count(catalog.processes.len() as u64))),
        run.window.as_ref().map(|window| format!("recorded with {}", printable(window))),
    ];
    // The program's folder would crowd out its arguments.
    let program = run.command.iter().take(1).filter_map(|path| path.rsplit('/').next());
    let mut command = program.chain(run.command.iter().skip(1).map(String::as_str));
    format!(
        "{}: {}\n{}\n",
        printable(&trace.to_string_lossy()),
        short(&command.join(" ")),
        facts.into_iter().flatten().join(", ")
    )
}

fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| format!("  {}\n", line.as_ref())).collect()
}

fn warnings(timeline: &Timeline, totals: &Totals) -> String {
    let statuses = [
        (Status::Failed, "failed on the device"),
        (Status::Untimed, "without device times"),
        (Status::Unfinished, "not seen to finish"),
    ];
    let untimed = statuses
        .into_iter()
        .filter(|&(status, _)| totals.by_status[status as usize] > 0)
        .map(|(status, what)| {
            let all = totals.by_status.iter().sum();
            format!(
                "Kernels and copies {what}: {} of {}. Times below leave them out.",
                count(totals.by_status[status as usize]),
                count(all)
            )
        });
    lines(timeline.warnings().iter().map(|warning| printable(warning)).chain(untimed))
}

fn no_work(selection: &Selection, totals: &Totals) -> String {
    let timeline = selection.timeline;
    if !totals.kernels.is_empty() || (!totals.transfers.is_empty() && !selection.is_partial) {
        return String::new();
    }
    if timeline.operation_count() > 0 {
        let all = counted(timeline.operation_count(), "kernel or copy operation");
        return lines([format!(
            "No kernel is within the selection. The whole trace has {all} over {}.",
            duration(timeline.end)
        )]);
    }
    let mut causes = vec!["The trace has no kernels and no copies. Likely causes:"];
    if timeline.catalog.run.window.is_some() {
        causes
            .push("- The capture window never opened, or nothing was launched while it was open.");
    }
    if timeline.catalog.processes.is_empty() {
        causes.extend([
            "- The program never used CUDA or OpenCL: it found no driver (try nvidia-smi or clinfo), or chose the CPU.",
            "- It uses an API that gpuprof does not trace, such as HIP, Level Zero or Vulkan.",
            "- The work ran where gpuprof was not loaded: in a container, on another machine, or in a static or setuid program.",
            "- It opens NVIDIA's OpenCL loader with RTLD_DEEPBIND, or a driver without any loader.",
        ]);
    } else {
        causes.extend([
            "- The program reached a GPU runtime but found no device, failed, or ended before its first launch; --all-calls shows every call and its result.",
            "- The work ran in a process where gpuprof was not loaded, such as a container or a server.",
        ]);
    }
    lines(causes)
}

/// The first column is a name, and the others are numbers.
fn table(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table
        .column_iter_mut()
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    if table.is_empty() {
        String::new()
    } else {
        table.trim_fmt().lines().map(|line| format!(" {line}\n")).collect()
    }
}

fn titles(titles: &[&str]) -> Vec<String> {
    titles.iter().map(|&title| title.into()).collect()
}

fn kernels(timeline: &Timeline, totals: &Totals) -> String {
    // A process's counters say something of its kernels only if they run on its processors.
    let mut agents = totals
        .devices
        .keys()
        .flatten()
        .map(|&agent| &timeline.catalog.agents.all()[agent as usize]);
    let on_cpu = agents.all(|agent| agent.device.kind == DeviceKind::Cpu);
    // Of a GPU's everyday counters only energy is shown, to keep the table narrow.
    let is_relevant = |name: &str| match name.split_once('.') {
        Some(("cpu", _)) => on_cpu,
        Some(("gpu", quantity)) => quantity == "energy_j",
        _ => true,
    };
    let counters = join::counters(timeline)
        .into_iter()
        .enumerate()
        .filter(|(_, counter)| is_relevant(&counter.name))
        .collect_vec();
    let row = |kernel: &KernelStatistics| {
        let time = |value: fn(Times) -> i64| {
            kernel.times.map_or(UNKNOWN.into(), |times| duration(value(times)))
        };
        let share = kernel.times.map_or(UNKNOWN.into(), |times| percent(times.percent));
        let cells = [
            short(kernel.name),
            count(kernel.calls),
            time(|times| times.total),
            share,
            time(|times| times.mean),
            time(|times| times.max),
        ];
        let values = counters.iter().map(|&(index, counter)| {
            kernel.counters[index].map_or(UNKNOWN.into(), |value| {
                let text = match &*counter.unit {
                    "ns" => duration(value.amount as i64),
                    "bytes" | "byte" => bytes(value.amount as u64),
                    unit if unit != "faults" && value.amount < 100.0 => {
                        format!("{:.3}", value.amount)
                    }
                    _ => count(value.amount.round() as u64),
                };
                if value.quality <= Quality::Sampled { text } else { format!("~{text}") }
            })
        });
        cells.into_iter().chain(values).collect_vec()
    };
    let mut header = titles(&["name", "calls", "total", "share", "mean", "max"]);
    header.extend(counters.iter().map(|(_, counter)| printable(&counter.name)));
    let (top, rest) = totals.kernels.split_at(TOP_KERNELS.min(totals.kernels.len()));
    let launches =
        |kernels: &[KernelStatistics]| count(kernels.iter().map(|kernel| kernel.calls).sum());
    let is_rough = |kernel: &KernelStatistics| {
        counters.iter().any(|&(index, _)| {
            kernel.counters[index].is_some_and(|value| value.quality > Quality::Sampled)
        })
    };
    let notes = [
        (!rest.is_empty()).then(|| format!("… and {} with {} of the {} launches; --csv lists them all.", counted(rest.len() as u64, "more kernel"), launches(rest), launches(&totals.kernels))),
        top.iter().any(is_rough).then(|| "~ is a rough share: launches overlapped, or were shorter than the time between samples.".into()),
    ];
    table(header, top.iter().map(row)) + &lines(notes.iter().flatten())
}

fn copies(totals: &Totals) -> String {
    let rows = totals.transfers.iter().map(|(&(direction, host_memory), transfers)| {
        // Whether a mapping moves any data is the driver's secret.
        let moves_data = !matches!(direction, Direction::Map | Direction::Unmap);
        let rate = transfers
            .time
            .filter(|&time| time > 0 && moves_data)
            .map(|time| bandwidth(transfers.timed_bytes, time));
        vec![
            direction_name(direction).to_owned()
                + &host_memory.map(|kind| format!(" ({kind})")).unwrap_or_default(),
            count(transfers.count),
            bytes(transfers.bytes),
            transfers.time.map_or(UNKNOWN.into(), duration),
            rate.unwrap_or(UNKNOWN.into()),
        ]
    });
    table(titles(&["direction", "count", "size", "time", "bandwidth"]), rows)
}

fn devices(timeline: &Timeline, totals: &Totals) -> String {
    let at_least = if timeline.gaps.events_from.is_some() { "at least " } else { "" };
    let rows = totals.devices.iter().map(|(&agent, device)| {
        let active = device.span.map(|(first, last)| last - first);
        vec![
            short(&timeline.catalog.agents.title(agent)),
            count(device.kernels),
            active.map_or(UNKNOWN.into(), |_| duration(device.busy)),
            active.map_or(UNKNOWN.into(), duration),
            active.filter(|&active| active > 0).map_or(UNKNOWN.into(), |active| {
                percent(100.0 * device.busy as f64 / active as f64)
            }),
            format!("{at_least}{}", bytes(device.peak_memory)),
        ]
    });
    table(titles(&["agent", "kernels", "busy", "first to last", "share", "peak memory"]), rows)
}

fn calls(timeline: &Timeline, totals: &Totals) -> String {
    let ordered =
        totals.calls.iter().sorted_by_key(|&(function, calls)| (Reverse(calls.time), function));
    let shown =
        ordered.enumerate().filter(|(place, (_, calls))| *place < TOP_CALLS || calls.errors > 0);
    let rows = shown.map(|(_, (&function, calls))| {
        let name = printable(timeline.catalog.function_name(function));
        vec![
            name,
            count(calls.count),
            duration(calls.time),
            duration(calls.time / calls.count as i64),
            count(calls.errors),
        ]
    });
    table(titles(&["name", "calls", "total", "mean", "errors"]), rows)
}
