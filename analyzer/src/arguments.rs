//! The command line.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use gpuprof_format::settings::parse_occurrences;
use jiff::{Timestamp, civil};
use regex::Regex;

/// Reads a trace that gpuprof-run wrote, or is still writing. Without an output option it prints a
/// summary.
#[derive(Parser)]
#[command(name = "gpuprof-analyze", version)]
pub struct Arguments {
    /// The trace
    pub trace: PathBuf,

    /// Write each table to PREFIX_TABLE.csv
    #[arg(long, help_heading = "Output")]
    pub csv: bool,

    /// Write all tables to PREFIX.json
    #[arg(long, help_heading = "Output")]
    pub json: bool,

    /// Write the timeline to PREFIX.pftrace, for ui.perfetto.dev
    #[arg(long, help_heading = "Output")]
    pub perfetto: bool,

    /// Write the timeline to PREFIX.trace.json, as Chrome's traceEvents
    #[arg(long, help_heading = "Output")]
    pub chrome: bool,

    /// Save the trace as it is now, before a ring overwrites it
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub snapshot: Option<PathBuf>,

    /// The folder to write to
    #[arg(short = 'd', long, value_name = "DIR", default_value = ".", help_heading = "Output")]
    pub output_directory: PathBuf,

    /// The start of each file's name [default: the trace's name without its extension]
    #[arg(short = 'o', long, value_name = "PREFIX", help_heading = "Output")]
    pub output_file: Option<PathBuf>,

    /// Keep only the kernels whose name matches
    #[arg(long, value_name = "REGEX", help_heading = "Selection")]
    pub kernel: Option<Regex>,

    /// Keep only what ends after this time: since the start (1.5s), or on the clock (14:05:30)
    #[arg(long, value_name = "TIME", value_parser = parse_moment, help_heading = "Selection")]
    pub from: Option<Moment>,

    /// Keep only what starts before this time
    #[arg(long, value_name = "TIME", value_parser = parse_moment, help_heading = "Selection")]
    pub to: Option<Moment>,

    /// Keep only the end of the trace (30s)
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with_all = ["from", "to"], help_heading = "Selection")]
    pub last: Option<Duration>,

    /// Keep only what a process did or launched during its ranges whose name matches
    #[arg(long, value_name = "REGEX", help_heading = "Selection")]
    pub marker: Option<Regex>,

    /// Which of those ranges, counted from 1 in each process (7, 10-20, 10-)
    #[arg(long, value_name = "RANGE", value_parser = parse_occurrences, requires = "marker", help_heading = "Selection")]
    pub occurrence: Option<RangeInclusive<usize>>,
}

#[derive(Clone, Copy)]
pub enum Moment {
    SinceStart(Duration),
    Instant(Timestamp),
    LocalDateTime(civil::DateTime),
    /// The first such time of day that is not over before the trace starts.
    LocalTime(civil::Time),
}

fn parse_moment(text: &str) -> Result<Moment, &'static str> {
    let since_start = humantime::parse_duration(text).ok().map(Moment::SinceStart);
    // Without a colon, ISO 8601 would take a bare number for an hour.
    let on_clock = || {
        let instant = text.parse().map(Moment::Instant);
        let local = instant.or_else(|_| text.parse().map(Moment::LocalDateTime));
        local.or_else(|_| text.parse().map(Moment::LocalTime)).ok().filter(|_| text.contains(':'))
    };
    since_start.or_else(on_clock).ok_or(
        "expected a time with a unit (250ms, 1.5s) or on the clock (14:05:30, 2027-01-02T14:05:30)",
    )
}
