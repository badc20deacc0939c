//! Time for each marker range, with ranges that differ only by a number taken together.

use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use regex::Regex;
use rustc_hash::FxHashMap;

use super::Who;
use super::durations::{Durations, Times};
use crate::intern::Interner;
use crate::rows::Marker;
use crate::selection::Selection;
use crate::timeline::Timeline;

/// Fewer numbered texts than this are more likely names, such as `layer1` to `layer3`.
const MIN_NUMBERED_TEXTS: u64 = 4;

/// The ranges that have one label within the ranges of one other phase.
pub struct Phase {
    pub label: Arc<str>,
    pub parent: Option<u32>,
    pub depth: usize,
    pub who: Who,
    /// Of the ranges that were closed, on the host.
    pub times: Option<Times>,
    /// The work launched within it, at any depth.
    pub kernels: u64,
    pub device_time: i64,
}

pub struct Phases {
    /// By text.
    label_of: Vec<u32>,
    /// A node is its parent and its label.
    nodes: Interner<(Option<u32>, u32)>,
    /// By node. A parent comes before its children.
    pub list: Vec<Phase>,
}

/// What was launched directly within one nesting of ranges.
#[derive(Clone, Copy, Default)]
pub struct Launched {
    pub kernels: u64,
    pub device_time: i64,
}

impl Launched {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.kernels += other.kernels;
        self.device_time = self.device_time.saturating_add(other.device_time);
    }
}

impl Phases {
    /// `launched` is by node of the timeline's paths.
    pub fn new(selection: &Selection, launched: &[Launched]) -> Self {
        let timeline = selection.timeline;
        let (labels, label_of) = labels(timeline);
        let mut nodes = Interner::default();
        let mut tallies: Vec<(Durations, Who, Launched)> = Vec::new();
        walk(
            selection,
            &label_of,
            |node| Some(nodes.intern(node)),
            |phase, range| {
                tallies.resize_with(tallies.len().max(phase as usize + 1), Default::default);
                let (durations, who, _) = &mut tallies[phase as usize];
                range.end.get().into_iter().for_each(|end| durations.push(end - range.start));
                who.add(timeline, timeline.origin(range.thread));
            },
        );
        let mut phase_of: Vec<u32> = Vec::new();
        for &(parent, text) in timeline.paths.nodes.values() {
            phase_of.push(
                nodes.intern((
                    parent.map(|parent| phase_of[parent as usize]),
                    label_of[text as usize],
                )),
            );
        }
        tallies.resize_with(nodes.values().len(), Default::default);
        phase_of
            .into_iter()
            .zip(launched)
            .for_each(|(phase, &launched)| tallies[phase as usize].2.add(launched));
        for (child, &(parent, _)) in nodes.values().iter().enumerate().rev() {
            let launched = tallies[child].2;
            parent.into_iter().for_each(|parent| tallies[parent as usize].2.add(launched));
        }
        let mut list: Vec<Phase> = Vec::new();
        for ((durations, who, Launched { kernels, device_time }), &(parent, label)) in
            tallies.into_iter().zip(nodes.values())
        {
            let depth = parent.map_or(0, |parent| list[parent as usize].depth + 1);
            list.push(Phase {
                label: labels[label].clone(),
                parent,
                depth,
                who,
                times: durations.finish(),
                kernels,
                device_time,
            });
        }
        Self { label_of, nodes, list }
    }

    /// Shows `visit` each selected range with its phase, by start.
    pub fn visit(&self, selection: &Selection, visit: impl FnMut(u32, &Marker)) {
        walk(selection, &self.label_of, |node| self.nodes.find(&node), visit);
    }

    /// The labels from the outermost in, parted by slashes.
    pub fn path(&self, phase: &Phase) -> String {
        let outwards =
            std::iter::successors(Some(phase), |phase| Some(&self.list[phase.parent? as usize]));
        outwards.map(|phase| &phase.label).collect_vec().into_iter().rev().join("/")
    }

    /// Those that the selection touches, each before its children, and the longest first.
    pub fn in_order(&self) -> Vec<&Phase> {
        let by_time = (0..)
            .zip(&self.list)
            .sorted_by_key(|(_, phase)| phase.times.as_ref().map_or(0, |times| times.total));
        let mut children = by_time.into_group_map_by(|(_, phase)| phase.parent);
        let (mut ordered, mut waiting) = (Vec::new(), children.remove(&None).unwrap_or_default());
        while let Some((index, phase)) = waiting.pop() {
            ordered.extend((phase.times.is_some() || phase.kernels > 0).then_some(phase));
            waiting.extend(children.remove(&Some(index)).unwrap_or_default());
        }
        ordered
    }
}

fn walk(
    selection: &Selection,
    label_of: &[u32],
    mut phase_of: impl FnMut((Option<u32>, u32)) -> Option<u32>,
    mut visit: impl FnMut(u32, &Marker),
) {
    // By thread: the end and the phase of each open range.
    let mut stacks: Vec<Vec<(i64, u32)>> =
        vec![Vec::new(); selection.timeline.threads.values().len()];
    for range in selection.timeline.markers.iter().filter(|marker| marker.is_range == 1) {
        let stack = &mut stacks[range.thread as usize];
        stack.truncate(range.depth.into());
        while stack.pop_if(|&mut (end, _)| end < range.start).is_some() {}
        let Some(phase) =
            phase_of((stack.last().map(|&(_, parent)| parent), label_of[range.text as usize]))
        else {
            continue;
        };
        stack.push((range.end.get().unwrap_or(i64::MAX), phase));
        if selection.includes_marker(&range) {
            visit(phase, &range);
        }
    }
}

/// `step 17` becomes `step #` if there are many such texts, and each process uses each about once.
fn labels(timeline: &Timeline) -> (Interner<Arc<str>>, Vec<u32>) {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u:\b)[0-9a-f][0-9a-f-]{15,}|[0-9]+").expect("a valid pattern")
    });
    let (paths, mut labels) = (&timeline.paths, Interner::default());
    let pattern_of = paths
        .texts
        .values()
        .iter()
        .map(|text| labels.intern_ref(&*NUMBER.replace_all(text, "#")))
        .collect_vec();
    let mut tallies: FxHashMap<u32, (u64, u64)> = FxHashMap::default();
    for (&pattern, &uses) in pattern_of.iter().zip(&paths.uses) {
        let (texts, all_uses) = tallies.entry(pattern).or_default();
        (*texts, *all_uses) = (*texts + 1, *all_uses + uses);
    }
    let processes = timeline.catalog.processes.len().max(1) as u64;
    let label = |(pattern, text): (u32, &Arc<str>)| {
        let (texts, uses) = tallies[&pattern];
        // Steps that start again in each epoch are far more than their repetitions.
        let is_numbered = texts >= MIN_NUMBERED_TEXTS
            && (uses < 2 * texts * processes || uses * 10 < texts * texts * processes);
        if is_numbered { pattern } else { labels.intern(text.clone()) }
    };
    let label_of = pattern_of.into_iter().zip(paths.texts.values()).map(label).collect();
    (labels, label_of)
}
