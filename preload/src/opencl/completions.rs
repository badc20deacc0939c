//! Collects the device times of commands from their events, without ever waiting for one.
//!
//! Events are looked at after the program's own waits, every so many commands, and on a timer.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, Once};

use gpuprof_bindings::opencl::Function::{
    clGetEventInfo, clGetEventProfilingInfo, clReleaseEvent, clRetainEvent,
};
use gpuprof_bindings::opencl::*;
use gpuprof_format::record::{Completion, Record, Token};

use super::driver::Driver;
use super::queues::{self, Queue};
use crate::core::background::{self, Ticker};
use crate::core::fork::PerProcess;
use crate::core::lock;
use crate::core::thread::Thread;
use crate::core::thunk::Word;

/// A queue's events are looked at whenever it has had this many more commands.
const BATCH: usize = 64;
/// The most unfinished commands that are followed on one queue. The driver needs far more memory
/// for each than we do.
const MAX_PENDING: usize = 1 << 22;
/// On an out-of-order queue, an enqueue looks past at most this many unfinished commands. The next
/// one carries on from there.
const MAX_MISSES: usize = 2 * BATCH;

/// A command whose end has not been seen.
#[derive(Clone, Copy)]
pub struct Pending {
    pub driver: &'static Driver,
    pub event: Word,
    pub token: Token,
}

/// The pending commands of one queue, to each of which we hold one reference.
#[derive(Default)]
pub struct Backlog {
    /// Never held across a call to the driver, so an enqueue does not wait for a collection.
    incoming: Mutex<Vec<Pending>>,
    collecting: Mutex<VecDeque<Pending>>,
    /// Commands that are over, and whose events are left for the timer to release.
    unreleased: Mutex<Vec<Pending>>,
    /// How many events we hold.
    count: AtomicUsize,
    /// How many threads are releasing events just now.
    releasing: AtomicUsize,
    /// Whether the program has released the queue. Our events may then be all that keeps its
    /// context alive, and the context's destructor must not run on a thread that does not expect it.
    orphaned: AtomicBool,
    /// Whether commands have been outlasting the calls that enqueue them.
    lagging: AtomicBool,
}

/// Why a collection is made.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// It gives way if another thread is collecting.
    Enqueue,
    /// The program has waited for something, or asks about it.
    Wait,
    Timer,
}

static TICKER: PerProcess<Ticker> = PerProcess::new();

/// Sees to it that the command's end is recorded. Unless the event is `ours`, it is the program's.
///
/// # Safety
/// The event is live.
#[inline(always)]
pub unsafe fn follow(thread: &'static Thread, queue: &'static Queue, command: Pending, ours: bool) {
    let backlog = queue.backlog.get(thread.process);
    // SAFETY: the caller's promise.
    unsafe {
        // Some devices run a command within the call. They then need no list, lock or thread.
        if !backlog.lagging.load(Relaxed)
            && let Some(completion) = read_times(command)
            && completion.end != 0
            && let Some(mut writer) = thread.writer()
        {
            writer.completion(completion);
            drop(writer);
            if ours {
                command.driver.call(clReleaseEvent, [command.event]);
            }
            return;
        }
        if !ours {
            command.driver.call(clRetainEvent, [command.event]);
        }
    }
    backlog.add(thread, queue, command);
}

/// `prepare` runs just before a record is written.
#[inline(always)]
unsafe fn record_if_ended(thread: &Thread, command: Pending, prepare: impl FnOnce()) -> bool {
    let Pending { driver, event, token } = command;
    // SAFETY: the event is live, and its status is an integer.
    let status: Option<i32> =
        unsafe { driver.info(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS) };
    if status.is_some_and(|status| status > CL_COMPLETE) {
        return false;
    }
    prepare();
    if status.is_some_and(|status| status < CL_COMPLETE) {
        thread.record(&Record::Failed(token));
    // SAFETY: the event is live.
    } else if let Some(completion) = unsafe { read_times(command) }
        && let Some(mut writer) = thread.writer()
    {
        writer.completion(completion);
    } else {
        thread.record(&Record::Untimed(token));
        thread.count_lost("device times that the OpenCL driver withheld", 1);
    }
    true
}

#[inline(always)]
unsafe fn read_times(Pending { driver, event, token }: Pending) -> Option<Completion> {
    // The end comes first, since only that is sure to be refused until the command is complete.
    const WHICH: [u32; 4] = [
        CL_PROFILING_COMMAND_END,
        CL_PROFILING_COMMAND_START,
        CL_PROFILING_COMMAND_SUBMIT,
        CL_PROFILING_COMMAND_QUEUED,
    ];
    // Read only after the last call: loading what the driver has just copied there would stall.
    let mut times = [0; 4];
    for (time, which) in times.iter_mut().zip(WHICH) {
        // SAFETY: the event is live, and its times are 64-bit integers.
        unsafe { driver.info_into(clGetEventProfilingInfo, event, which, time) }?;
    }
    let [end, start, submitted, queued] = times;
    Some(Completion { token, queued, submitted, start, end })
}

