//! All tables as one JSON object.

use std::io::Write;

use anyhow::Result;
use gpuprof_format::catalog::Ending;
use polars::prelude::{Column, DataFrame, DataType};
use serde_json::{Value, json};

use super::Output;
use crate::selection::Selection;
use crate::tables::TABLES;
use crate::timeline::Timeline;

pub fn write(selection: &Selection, output: &mut Output) -> Result<()> {
    write!(output, "{{\"metadata\":{}", metadata(selection.timeline))?;
    let mut text = Vec::new();
    for table in &TABLES {
        write!(output, ",\n\"{}\":[", table.name)?;
        let mut first = true;
        (table.emit)(selection, &mut |frame| {
            text.clear();
            append_rows(&frame, &mut text)?;
            // Each row comes with a comma before it.
            Ok(output.write_all(text.get(std::mem::take(&mut first).into()..).unwrap_or(&[]))?)
        })?;
        write!(output, "]")?;
    }
    Ok(writeln!(output, "}}")?)
}

fn metadata(timeline: &Timeline) -> Value {
    let (catalog, run) = (&timeline.catalog, &timeline.catalog.run);
    let processes = catalog.processes.values().map(|process| {
        json!({
            "pid": process.stored.pid,
            "parent_pid": process.stored.parent_pid,
            "name": process.stored.name,
            "rank": process.rank,
            "variables": process.stored.variables.iter().cloned().collect::<Value>(),
            "running": process.alive,
            "exit_status": if let Some(Ending::Exited(status)) = process.ending { Some(status) } else { None },
            "signal": if let Some(Ending::Killed(signal)) = process.ending { Some(signal) } else { None },
        })
    });
    json!({
        "recorder_version": run.recorder,
        "run_id": format!("{:016x}", timeline.run_id),
        "host": run.host,
        "command": run.command,
        "capture_window": run.window,
        "start_unix_ns": timeline.start_unix_ns,
        "start_monotonic_ns": timeline.start_monotonic_ns,
        "duration_ns": timeline.end,
        "complete_from_ns": timeline.gaps.events_from.unwrap_or(0),
        "live": timeline.live,
        "processes": processes.collect::<Value>(),
        "warnings": timeline.warnings(),
    })
}

/// Appends a column's next value.
type Cells<'a> = Box<dyn FnMut(&mut Vec<u8>) -> serde_json::Result<()> + 'a>;

fn append_rows(frame: &DataFrame, text: &mut Vec<u8>) -> Result<()> {
    let mut columns = Vec::new();
    for column in frame.columns() {
        let opening = if columns.is_empty() { ",\n{" } else { "," };
        columns
            .push((format!("{opening}{}:", Value::from(column.name().as_str())), cells(column)?));
    }
    for _ in 0..frame.height() {
        for (key, cells) in &mut columns {
            text.extend_from_slice(key.as_bytes());
            cells(text)?;
        }
        text.push(b'}');
    }
    Ok(())
}

fn cells(column: &Column) -> Result<Cells<'_>> {
    macro_rules! cells_of {
        ($values:expr) => {{
            let mut values = $values.iter();
            Box::new(move |text| serde_json::to_writer(text, &values.next().flatten()))
        }};
    }
    Ok(match column.dtype() {
        DataType::Int64 => cells_of!(column.i64()?),
        DataType::Float64 => cells_of!(column.f64()?),
        DataType::Boolean => cells_of!(column.bool()?),
        _ => cells_of!(column.str()?),
    })
}
