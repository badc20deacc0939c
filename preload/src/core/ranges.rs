//! Marker ranges and marks, whichever API sets them, and the capture windows that they open.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;

use gpuprof_format::record::{MAX_RANGE_DEPTH, Marker, Record};
use gpuprof_format::settings::Capture;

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

/// A range that any thread may end. Its number holds all that ending it takes.
#[derive(Clone, Copy)]
pub struct RangeId(pub u64);

impl RangeId {
    const OPENS_WINDOW: u64 = 1;
    const RECORDED: u64 = 2;
    const FLAG_BITS: u32 = 2;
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
        let capturing = self.process.is_capturing();
        if capturing && self.ranges.has_unrecorded.get() {
            self.record_open_ranges();
        }
        capturing
    }

    #[inline(never)]
    fn record_open_ranges(&self) -> Option<()> {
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

    pub fn start_range(&self, domain: &str, text: String) -> RangeId {
        let mut flags = if self.open_window_if_matching(&text) { RangeId::OPENS_WINDOW } else { 0 };
        let marker = self.marker(domain, text);
        let id = marker.id;
        if self.begin_capturing() {
            self.record(&Record::RangeOpened(marker));
            flags |= RangeId::RECORDED;
        }
        RangeId(id << RangeId::FLAG_BITS | flags)
    }

    pub fn end_range(&self, RangeId(number): RangeId) {
        self.close(
            number >> RangeId::FLAG_BITS,
            number & RangeId::RECORDED != 0,
            number & RangeId::OPENS_WINDOW != 0,
        );
    }
}
