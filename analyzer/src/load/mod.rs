//! The one pass over a trace's records, which turns them into rows.

mod clocks;
mod launches;
mod markers;

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use gpuprof_format::clock::Ticks;
use gpuprof_format::layout::CallSlot;
use gpuprof_format::read::{Reader, Source, Timebase, Visitor};
use gpuprof_format::record::{self, MemoryKind, Record, Span};
use rustc_hash::FxHashMap;

use crate::agents::HOST;
use crate::catalog::Catalog;
use crate::intern::Interner;
use crate::rows::{Allocation, Call, MarkerPath, MaybeTime, Sample, Thread};
use crate::spool::{Scratch, Spool};
use crate::timeline::{Blocked, Gaps, Timeline};
use launches::{Launched, Launches, Outcome, Resolved};
use markers::Markers;

pub use clocks::AlignedClock;
pub use markers::Paths;

pub fn timeline(mut reader: Reader) -> anyhow::Result<Timeline> {
    let timebase = reader.timebase();
    let mut catalog = Catalog::new(&reader, &timebase);
    let live = reader.has_writers();
    if live && reader.header().ring_chunks > 0 {
        // A ring can wrap faster than it is decoded, but not faster than it is copied.
        let copy = tempfile::tempfile()?;
        reader.snapshot(&copy)?;
        reader = Reader::from_file(copy)?;
    }
    let scratch = Scratch::new();
    scratch.progress.stage("reading", reader.record_bytes());
    let mut loader = Loader::new(&catalog, &timebase, &scratch);
    let damage = reader.visit(&mut loader)?;

    let header = reader.header();
    let time_of = |tick: Ticks| (tick > 0).then(|| timebase.ns(tick));
    let events_from =
        time_of(header.events_overwritten_until.load(Relaxed).max(damage.overwritten_until));
    let Loader {
        launches,
        markers,
        threads,
        calls,
        allocations,
        samples,
        exact,
        blocked,
        mut lost,
        last_seen,
        ..
    } = loader;
    let launches = launches.finish(events_from, &mut lost);
    let (markers, paths) = markers.finish();
    for (id, process) in &mut catalog.processes {
        process.last_seen = process.last_seen.max(last_seen.get(id).copied().unwrap_or(0));
    }
    let since_start = jiff::Timestamp::now().as_nanosecond() - i128::from(header.start_unix_ns);
    let now = live.then(|| since_start.clamp(0, Timebase::LIMIT_NS.into()) as i64);
    let times = last_seen.into_values().chain(catalog.endings.iter().map(|&(_, time, _)| time));
    let gaps = Gaps {
        lost,
        records_without_room: header.lost_records.load(Relaxed),
        entries_without_room: header.lost_entries.load(Relaxed),
        damage,
        events_from,
        samples_from: time_of(header.samples_overwritten_until.load(Relaxed)),
    };
    Ok(Timeline {
        end: times.chain(now).max().unwrap_or(0),
        live,
        run_id: header.run_id,
        start_unix_ns: header.start_unix_ns,
        start_monotonic_ns: header.start.ns,
        catalog,
        threads,
        queues: launches.queues,
        activities: launches.activities,
        paths,
        clocks: launches.clocks,
        untimed: launches.untimed,
        part_counts: launches.part_counts,
        calls,
        allocations,
        markers,
        samples,
        exact,
        blocked,
        gaps,
        scratch,
    })
}

struct Loader<'a> {
    catalog: &'a Catalog,
    timebase: &'a Timebase,
    scratch: &'a Scratch,
    launches: Launches<'a>,
    markers: Markers,
    threads: Interner<Thread>,
    /// By thread: its latest call, to which some records refer.
    latest_calls: Vec<Option<Launched>>,
    calls: Spool<Call>,
    allocations: Spool<Allocation>,
    /// One for each of the catalog's series.
    samples: Vec<Spool<Sample>>,
    series_indices: FxHashMap<u32, usize>,
    exact: FxHashMap<u64, Vec<(usize, f64)>>,
    blocked: Vec<Blocked>,
    lost: BTreeMap<String, u64>,
    last_seen: FxHashMap<u32, i64>,
}

