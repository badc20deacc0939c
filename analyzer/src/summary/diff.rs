//! The text that `--diff` prints.

use itertools::Itertools;

use super::work::label;
use super::{heading, left_out, sections, warnings};
use crate::job;
use crate::report::Analysis;
use crate::report::diff::{Baseline, Change, Diff, Verdict};
use crate::text::units::{count, counted, duration, percent};
use crate::text::{UNKNOWN, lines, printable, table};

const TOP_CHANGES: usize = 25;
/// Of those within the noise.
const TOP_UNCHANGED: usize = 5;

pub fn render(analysis: &Analysis, baseline: &Baseline, diff: &Diff) -> String {
    let theirs = baseline.warnings.iter().map(|warning| format!("Baseline: {warning}"));
    let real = diff.changes.iter().take_while(|change| change.verdict() != Verdict::Same).count();
    let shown = (real + TOP_UNCHANGED).min(TOP_CHANGES);
    let header = [
        "name",
        "calls before",
        "calls now",
        "time before",
        "time now",
        "change",
        "noise",
        "verdict",
    ];
    let rows = [&diff.total].into_iter().chain(diff.changes.iter().take(shown)).map(row);
    let note = format!(
        "{} of {} changed beyond the noise. With idle time, the devices took {} before and {} now.",
        count(real as u64),
        counted(diff.changes.len() as u64, "row"),
        duration(baseline.observed),
        duration(analysis.report().observed())
    );
    let parts = [
        (
            "Warnings",
            lines(warnings(analysis).into_iter().chain(theirs).map(|warning| printable(&warning))),
        ),
        (
            "Changes",
            table(&header, rows) + &left_out(diff.changes.len(), shown, "row") + &lines([note]),
        ),
    ];
    let paths = job::list(baseline.paths.iter().map(|path| path.display()));
    format!(
        "{}compared with {}\n{}",
        heading(analysis.timeline),
        printable(&paths),
        sections(parts)
    )
}

fn change_percent(change: &Change) -> String {
    change
        .percent_of_baseline(change.difference() as f64)
        .map_or(UNKNOWN.into(), |percent| format!("{percent:+.1}%"))
}

fn row(change: &Change) -> Vec<String> {
    let noise =
        change.percent_of_baseline(change.noise() as f64).filter(|_| change.after.calls > 0);
    vec![
        label(change.name, change.detail),
        count(change.before.calls),
        count(change.after.calls),
        duration(change.before.total),
        duration(change.after.total),
        change_percent(change),
        noise.map_or(UNKNOWN.into(), |noise| format!("±{}", percent(noise))),
        change.verdict().name().into(),
    ]
}

/// What fails `--fail-above`, if anything does.
pub fn failure(diff: &Diff, limit: f64) -> Option<String> {
    let regressions = diff
        .regressions(limit)
        .map(|change| format!("{} {}", label(change.name, change.detail), change_percent(change)));
    let regressions = regressions.collect_vec();
    (!regressions.is_empty()).then(|| {
        format!("slower than the baseline by more than {limit}%: {}", job::list(regressions.iter()))
    })
}
