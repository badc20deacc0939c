//! Fetches the times of work that has ended: when a queue needs its signals back, after the
//! program's own waits, every 50 ms and at exit.

use std::collections::VecDeque;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI64};

use gpuprof_bindings::rocm::hsa::Function::*;
use gpuprof_bindings::rocm::hsa::*;
use gpuprof_format::record::{Allocation, Completion, NO_TOKEN, Record, Token};

use super::congestion::{self, Congestion};
use super::queues::{QUEUES, Queue};
use super::{agents, kernels, memory, relay, runtime, signals};
use crate::core::background::{self, Ticker};
use crate::core::errno::Errno;
use crate::core::fork::PerProcess;
use crate::core::lock;
use crate::core::thread::Thread;
use crate::core::thunk::Word;

/// A queue gets this many signals before it reuses any, and takes back at most as many at once.
const BATCH: usize = 64;
/// More than the runtime errs by when it converts a device's time.
const CONVERSION_ERROR_NS: u64 = 1_000_000;

static TICKER: PerProcess<Ticker> = PerProcess::new();
static CLOCKS_ARE_DUE: AtomicBool = AtomicBool::new(false);

pub type Times = hsa_amd_profiling_dispatch_time_t;

/// Work whose signal is live.
#[derive(Clone, Copy)]
pub struct Pending {
    /// It falls below 1 at the end.
    pub signal: Word,
    /// The program's signal, if ours stands in for one.
    pub theirs: Word,
    pub token: Token,
    pub submitted_ns: u64,
    /// The agent, unless it is a copy.
    pub kernel_on: Option<Word>,
}

/// # Safety
/// The signal is live.
#[inline(always)]
pub unsafe fn value_of<'a>(signal: Word) -> &'a AtomicI64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicI64::from_ptr(&raw mut (*(signal.0 as *mut amd_signal_t)).value) }
}

impl Pending {
    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        // SAFETY: the signal is live.
        unsafe { value_of(self.signal) }.load(Acquire) < 1
    }

    #[inline(always)]
    pub fn times(&self) -> Option<Times> {
        // SAFETY: the signal and the agent are live.
        unsafe {
            match self.kernel_on {
                Some(agent) => runtime::get(hsa_amd_profiling_get_dispatch_time, |times| {
                    [agent, self.signal, times]
                }),
                None => runtime::get(hsa_amd_profiling_get_async_copy_time, |times| {
                    [self.signal, times]
                }),
            }
        }
    }

    #[inline(always)]
    pub fn record(&self, thread: &Thread, times: Option<Times>) {
        let times = times.map(|Times { start, end }| [start, end].map(runtime::nanoseconds));
        // Where the device has stamped nothing, the signal still holds the times of its last use.
        match times
            .filter(|&[start, _]| start.saturating_add(CONVERSION_ERROR_NS) >= self.submitted_ns)
        {
            Some([start, end]) => record(thread, self.token, self.submitted_ns, start, end),
            None => give_up(thread, self.token),
        }
    }

    /// Makes a signal of ours ready for its next use.
    #[inline(always)]
    pub fn reset(&self) {
        let signal = self.signal.0 as *mut amd_signal_t;
        // SAFETY: it is live, and the device has done with it.
        unsafe {
            (&raw mut (*signal).start_ts).write(0);
            (&raw mut (*signal).end_ts).write(0);
            value_of(self.signal).store(1, Relaxed);
        }
    }
}

#[inline(always)]
pub fn record(thread: &Thread, token: Token, submitted: u64, start: u64, end: u64) {
    if let Some(mut writer) = thread.writer() {
        writer.completion(Completion { token, queued: submitted, submitted, start, end });
    }
    if !CLOCKS_ARE_DUE.load(Relaxed) {
        CLOCKS_ARE_DUE.store(true, Relaxed);
    }
}

#[cold]
pub fn give_up(thread: &Thread, token: Token) {
    thread.record(&Record::Untimed(token));
    thread.count_lost("device times that the HSA runtime did not give", 1);
}

/// What a queue has been given, and its signals.
#[derive(Default)]
pub struct InFlight {
    /// Each with how many packets the queue had been given up to it.
    pending: VecDeque<(Pending, u64)>,
    free: Vec<Word>,
    pub congestion: Congestion,
}

impl InFlight {
    /// `packets` counts those that have not been passed on yet, up to this one.
    #[inline(always)]
    pub fn push(&mut self, pending: Pending, packets: usize) {
        self.pending.push_back((pending, self.congestion.track(packets)));
    }

    #[inline(always)]
    pub fn take_signal(&mut self, thread: &Thread, queue: &Queue) -> Option<Word> {
        self.free.pop().or_else(|| self.find_signal(thread, queue))
    }

