//! Follows the ranges that each thread has open.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuprof_format::record::{self, MAX_RANGE_DEPTH};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::intern::Interner;
use crate::rows::{Marker, MarkerPath, MaybeTime};
use crate::spool::{Scratch, Spool};

/// The texts of markers, and the tree of their nestings.
#[derive(Default)]
pub struct Paths {
    pub texts: Interner<Arc<str>>,
    /// A node is its parent and its text.
    pub nodes: Interner<(Option<u32>, u32)>,
    /// By text: how many ranges have it.
    pub uses: Vec<u64>,
}

impl Paths {
    /// The length of the longest [`text`](Self::text).
    pub fn longest(&self) -> usize {
        let mut lengths: Vec<usize> = Vec::new();
        for &(parent, text) in self.nodes.values() {
            lengths.push(
                parent.map_or(0, |parent| lengths[parent as usize] + 1) + self.texts[text].len(),
            );
        }
        lengths.into_iter().max().unwrap_or(0)
    }

    /// The ranges' texts from the outermost in, parted by slashes.
    pub fn text(&self, path: MarkerPath) -> Option<String> {
        let inside_out = std::iter::successors(Some(path.node()?), |&node| self.nodes[node].0);
        Some(
            inside_out
                .map(|node| &*self.texts[self.nodes[node].1])
                .collect_vec()
                .into_iter()
                .rev()
                .collect_vec()
                .join("/"),
        )
    }
}

/// A thread's open ranges.
struct Stack {
    /// When the outermost one opened.
    since: i64,
    /// The id and the text of each.
    ranges: Vec<(u64, u32)>,
    /// The nodes of the first of them. They are made only for launches, as most are never needed.
    nodes: Vec<u32>,
}

pub struct Markers {
    rows: Spool<Marker>,
    paths: Paths,
    /// By process and id.
    open: FxHashMap<(u32, u64), Marker>,
    /// By thread; none is empty.
    stacks: FxHashMap<u32, Stack>,
    /// The threads that have a stack, as process, start of the outermost range, and thread.
    active: BTreeSet<(u32, i64, u32)>,
}

impl Markers {
    pub fn new(scratch: &Arc<Scratch>) -> Self {
        Self {
            rows: Spool::new(scratch),
            paths: Paths::default(),
            open: FxHashMap::default(),
            stacks: FxHashMap::default(),
            active: BTreeSet::new(),
        }
    }

    fn row(&mut self, thread: u32, start: i64, marker: record::Marker) -> Marker {
        Marker {
            start,
            end: MaybeTime::UNKNOWN,
            text: self.paths.texts.intern_ref(&*marker.text),
            domain: self.paths.texts.intern_ref(&*marker.domain),
            thread,
            depth: self.stacks.get(&thread).map_or(0, |stack| stack.ranges.len()) as u16,
            is_range: 1,
        }
    }

    pub fn mark(&mut self, thread: u32, time: i64, mark: record::Marker) {
        let row = self.row(thread, time, mark);
        self.rows.push(Marker { end: time.into(), is_range: 0, ..row });
    }

    pub fn open(&mut self, process: u32, thread: u32, start: i64, range: record::Marker) {
        let id = range.id;
        // Each new chunk repeats its thread's open ranges.
        if self.open.contains_key(&(process, id)) {
            return;
        }
        let row = self.row(thread, start, range);
        self.open.insert((process, id), row);
        self.paths.uses.resize(self.paths.texts.values().len(), 0);
        self.paths.uses[row.text as usize] += 1;
        let stack = self.stacks.entry(thread).or_insert_with(|| {
            self.active.insert((process, start, thread));
            Stack { since: start, ranges: Vec::new(), nodes: Vec::new() }
        });
        if stack.ranges.len() < MAX_RANGE_DEPTH {
            stack.ranges.push((id, row.text));
        }
    }

    pub fn close(&mut self, process: u32, id: u64, end: i64) -> Option<()> {
        let row = self.open.remove(&(process, id))?;
        self.rows.push(Marker { end: end.max(row.start).into(), ..row });
        let stack = self.stacks.get_mut(&row.thread)?;
        // Ranges need not close in the order in which they opened.
        let position = stack.ranges.iter().rposition(|&(open, _)| open == id)?;
        stack.ranges.remove(position);
        stack.nodes.truncate(position);
        if stack.ranges.is_empty() {
            self.active.remove(&(process, self.stacks.remove(&row.thread)?.since, row.thread));
        }
        Some(())
    }

    fn innermost(&mut self, thread: u32) -> Option<u32> {
        let stack = self.stacks.get_mut(&thread)?;
        for &(_, text) in &stack.ranges[stack.nodes.len()..] {
            stack.nodes.push(self.paths.nodes.intern((stack.nodes.last().copied(), text)));
        }
        stack.nodes.last().copied()
    }

    /// The thread's open ranges. If it has none, those of the thread of its process that last went
    /// from having none to having some.
    #[inline]
    pub fn path(&mut self, process: u32, thread: u32) -> MarkerPath {
        if self.stacks.is_empty() {
            return MarkerPath::default();
        }
        if let Some(node) = self.innermost(thread) {
            return MarkerPath::new(node, false);
        }
        let process = (process, i64::MIN, 0)..=(process, i64::MAX, u32::MAX);
        let other = self.active.range(process).next_back().map(|&(.., other)| other);
        other
            .and_then(|other| self.innermost(other))
            .map(|node| MarkerPath::new(node, true))
            .unwrap_or_default()
    }

    pub fn finish(mut self) -> (Spool<Marker>, Paths) {
        self.open.into_values().for_each(|row| self.rows.push(row));
        self.paths.uses.resize(self.paths.texts.values().len(), 0);
        (self.rows.finish(), self.paths)
    }
}