/// What the records of one chunk have said so far.
struct Chunk {
    process: u32,
    thread: u32,
    /// Stands for the process, where the thread that launched something is not known.
    any_thread: u32,
    shapes: Vec<Resolved>,
    now: Ticks,
}

impl<'a> Loader<'a> {
    fn new(catalog: &'a Catalog, timebase: &'a Timebase, scratch: &'a Rc<Scratch>) -> Self {
        Self {
            catalog,
            timebase,
            scratch,
            launches: Launches::new(catalog, scratch),
            markers: Markers::new(scratch),
            threads: Interner::default(),
            latest_calls: Vec::new(),
            calls: Spool::new(scratch),
            allocations: Spool::new(scratch),
            samples: catalog.series.iter().map(|_| Spool::new(scratch)).collect(),
            series_indices: catalog.series.iter().map(|series| series.id).zip(0..).collect(),
            exact: FxHashMap::default(),
            blocked: Vec::new(),
            lost: BTreeMap::new(),
            last_seen: FxHashMap::default(),
        }
    }

    fn thread(&mut self, process: u32, tid: Option<u32>, name: &str) -> u32 {
        let thread = self.threads.intern(Thread {
            process,
            pid: self.catalog.pid(process),
            tid,
            name: name.into(),
        });
        self.latest_calls.resize(self.threads.values().len(), None);
        thread
    }

    /// Adds a row to the calls, and returns what its work inherits from it.
    #[inline]
    fn call(
        &mut self,
        thread: u32,
        function: u16,
        result: i32,
        span: Span,
        work: Option<&Resolved>,
    ) -> Launched {
        let start = self.timebase.ns(span.start);
        let end = self.timebase.ns(span.end).max(start);
        let correlation = self.calls.len() + 1;
        let kernel = work.and_then(|work| work.kernel).unwrap_or(Call::NO_KERNEL);
        let launched = work.is_some().into();
        self.calls.push(Call {
            start,
            end: end.into(),
            correlation,
            thread,
            result,
            kernel,
            function,
            launched,
        });
        let marker = if work.is_some() {
            self.markers.path(thread, &self.threads[thread])
        } else {
            MarkerPath::default()
        };
        *self.latest_calls[thread as usize].insert(Launched {
            start,
            end,
            correlation,
            thread,
            marker,
            token: record::NO_TOKEN,
        })
    }

    fn allocation(
        &mut self,
        thread: u32,
        record::Allocation { block, freed, captured, at }: record::Allocation,
    ) {
        let end = self.timebase.ns(at);
        let call = self.latest_calls[thread as usize].filter(|call| captured && call.end == end);
        let on_device = block.device.and_then(|device| self.catalog.agents.of_device(device));
        let agent = if block.kind == MemoryKind::Pinned { Some(HOST) } else { on_device };
        self.allocations.push(Allocation {
            start: call.map_or(end, |call| call.start),
            end,
            correlation: call.map_or(0, |call| call.correlation),
            address: block.address,
            bytes: block.bytes,
            thread,
            agent: agent.and_then(|agent| u16::try_from(agent + 1).ok()).unwrap_or(0),
            kind: block.kind as u8,
            freed: freed.into(),
        });
    }

    fn count_lost(&mut self, what: String, count: u64) {
        let total = self.lost.entry(what).or_default();
        *total = total.saturating_add(count);
    }

    /// Takes a record that uses one of the chunk's shapes, unless that was never defined.
    #[inline]
    fn shaped(&mut self, chunk: &mut Chunk, record: &Record) -> Option<()> {
        match *record {
            Record::Launch(launch) => {
                let work = chunk.shapes.get_mut(usize::from(launch.shape))?;
                let call = self.call(chunk.thread, work.shape.function, 0, launch.span, Some(work));
                let launched = *self.latest_calls[chunk.thread as usize]
                    .insert(Launched { token: launch.token, ..call });
                self.launches.launch(chunk.process, launched, work);
            }
            Record::AlsoLaunched(index) => {
                self.launches.also_launch(
                    chunk.process,
                    self.latest_calls[chunk.thread as usize]?,
                    chunk.shapes.get(usize::from(index))?,
                );
            }
            Record::Execution(execution) => {
                let outcome = Outcome::Execution {
                    execution,
                    work: Box::new(*chunk.shapes.get(usize::from(execution.shape))?),
                    thread: chunk.any_thread,
                };
                self.launches.outcome(
                    chunk.process,
                    execution.token,
                    outcome,
                    self.timebase.ns(chunk.now),
                );
            }
            _ => {}
        }
        Some(())
    }
}

