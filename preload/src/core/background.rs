//! Work that goes on while the program is blocked, and stops before the program is torn down.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::thread::Thread;

/// So that a completion reaches the file within about 100 ms.
const PERIOD: Duration = Duration::from_millis(50);
/// The thread leaves after this many periods without work, so it never keeps a process alive.
const IDLE_PERIODS: u32 = 20;

/// A back end's periodic thread.
#[derive(Default)]
pub struct Ticker {
    running: AtomicBool,
    working: AtomicBool,
    stopped: AtomicBool,
}

/// One round of work, which returns whether there may be more.
pub type Round = fn(&'static Thread) -> bool;

impl Ticker {
    pub const fn new() -> Self {
        Self {
            running: AtomicBool::new(false),
            working: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
        }
    }
    /// Makes sure that `round` will be run soon. Call it after making work for it.
    #[inline(always)]
    pub fn wake(&'static self, round: Round) {
        if !self.running.load(SeqCst) {
            self.start(round);
        }
    }

    /// Waits for the round in progress, and allows no other.
    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        wait_until(|| !self.working.load(SeqCst));
    }

    #[cold]
    fn start(&'static self, round: Round) {
        if !self.running.swap(true, SeqCst) {
            // If there is no thread to be had, the program's own calls still collect the results.
            let _ = without_signals(|| {
                std::thread::Builder::new().name("gpuprof".into()).spawn(move || self.run(round))
            });
        }
    }

    fn run(&self, round: Round) -> Option<()> {
        let thread = Thread::current()?;
        let work = || self.guarded(round, thread);
        loop {
            let mut idle = 0;
            while idle < IDLE_PERIODS {
                std::thread::sleep(PERIOD);
                idle = if work()? { 0 } else { idle + 1 };
            }
            self.running.store(false, SeqCst);
            // Work may have come just before the store, from a caller that saw us running.
            if !work()? || self.running.swap(true, SeqCst) {
                return None;
            }
        }
    }

    fn guarded(&self, round: Round, thread: &'static Thread) -> Option<bool> {
        thread.process.trace.calibrate();
        self.working.store(true, SeqCst);
        let more = (!self.stopped.load(SeqCst)).then(|| round(thread));
        self.working.store(false, SeqCst);
        more
    }
}

/// Waits for another of our threads, but not for long: it may be waiting for the program. Safe in a
/// signal handler. Returns whether it is done.
pub fn wait_until(done: impl Fn() -> bool) -> bool {
    const STEP: Duration = Duration::from_micros(200);
    let deadline = Instant::now() + 5 * PERIOD;
    while !done() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(STEP);
    }
    true
}

/// A new thread inherits its creator's mask, and ours must not take the program's signals.
pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: both sets are initialised before they are read.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

/// Runs `handler` at exit, before the handlers and destructors of the driver, which came earlier.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler stays mapped, as this library is linked with `-z nodelete`.
    unsafe { libc::atexit(handler) };
}