impl Backlog {
    #[inline(never)]
    fn add(&self, thread: &'static Thread, queue: &'static Queue, command: Pending) {
        if self.count.fetch_add(1, SeqCst) >= MAX_PENDING {
            return self.abandon(thread, queue, command);
        }
        let waiting = {
            let mut incoming = lock(&self.incoming);
            incoming.push(command);
            incoming.len()
        };
        self.lagging.store(true, Relaxed);
        self.orphaned.store(false, Relaxed);
        if waiting % BATCH == 0 {
            collect(thread, queue, Occasion::Enqueue);
            self.lagging.store(self.count.load(Relaxed) > 0, Relaxed);
        }
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| background::at_exit(collect_at_exit));
        TICKER.get(thread.process).wake(collect_on_timer);
    }

    #[cold]
    fn abandon(&self, thread: &'static Thread, queue: &'static Queue, command: Pending) {
        self.count.fetch_sub(1, SeqCst);
        thread.record(&Record::Untimed(command.token));
        thread.count_lost("device times of commands behind four million unfinished ones", 1);
        // SAFETY: we hold this reference.
        unsafe { command.driver.call(clReleaseEvent, [command.event]) };
        collect(thread, queue, Occasion::Enqueue);
    }

    /// All pending commands, oldest first.
    fn take_turn(&self, occasion: Occasion) -> Option<MutexGuard<'_, VecDeque<Pending>>> {
        if self.count.load(SeqCst) == 0 {
            return None;
        }
        let mut pending = match occasion {
            Occasion::Enqueue => self.collecting.try_lock().ok()?,
            Occasion::Wait | Occasion::Timer => lock(&self.collecting),
        };
        pending.extend(lock(&self.incoming).drain(..));
        Some(pending)
    }

    /// No lock may be held, since releasing an event can run the program's callbacks.
    fn release(&self, mut ended: Vec<Pending>, occasion: Occasion) {
        if occasion == Occasion::Timer {
            ended.append(&mut lock(&self.unreleased));
        } else if self.orphaned.load(Relaxed) {
            lock(&self.unreleased).append(&mut ended);
        }
        for command in &ended {
            // SAFETY: we hold this reference.
            unsafe { command.driver.call(clReleaseEvent, [command.event]) };
        }
        self.count.fetch_sub(ended.len(), SeqCst);
    }
}

/// Records the commands of a queue that have ended.
fn collect(thread: &Thread, queue: &Queue, occasion: Occasion) {
    let backlog = queue.backlog.get(thread.process);
    let Some(mut pending) = backlog.take_turn(occasion) else { return };
    let in_order = !queue.out_of_order.load(Relaxed);
    let (mut misses, mut ended) = (0, Vec::new());
    for _ in 0..pending.len() {
        let Some(&command) = pending.front() else { break };
        // The reader orders records by time, and these must follow other threads' launches.
        let stamp = || {
            if ended.is_empty() {
                thread.record(&Record::Now(thread.now()));
            }
        };
        // SAFETY: we hold a reference to the event.
        if unsafe { record_if_ended(thread, command, stamp) } {
            ended.extend(pending.pop_front());
        } else if in_order || (misses == MAX_MISSES && occasion == Occasion::Enqueue) {
            break;
        } else {
            misses += 1;
            pending.rotate_left(1);
        }
    }
    backlog.releasing.fetch_add(1, SeqCst);
    drop(pending);
    backlog.release(ended, occasion);
    backlog.releasing.fetch_sub(1, SeqCst);
}

pub fn collect_all(thread: &Thread) {
    queues::all().for_each(|queue| collect(thread, queue, Occasion::Wait));
}

/// Collects what a wait on `queue` has shown to be over.
pub fn collect_after_wait(thread: &Thread, queue: &Queue) {
    if queue.has_dependencies.load(Relaxed) {
        collect_all(thread);
    } else {
        collect(thread, queue, Occasion::Wait);
    }
}

/// Collects everything before the program counts references, and lets other threads' releases end.
pub fn settle(thread: &Thread) {
    collect_all(thread);
    let is_releasing = |queue: &Queue| queue.backlog.get(thread.process).releasing.load(SeqCst) > 0;
    background::wait_until(|| !queues::all().any(is_releasing));
}

/// Notes that the program has released a reference to the queue, which may have been its last.
pub fn set_orphaned(thread: &Thread, queue: &Queue) {
    let backlog = queue.backlog.get(thread.process);
    backlog.orphaned.store(backlog.count.load(SeqCst) > 0, Relaxed);
}

/// Runs `work`, telling it whether we hold a reference to `event`. That cannot change meanwhile.
pub fn with_holding<R>(
    thread: &Thread,
    queue: &Queue,
    event: Word,
    work: impl FnOnce(bool) -> R,
) -> R {
    let backlog = queue.backlog.get(thread.process);
    let (pending, unreleased) = (backlog.take_turn(Occasion::Wait), lock(&backlog.unreleased));
    let held = pending
        .iter()
        .flat_map(|pending| pending.iter())
        .chain(unreleased.iter())
        .any(|command| command.event == event);
    work(held)
}

fn collect_on_timer(thread: &'static Thread) -> bool {
    let was_busy =
        queues::all().any(|queue| queue.backlog.get(thread.process).count.load(SeqCst) > 0);
    queues::all().for_each(|queue| collect(thread, queue, Occasion::Timer));
    was_busy
}

extern "C" fn collect_at_exit() {
    if let Some(thread) = Thread::for_exit() {
        TICKER.get(thread.process).stop();
        collect_all(thread);
    }
}