impl Visitor for Loader<'_> {
    type Chunk = Chunk;

    fn begin_chunk(&mut self, source: Source) -> Chunk {
        self.scratch.progress.advance(source.bytes.into());
        let thread = self.thread(source.process, None, "");
        Chunk { process: source.process, thread, any_thread: thread, shapes: Vec::new(), now: 0 }
    }

    #[inline]
    fn record(&mut self, chunk: &mut Chunk, now: Ticks, record: Record) -> io::Result<()> {
        chunk.now = now;
        let (process, thread, timebase) = (chunk.process, chunk.thread, self.timebase);
        let mut outcome =
            |token, outcome| self.launches.outcome(process, token, outcome, timebase.ns(now));
        match record {
            Record::Completion(completion) => {
                outcome(completion.token, Outcome::Completion(completion))
            }
            Record::Failed(token) => outcome(token, Outcome::Failed),
            Record::Untimed(token) => outcome(token, Outcome::Untimed),
            Record::Call(call) => {
                self.call(thread, call.function, call.result, call.span, None);
            }
            Record::Launch(_) | Record::AlsoLaunched(_) | Record::Execution(_) => {
                if self.shaped(chunk, &record).is_none() {
                    self.count_lost("launches whose description is damaged".into(), 1);
                }
            }
            Record::Thread { tid, name } => chunk.thread = self.thread(process, Some(tid), &name),
            Record::Shape(shape) => {
                chunk.shapes.push(self.launches.resolve(process, shape));
                self.scratch.check()?;
            }
            Record::Waited { device, queue } => {
                if let Some(wait) = self.latest_calls[thread as usize] {
                    self.launches.waited(process, device, queue, wait.start);
                }
            }
            Record::Drained { api } => self.launches.drained(process, api),
            Record::Allocation(allocation) => self.allocation(thread, allocation),
            Record::RangeOpened(range) => {
                self.markers.open(process, thread, timebase.ns(range.at), range)
            }
            Record::RangeClosed { id, at } => {
                self.markers.close(process, id, timebase.ns(at));
            }
            Record::Mark(mark) => self.markers.mark(thread, timebase.ns(mark.at), mark),
            Record::ClockSync { device, at, device_ns } => {
                self.launches.synchronize(process, device, timebase.ns(at), device_ns)
            }
            Record::Lost { what, count } => self.count_lost(what, count),
            Record::Samples { at, values } => {
                for (series, raw) in values {
                    if let Some(&index) = self.series_indices.get(&series) {
                        self.samples[index].push(Sample { time: timebase.ns(at), raw });
                    }
                }
            }
            Record::Exact(values) => {
                let known = values
                    .into_iter()
                    .filter_map(|(series, value)| Some((*self.series_indices.get(&series)?, value)))
                    .collect();
                self.exact.extend(
                    self.latest_calls[thread as usize].map(|launch| (launch.correlation, known)),
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn end_chunk(&mut self, chunk: Chunk, call: Option<CallSlot>) {
        let last_seen = self.last_seen.entry(chunk.process).or_default();
        *last_seen =
            self.timebase.ns(chunk.now.max(call.map_or(0, |call| call.entered))).max(*last_seen);
        let Some(CallSlot { entered, function, kernel }) = call else { return };
        let call = Call {
            start: self.timebase.ns(entered),
            end: MaybeTime::UNKNOWN,
            correlation: self.calls.len() + 1,
            thread: chunk.thread,
            result: 0,
            kernel: if kernel == 0 { Call::NO_KERNEL } else { self.catalog.kernel_name(kernel) },
            function,
            launched: 0,
        };
        self.calls.push(call);
        self.blocked.push(Blocked {
            call,
            marker: self.markers.path(chunk.thread, &self.threads[chunk.thread]),
        });
    }
}
