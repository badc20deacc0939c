//! Samples counters into the trace, and opens and closes the window of `--delay` and `--duration`.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use gpuprof_counters::Stop;
use gpuprof_counters::sampling::{Chosen, Sample, Sampled, Watch};
use gpuprof_format::catalog::{Counter, Entry, Series};
use gpuprof_format::layout::Class;
use gpuprof_format::record::Record;
use gpuprof_format::ring::{Announcement, Trace, Writer};

use crate::arguments::Arguments;

/// The sampling thread. Whatever becomes of it, the program runs on.
pub struct Sampler {
    stop: Sender<()>,
    /// Closes when the thread has let go of the trace.
    ended: Receiver<()>,
}

/// How long the last sample may take. The driver of a GPU that has hung may never answer.
const PATIENCE: Duration = Duration::from_secs(3);

impl Sampler {
    pub fn start(
        trace: Arc<Trace>,
        arguments: &Arguments,
        mut chosen: Chosen,
        program: u32,
    ) -> Self {
        let ((stop, stopped), (running, ended)) = (channel(), channel());
        let now = Instant::now();
        let opens = now.checked_add(arguments.delay.unwrap_or_default());
        let closes =
            opens.zip(arguments.duration).and_then(|(opens, duration)| opens.checked_add(duration));
        let pauses = [opens.map(|at| (at, false)), closes.map(|at| (at, true))]
            .into_iter()
            .flatten()
            .collect();
        let interval = arguments.sample_interval;
        let thread = std::thread::Builder::new().spawn(move || {
            let writer = Writer::new(trace.clone(), Class::Samples);
            let started = std::mem::take(&mut chosen.started);
            let mut sampling = Sampling {
                trace,
                writer,
                chosen,
                interval,
                watched: Vec::new(),
                known: HashSet::new(),
                told: HashSet::new(),
            };
            sampling.watch_process(program, None);
            sampling.watch(started, None);
            sampling.run(&stopped, pauses);
            drop((sampling, running));
        });
        if let Err(error) = thread {
            crate::say(format_args!("cannot sample counters: {error}"));
        }
        Self { stop, ended }
    }

    /// Takes a last sample.
    pub fn finish(self, trace: &Trace) {
        drop(self.stop);
        if self.ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            trace.define(&Entry::Notice(
                "A GPU's driver stopped answering, so the last samples are missing; see dmesg."
                    .into(),
            ));
        }
    }
}

struct Sampling {
    trace: Arc<Trace>,
    writer: Writer,
    chosen: Chosen,
    interval: Duration,
    watched: Vec<Watched>,
    /// A process announces itself again after each `exec`, and a device comes from each of its users.
    known: HashSet<Announcement>,
    /// Each process would repeat what the first one said.
    told: HashSet<String>,
}

struct Watched {
    sampled: Sampled,
    /// The ids of its counters' series.
    series: Vec<u32>,
    announced_as: Option<Announcement>,
}

impl Sampling {
    fn run(&mut self, stopped: &Receiver<()>, mut pauses: VecDeque<(Instant, bool)>) {
        let mut next_sample = Instant::now();
        loop {
            let now = Instant::now();
            if let Some((_, paused)) = pauses.pop_front_if(|(at, _)| *at <= now) {
                self.sample(paused);
                self.trace.set_paused(paused);
                next_sample = now;
            }
            if next_sample <= now {
                self.sample(false);
                next_sample = (next_sample + self.interval).max(now + self.interval / 2);
            }
            // A writer that finds no spare grows the file itself, and counts its losses if it cannot.
            let _ = self.trace.prepare_spares();
            let wake = pauses.front().map_or(next_sample, |&(at, _)| at.min(next_sample));
            if stopped.recv_timeout(wake.saturating_duration_since(Instant::now()))
                != Err(RecvTimeoutError::Timeout)
            {
                self.sample(true);
                // Nobody will be here to open the window for processes that outlive the program.
                if !pauses.is_empty() {
                    self.trace.set_paused(false);
                }
                return;
            }
        }
    }

    /// With `last`, nothing later will be recorded.
    fn sample(&mut self, last: bool) {
        self.trace.calibrate();
        for subject in self.trace.clone().take_announcements() {
            match subject {
                _ if self.known.contains(&subject) => {}
                Announcement::Process { pid, started } => self.watch_process(pid, Some(started)),
                Announcement::Device(bus) => self.watch_device(bus),
            }
        }
        // Sources are read even so, or those that keep their samples would overflow.
        let is_paused = self.trace.paused().load(Relaxed) != 0;
        let mut failures = Vec::new();
        self.watched.retain_mut(|watched| match watched.sampled.read(last) {
            Ok(samples) => {
                let (tick, now) = (self.trace.clock().now(), Instant::now());
                for Sample { at, values } in samples.into_iter().filter(|_| !is_paused) {
                    let values =
                        values.into_iter().map(|(index, raw)| (watched.series[index], raw));
                    let at = self.trace.tick_before(tick, now - at);
                    self.writer.write(&Record::Samples { at, values: values.collect() });
                }
                true
            }
            Err(Stop::Gone) => {
                watched.announced_as.as_ref().map(|subject| self.known.remove(subject));
                false
            }
            Err(Stop::Failed(cause)) => {
                failures.push(format!("Sampling of some counters has stopped: {cause}."));
                false
            }
        });
        failures.into_iter().for_each(|notice| self.tell(notice));
    }

    fn tell(&mut self, notice: String) {
        if self.told.insert(notice.clone()) {
            self.trace.define(&Entry::Notice(notice));
        }
    }

    fn watch_process(&mut self, pid: u32, claimed_start: Option<u32>) {
        let start_time = || {
            let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
            stat.ok().map(|stat| stat.starttime as u32)
        };
        // A process in another pid namespace gives a pid that is someone else's here.
        let Some(started) =
            start_time().filter(|&started| claimed_start.is_none_or(|claimed| claimed == started))
        else {
            return;
        };
        let mut watch = self.chosen.for_process(pid);
        // Nothing is amiss if the process has merely ended.
        watch.problems.retain(|_| start_time() == Some(started));
        self.watch(watch, Some(Announcement::Process { pid, started }));
    }

    fn watch_device(&mut self, bus: String) {
        self.watch(self.chosen.for_device(&bus), None);
        self.known.insert(Announcement::Device(bus));
    }

    fn watch(&mut self, Watch { sampled, problems }: Watch, announced_as: Option<Announcement>) {
        for problem in problems {
            self.tell(format!("Some counters are missing: {problem}."));
        }
        for sampled in sampled {
            let define = |counter: &Counter| {
                let (id, counter, scope) =
                    (self.trace.new_id(), counter.clone(), sampled.scope.clone());
                self.trace.define(&Entry::Series(Series { id, counter, scope }));
                id
            };
            let series = sampled.counters.iter().map(define).collect();
            self.known.extend(announced_as.clone());
            self.watched.push(Watched { sampled, series, announced_as: announced_as.clone() });
        }
    }
}
