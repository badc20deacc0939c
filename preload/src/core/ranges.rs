//! Marker ranges and marks, whichever API sets them, and the capture windows that they open.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpuprof_format::record::{MAX_RANGE_DEPTH, Marker, Record};
use gpuprof_format::settings::Capture;

use super::lock;
use super::thread::Thread;

/// The ranges that a thread has pushed and not popped.
#[derive(Default)]
pub struct RangeStack {
    open: RefCell<Vec<Pushed>>,
    too_deep: Cell<u64>,
    /// Whether any was pushed outside a capture window and has not been recorded since.
    pub has_unrecorded: Cell<bool>,
}

struct Pushed {
    id: u64,
    /// Each domain's ranges nest on their own.
    domain: String,
    opens_window: bool,
    unrecorded: Option<Marker>,
}

/// The ranges that any thread of a process may end.
#[derive(Default)]
pub struct StartedRanges {
    /// By id, each with whether it opens a window and whether it has been recorded.
    open: Mutex<BTreeMap<u64, (Marker, bool, bool)>>,
    has_unrecorded: AtomicBool,
}

impl Thread {
    fn marker(&self, domain: &str, text: String) -> Marker {
        Marker { id: self.new_token(), at: self.now(), domain: domain.into(), text }
    }

    fn open_window_if_matching(&self, text: &str) -> bool {
        let matches = matches!(&self.process.settings.capture, Some(Capture::Marker(pattern)) if pattern.is_match(text));
        if matches {
            self.process.open_windows.fetch_add(1, Relaxed);
        }
        matches
    }

    fn close(&self, id: u64, recorded: bool, opens_window: bool) {
        if recorded {
            self.record(&Record::RangeClosed { id, at: self.now() });
        }
        if opens_window {
            self.process.open_windows.fetch_sub(1, Relaxed);
        }
    }

    /// Whether to record now. If so, the ranges around this moment have been recorded.
    #[inline(always)]
    pub fn begin_capturing(&self) -> bool {
        let capturing = self.view.is_capturing();
        if capturing
            && (self.ranges.has_unrecorded.get()
                || self.process.ranges.has_unrecorded.load(Relaxed))
        {
            self.record_open_ranges();
        }
        capturing
    }

    #[inline(never)]
    fn record_open_ranges(&self) -> Option<()> {
        if self.process.ranges.has_unrecorded.swap(false, Relaxed) {
            for (marker, _, recorded) in
                lock(&self.process.ranges.open).values_mut().filter(|(.., recorded)| !recorded)
            {
                self.record(&Record::RangeOpened(marker.clone()));
                *recorded = true;
            }
        }
        let (mut open, mut writer) = (self.ranges.open.try_borrow_mut().ok()?, self.writer()?);
        for marker in open.iter_mut().filter_map(|range| range.unrecorded.take()) {
            let record = Record::RangeOpened(marker);
            writer.write(&record);
            writer.preamble.push(record);
        }
        self.ranges.has_unrecorded.set(false);
        Some(())
    }

    pub fn mark(&self, domain: &str, text: String) {
        if self.begin_capturing() {
            self.record(&Record::Mark(self.marker(domain, text)));
        }
    }

    pub fn push_range(&self, domain: &str, text: String) {
        let Ok(mut open) = self.ranges.open.try_borrow_mut() else { return };
        if open.len() == MAX_RANGE_DEPTH {
            self.ranges.too_deep.update(|count| count + 1);
            return self.count_lost("marker ranges nested too deeply; a push may lack its pop", 1);
        }
        let opens_window = self.open_window_if_matching(&text);
        let marker = self.marker(domain, text);
        open.push(Pushed {
            id: marker.id,
            domain: domain.into(),
            opens_window,
            unrecorded: Some(marker),
        });
        drop(open);
        self.ranges.has_unrecorded.set(true);
        self.begin_capturing();
    }

    pub fn pop_range(&self, domain: &str) {
        if self.ranges.too_deep.get() > 0 {
            return self.ranges.too_deep.update(|count| count - 1);
        }
        self.pop_last(|range| range.domain == domain);
    }

    /// Ends the ranges of a thread that is leaving.
    pub fn pop_all_ranges(&self) {
        self.ranges.too_deep.set(0);
        while self.pop_last(|_| true).is_some() {}
    }

    fn pop_last(&self, is_meant: impl Fn(&Pushed) -> bool) -> Option<()> {
        self.begin_capturing();
        let mut open = self.ranges.open.try_borrow_mut().ok()?;
        let position = open.iter().rposition(is_meant)?;
        let range = open.remove(position);
        self.close(range.id, range.unrecorded.is_none(), range.opens_window);
        self.writer()?.preamble.retain(
            |record| !matches!(record, Record::RangeOpened(marker) if marker.id == range.id),
        );
        Some(())
    }

    /// Returns the id by which to end it.
    pub fn start_range(&self, domain: &str, text: String) -> u64 {
        let opens_window = self.open_window_if_matching(&text);
        let (recorded, marker) = (self.begin_capturing(), self.marker(domain, text));
        if recorded {
            self.record(&Record::RangeOpened(marker.clone()));
        }
        let id = marker.id;
        lock(&self.process.ranges.open).insert(id, (marker, opens_window, recorded));
        self.process.ranges.has_unrecorded.fetch_or(!recorded, Relaxed);
        id
    }

    pub fn end_range(&self, id: u64) {
        self.begin_capturing();
        let Some((marker, opens_window, recorded)) = lock(&self.process.ranges.open).remove(&id)
        else {
            return;
        };
        if recorded && self.process.trace.is_ring() {
            // Its start may have been overwritten.
            self.record(&Record::RangeOpened(marker));
        }
        self.close(id, recorded, opens_window);
    }
}
