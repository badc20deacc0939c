//! Samples counters into the trace, and opens and closes the window of `--delay` and `--duration`.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gpuprof_counters::{ProcessSource, Source};
use gpuprof_format::catalog::{Entry, Series};
use gpuprof_format::layout::Class;
use gpuprof_format::record::Record;
use gpuprof_format::ring::{Announcement, Trace, Writer};

use crate::arguments::Arguments;

/// The sampling thread. Whatever becomes of it, the program runs on.
pub struct Sampler {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Sampler {
    pub fn start(trace: Arc<Trace>, arguments: &Arguments, program: u32) -> Self {
        let (stop, stopped) = channel();
        let now = Instant::now();
        let opens = now.checked_add(arguments.delay.unwrap_or_default());
        let closes =
            opens.zip(arguments.duration).and_then(|(opens, duration)| opens.checked_add(duration));
        let pauses = [opens.map(|at| (at, false)), closes.map(|at| (at, true))]
            .into_iter()
            .flatten()
            .collect();
        let (wanted, interval) = (arguments.counters.clone(), arguments.sample_interval);
        let thread = std::thread::Builder::new().spawn(move || {
            let writer = Writer::new(trace.clone(), Class::Samples);
            let mut sampling = Sampling {
                trace,
                writer,
                wanted,
                interval,
                watched: Vec::new(),
                known: HashSet::new(),
            };
            sampling.watch_process(program, None);
            sampling.run(&stopped, pauses);
        });
        let thread = thread
            .inspect_err(|error| crate::say(format_args!("cannot sample counters: {error}")))
            .ok();
        Self { stop, thread }
    }

    /// Takes a last sample.
    pub fn finish(self) {
        drop(self.stop);
        self.thread.map(JoinHandle::join);
    }
}

struct Sampling {
    trace: Arc<Trace>,
    writer: Writer,
    wanted: Option<Vec<String>>,
    interval: Duration,
    watched: Vec<Watched>,
    /// A process announces itself again after each `exec`.
    known: HashSet<Announcement>,
}

struct Watched {
    source: Box<dyn Source>,
    /// For each of its counters, the id of its series if it is wanted.
    series: Vec<Option<u32>>,
    process: Announcement,
}

impl Sampling {
    fn run(&mut self, stopped: &Receiver<()>, mut pauses: VecDeque<(Instant, bool)>) {
        let mut next_sample = Instant::now();
        loop {
            let now = Instant::now();
            if let Some((_, paused)) = pauses.pop_front_if(|(at, _)| *at <= now) {
                self.sample();
                self.trace.set_paused(paused);
                next_sample = now;
            }
            if next_sample <= now {
                self.sample();
                next_sample = (next_sample + self.interval).max(now + self.interval / 2);
            }
            // A writer that finds no spare grows the file itself, and counts its losses if it cannot.
            let _ = self.trace.prepare_spares();
            let wake = pauses.front().map_or(next_sample, |&(at, _)| at.min(next_sample));
            if stopped.recv_timeout(wake.saturating_duration_since(Instant::now()))
                != Err(RecvTimeoutError::Timeout)
            {
                self.sample();
                // Nobody will be here to open the window for processes that outlive the program.
                if !pauses.is_empty() {
                    self.trace.set_paused(false);
                }
                return;
            }
        }
    }

    fn sample(&mut self) {
        self.trace.calibrate();
        for process in self.trace.clone().take_announcements() {
            self.watch_process(process.pid, Some(process.started));
        }
        if self.trace.paused().load(std::sync::atomic::Ordering::Relaxed) != 0 {
            return;
        }
        self.watched.retain_mut(|watched| {
            let Some(values) = watched.source.read() else {
                self.known.remove(&watched.process);
                return false;
            };
            let at = self.trace.clock().now();
            let values =
                watched.series.iter().zip(values).filter_map(|(&series, value)| series.zip(value));
            self.writer.write(&Record::Samples { at, values: values.collect() });
            true
        });
    }

    fn watch_process(&mut self, pid: u32, claimed_start: Option<u32>) -> Option<()> {
        let source = ProcessSource::new(pid)?;
        let process = Announcement { pid, started: source.start_time()? as u32 };
        // A process in another pid namespace gives a pid that is someone else's here.
        if claimed_start.is_some_and(|claimed| claimed != process.started)
            || self.known.contains(&process)
        {
            return None;
        }
        let series = self.define_series(&source);
        series.iter().any(Option::is_some).then(|| {
            self.known.insert(process);
            self.watched.push(Watched { source: Box::new(source), series, process });
        })
    }

    fn define_series(&self, source: &dyn Source) -> Vec<Option<u32>> {
        let define = |mut counter: gpuprof_format::catalog::Counter| {
            self.wanted.as_ref().is_none_or(|wanted| wanted.contains(&counter.name)).then(|| {
                counter.period_ns = counter.period_ns.max(self.interval.as_nanos() as u64);
                let id = self.trace.new_id();
                self.trace.define(&Entry::Series(Series { id, counter, scope: source.scope() }));
                id
            })
        };
        source.counters().into_iter().map(define).collect()
    }
}