    #[inline(never)]
    fn find_signal(&mut self, thread: &Thread, queue: &Queue) -> Option<Word> {
        if self.pending.len() > 2 * queue.ring.size as usize + BATCH {
            // More than the queue holds: they have overtaken the oldest.
            self.collect_all(thread);
        } else if self.pending.len() >= BATCH {
            self.collect_oldest(thread, BATCH);
        }
        // Nobody waits for these, so they need none of the process's few interrupts.
        let arguments =
            |signal| [Word(1), Word(0), Word::NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY.into(), signal];
        // SAFETY: it stores a signal.
        self.free.pop().or_else(|| unsafe { runtime::get(hsa_amd_signal_create, arguments) })
    }

    fn oldest_has_ended(&self) -> bool {
        self.pending.front().is_some_and(|(pending, _)| pending.has_ended())
    }

    pub fn collect_oldest(&mut self, thread: &Thread, most: usize) {
        for _ in 0..most {
            let Some(ended) = self.pending.pop_front_if(|(pending, _)| pending.has_ended()) else {
                return;
            };
            self.finish(thread, ended);
        }
    }

    fn collect_all(&mut self, thread: &Thread) {
        let mut all = std::mem::take(&mut self.pending);
        all.retain(|&work| work.0.has_ended().then(|| self.finish(thread, work)).is_none());
        self.pending = all;
    }

    #[inline(always)]
    fn finish(&mut self, thread: &Thread, (pending, position): (Pending, u64)) {
        if pending.token != NO_TOKEN {
            let times = pending.times();
            pending.record(thread, times);
            if !pending.theirs.is_null() {
                signals::stood_in(thread, pending, times);
            }
        }
        pending.reset();
        self.free.push(pending.signal);
        self.congestion.reached(position);
    }
}

/// The reader orders records by time, and completions must follow other threads' launches.
pub fn stamp(thread: &Thread) {
    thread.record(&Record::Now(thread.now()));
}

/// Call it after submitting work.
#[inline(always)]
pub fn expect(thread: &Thread) {
    TICKER.get(thread.process).wake(round);
}

/// So that what the program has waited for is in the file, however the process ends.
pub fn after_wait(thread: &Thread) {
    for queue in lock(QUEUES.get(thread.process)).values() {
        let mut in_flight = lock(&queue.in_flight);
        if in_flight.oldest_has_ended() {
            stamp(thread);
            in_flight.collect_oldest(thread, usize::MAX);
        }
    }
    signals::collect(thread);
}

fn round(thread: &'static Thread) -> bool {
    let mut is_busy = signals::collect(thread);
    for queue in lock(QUEUES.get(thread.process)).values() {
        let mut in_flight = lock(&queue.in_flight);
        // A hang must not fill a ring with records.
        if in_flight.pending.iter().any(|(pending, _)| pending.has_ended()) {
            stamp(thread);
            in_flight.collect_all(thread);
        }
        is_busy |= !in_flight.pending.is_empty();
        is_busy |= congestion::resume(queue, in_flight);
    }
    if CLOCKS_ARE_DUE.swap(false, Relaxed) {
        synchronize_clocks(thread);
    }
    is_busy
}

pub fn synchronize_clocks(thread: &Thread) {
    let now = thread.process.trace.clock().pair_with(runtime::now_ns);
    for device in agents::devices() {
        thread.record(&Record::ClockSync { device, at: now.tick, device_ns: now.ns });
    }
}

pub fn collect_at_exit() {
    extern "C" fn exiting() {
        let _errno = Errno::keep();
        if let Some(thread) = Thread::for_exit() {
            // Later handlers may wait for a queue that only our thread can get going again.
            if !congestion::is_needed() {
                TICKER.get(thread.process).stop();
            }
            // A signal's handler may have called `exit` while this very thread held a lock.
            let are_free = || {
                let queues = QUEUES.get(thread.process).try_lock();
                queues.is_ok_and(|queues| {
                    queues.values().all(|queue| queue.in_flight.try_lock().is_ok())
                }) && signals::are_free(thread)
            };
            if background::wait_until(are_free) {
                round(thread);
            }
        }
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| background::at_exit(exiting));
}

/// For a queue that is out of use. What has not ended stays unfinished, and keeps its signal.
pub fn close(thread: &Thread, queue: &Queue) {
    let mut in_flight = lock(&queue.in_flight);
    stamp(thread);
    in_flight.collect_all(thread);
    signals::destroy(std::mem::take(&mut in_flight.free));
}

/// For a runtime that is shutting down, and may be started again.
pub fn shut_down(thread: &'static Thread) {
    let queues = std::mem::take(&mut *lock(QUEUES.get(thread.process)));
    queues.values().for_each(|queue| close(thread, queue));
    // The runtime leaves them be, and they still point to these.
    std::mem::forget(queues);
    signals::forget_all(thread);
    relay::destroy_signals();
    kernels::forget_all();
    for block in memory::take_all() {
        let free = Allocation { block, freed: true, captured: false, at: thread.now() };
        thread.record(&Record::Allocation(free));
    }
    synchronize_clocks(thread);
}
