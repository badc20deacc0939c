//! Launches and marker ranges that took far longer than their like.

use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::stake::Case;
use super::{Evidence, Finding, Step};
use crate::report::occupancy::Kind;
use crate::report::phases::Phases;
use crate::rows::Marker;
use crate::selection::Selection;
use crate::text::short;
use crate::text::units::{count, duration};
use crate::timeline::Timeline;

const LAUNCH_FACTOR: i64 = 5;
const LEAST_EXCESS_NS: i64 = 100_000;
/// A launch is compared with at least this many before it.
const LEAST_COMPARED: i64 = 3;
const RANGE_FACTOR: i64 = 2;
const LEAST_RANGES: u64 = 5;
/// Where more than one in this many is slow, they are a second kind of work and not outliers.
const RARITY: u64 = 5;
const NAMED_RANGES: usize = 3;

pub struct Launches {
    /// By activity.
    usual: Vec<Usual>,
    /// By activity: how many were slow, by how much in all, and the slowest.
    slow: FxHashMap<u32, (u64, i64, Case)>,
}

#[derive(Clone, Copy)]
struct Usual {
    /// From -1, since the first launch may be a cold one.
    count: i64,
    total: i64,
}

impl Launches {
    pub fn new(timeline: &Timeline) -> Self {
        Self {
            usual: vec![Usual { count: -1, total: 0 }; timeline.activities.values().len()],
            slow: FxHashMap::default(),
        }
    }

    /// Communication kernels are passed over: they take as long as the slowest rank does.
    #[inline]
    pub fn operation(&mut self, &Step { operation, kind, .. }: &Step) {
        if kind != Kind::Compute {
            return;
        }
        let usual = &mut self.usual[operation.activity as usize];
        if operation.duration > LEAST_EXCESS_NS
            && usual.count >= LEAST_COMPARED
            && operation.duration / LAUNCH_FACTOR > usual.total / usual.count
        {
            let case = Case::of(operation);
            let (count, excess, slowest) =
                self.slow.entry(operation.activity).or_insert((0, 0, case));
            (*count, *excess) =
                (*count + 1, excess.saturating_add(case.time - usual.total / usual.count));
            *slowest = if slowest.time < case.time { case } else { *slowest };
        } else {
            usual.total =
                if usual.count < 0 { 0 } else { usual.total.saturating_add(operation.duration) };
            usual.count += 1;
        }
    }

    pub fn finish(self, timeline: &Timeline) -> impl Iterator<Item = Finding> {
        self.slow.into_iter().sorted_by_key(|&(activity, _)| activity).filter_map(move |(activity, (slow, excess, slowest))| {
            let usual = self.usual[activity as usize];
            let all = usual.count as u64 + 1 + slow;
            let what = format!(
                "{} of {} launches of {} with one shape took up to {}, where {} is usual.",
                count(slow), count(all), short(timeline.name(activity)), duration(slowest.time), duration(usual.total / usual.count)
            );
            let advice = "See what differs at that time: the kernel's data, memory paged in on demand, or other work on the device.";
            (slow * RARITY <= all).then(|| Finding::new("outlier_launches", excess, slowest.evidence(timeline), what, advice))
        })
    }
}

struct SlowRange {
    phase: u32,
    /// Among the ranges of its phase in its process.
    number: u64,
    range: Marker,
    length: i64,
    excess: i64,
}

#[derive(Default)]
struct SlowRanges {
    count: u64,
    excess: i64,
    /// Each with its duration, and its number in its process.
    slowest: Vec<(i64, u64, Marker)>,
}

/// By process and start. `medians` has those of the phases that may have any.
fn slow_ranges(
    selection: &Selection,
    phases: &Phases,
    medians: &[Option<(i64, u64)>],
) -> FxHashMap<u32, Vec<SlowRange>> {
    let (mut seen, mut slow) = (FxHashMap::<_, u64>::default(), FxHashMap::<_, Vec<_>>::default());
    if medians.iter().any(Option::is_some) {
        phases.visit(selection, |phase, &range| {
            let Some(((median, _), end)) = medians[phase as usize].zip(range.end.get()) else {
                return;
            };
            let (process, length) =
                (selection.timeline.origin(range.thread).process, end - range.start);
            let number = *seen.entry((phase, process)).and_modify(|seen| *seen += 1).or_insert(1);
            // The first is the warm-up.
            if number > 1 && length / RANGE_FACTOR > median && length - median > LEAST_EXCESS_NS {
                slow.entry(process).or_default().push(SlowRange {
                    phase,
                    number,
                    range,
                    length,
                    excess: length - median,
                });
            }
        });
    }
    slow
}

/// A range that waits for work launched before it has only let the devices catch up with the host.
fn excuse_backlogs(timeline: &Timeline, slow: &mut FxHashMap<u32, Vec<SlowRange>>) {
    let mut busy_until: FxHashMap<_, _> =
        slow.iter().map(|(&process, ranges)| (process, vec![0; ranges.len() + 1])).collect();
    for operation in timeline.operations().take_while(|_| !slow.is_empty()) {
        let process = timeline.origin(operation.thread).process;
        if let (Some(ends), Some(launch), Some(end)) =
            (busy_until.get_mut(&process), operation.launch.get(), operation.end())
        {
            let next = slow[&process].partition_point(|slow| slow.range.start <= launch);
            ends[next] = end.max(ends[next]);
        }
    }
    for (process, ranges) in slow {
        let mut latest = 0;
        for (slow, &end) in ranges.iter_mut().zip(&busy_until[process]) {
            latest = end.max(latest);
            slow.excess -= (latest - slow.range.start).max(0);
        }
    }
}

pub fn ranges(selection: &Selection, phases: &Phases) -> Vec<Finding> {
    let timeline = selection.timeline;
    let medians = phases.list.iter().map(|phase| {
        let times = phase.times.as_ref().filter(|times| {
            times.count >= LEAST_RANGES && times.max / RANGE_FACTOR > times.median
        })?;
        Some((times.median, times.count))
    });
    let (medians, mut slow) = (medians.collect_vec(), FxHashMap::<u32, SlowRanges>::default());
    let mut candidates = slow_ranges(selection, phases, &medians);
    excuse_backlogs(timeline, &mut candidates);
    for SlowRange { phase, number, range, length, excess } in
        candidates.into_values().flatten().filter(|slow| slow.excess * RANGE_FACTOR > slow.length)
    {
        let slow = slow.entry(phase).or_default();
        (slow.count, slow.excess) = (slow.count + 1, slow.excess.saturating_add(excess));
        slow.slowest.push((length, number, range));
        slow.slowest.sort_by_key(|&(length, ..)| Reverse(length));
        slow.slowest.truncate(NAMED_RANGES);
    }
    slow.retain(|&phase, slow| {
        medians[phase as usize].is_some_and(|(_, all)| slow.count * RARITY <= all)
    });
    // A slow range makes those around it slow, so the outermost speaks for them.
    let parent_of = |phase: u32| phases.list[phase as usize].parent;
    let outermost = |phase: u32| {
        std::iter::successors(Some(phase), |&phase| parent_of(phase))
            .filter(|phase| slow.contains_key(phase))
            .last()
    };
    let families =
        slow.keys().copied().sorted().into_group_map_by(|&phase| outermost(phase).unwrap_or(phase));
    let finding = |(phase, family): (u32, Vec<u32>)| {
        let (ranges, (median, all)) = (&slow[&phase], medians[phase as usize]?);
        let label = &phases.list[phase as usize].label;
        let named = ranges.slowest.iter().map(|&(length, number, range)| {
            let text = &timeline.paths.texts[range.text];
            let number =
                if text == label { format!(" number {}", count(number)) } else { String::new() };
            let rank = timeline.origin(range.thread).rank.map(|rank| format!(" of rank {rank}"));
            format!("{}{number}{} took {}", short(text), rank.unwrap_or_default(), duration(length))
        });
        let inner = family
            .into_iter()
            .filter(|&inner| inner != phase && slow[&inner].excess > ranges.excess / 2);
        let inner = inner.map(|inner| &phases.list[inner as usize]).max_by_key(|inner| inner.depth);
        let what = format!(
            "{} of {} ranges {} took over twice the usual {}: {}.{}",
            count(ranges.count),
            count(all),
            short(label),
            duration(median),
            named.format("; "),
            inner
                .map(|inner| format!(" Most of that was in {}.", short(&inner.label)))
                .unwrap_or_default()
        );
        let &(length, _, slowest) = ranges.slowest.first()?;
        let evidence = Evidence {
            marker: Some(timeline.paths.texts[slowest.text].to_string()),
            ..Evidence::on_thread(timeline, slowest.thread, (slowest.start, slowest.start + length))
        };
        Some(Finding::new(
            "outlier_ranges",
            ranges.excess,
            evidence,
            what,
            "Analyze that span alone, and compare its summary with that of a usual range.",
        ))
    };
    families.into_iter().sorted().filter_map(finding).collect()
}
