//! The process's end of the trace. A forked child gets its own when it first needs one.

use std::ffi::c_void;
use std::io::Write;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use gpuprof_bindings::Signature;
use gpuprof_format::catalog::{self, Api, Ending, Entry, Run};
use gpuprof_format::record::bounded_text;
use gpuprof_format::ring::{Announcement, NewTrace, Trace};
use gpuprof_format::settings::{
    Capture, DEVICE_VARIABLES, JOB_VARIABLES, RANK_VARIABLES, SIZE_VARIABLES,
};

use super::errno::Errno;
use super::fork::{ForkMarker, install};
use super::ranges::StartedRanges;
use super::settings::{self, Settings};
use super::thread::Thread;
use super::{Map, empty_map, lock};

pub struct Process {
    pub trace: Arc<Trace>,
    pub settings: &'static Settings,
    pub next_token: AtomicU64,
    /// How many reasons the process has to be recording: without `--capture`, always one.
    pub open_windows: AtomicI32,
    pub ranges: StartedRanges,
    profiler_running: AtomicBool,
    marker: &'static ForkMarker,
    notices: Mutex<Map<String, ()>>,
}

/// What every call asks of its process. A thread keeps a copy, which spares it a chain of loads.
#[derive(Clone, Copy)]
pub struct ProcessView {
    process: &'static Process,
    marker: &'static ForkMarker,
    paused: &'static AtomicU32,
}

impl ProcessView {
    /// False in a forked child.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        std::ptr::eq(self.marker.process.load(Relaxed), self.process)
    }

    /// Whether calls that begin now are to be recorded.
    #[inline(always)]
    pub fn is_capturing(&self) -> bool {
        self.process.open_windows.load(Relaxed) > 0 && self.paused.load(Relaxed) == 0
    }
}

impl Process {
    /// None if we are not to trace, or cannot.
    pub fn current() -> Option<&'static Self> {
        let settings = settings::get()?;
        let marker = ForkMarker::get()?;
        if marker.process.load(Acquire).is_null() && !marker.failed.load(Relaxed) {
            Self::start(settings, marker);
        }
        Self::started()
    }

    /// The same, but only if something has been recorded.
    pub fn started() -> Option<&'static Self> {
        // SAFETY: the pointer is null or a leaked box.
        unsafe { ForkMarker::get()?.process.load(Acquire).as_ref() }
    }

    pub fn view(&'static self) -> ProcessView {
        ProcessView { process: self, marker: self.marker, paused: self.trace.paused() }
    }

    /// Follows the program's calls to start and stop a profiler, which do not nest.
    pub fn set_profiler_running(&self, running: bool) {
        if matches!(self.settings.capture, Some(Capture::ProfilerApi))
            && self.profiler_running.swap(running, Relaxed) != running
        {
            self.open_windows.fetch_add(if running { 1 } else { -1 }, Relaxed);
        }
    }

    /// Tells the user something, once.
    pub fn notice(&self, text: impl Into<String>) {
        let text = text.into();
        if lock(&self.notices).insert(text.clone(), ()).is_none() {
            self.trace.define(&Entry::Notice(text));
        }
    }

    pub fn describe_api(
        &self,
        id: u8,
        name: &str,
        withholds_completions: bool,
        functions: &[Signature],
    ) {
        let functions = functions.iter().map(|function| function.name.into());
        self.trace.describe_api(id, || Api {
            id,
            name: name.into(),
            withholds_completions,
            functions: functions.collect(),
        });
    }

    #[cold]
    fn start(settings: &'static Settings, marker: &'static ForkMarker) {
        let _errno = Errno::keep();
        let trace = match open_trace(settings) {
            Ok(trace) => Arc::new(trace),
            Err(error) => {
                // With no trace to count the loss in, this is the only way not to hide it.
                if !marker.failed.swap(true, Relaxed) {
                    let (pid, path) = (std::process::id(), settings.output.display());
                    let _ = writeln!(
                        std::io::stderr(),
                        "gpuprof: process {pid} is not traced: cannot write {path}: {error}"
                    );
                }
                return;
            }
        };
        let process = Self {
            settings,
            // A forked child may be handed the ids of its parent's ranges, and must not have the same.
            next_token: AtomicU64::new(u64::from(trace.process() % (1 << 20)) << 40 | 1),
            open_windows: AtomicI32::new(settings.capture.is_none().into()),
            ranges: StartedRanges::default(),
            profiler_running: AtomicBool::new(false),
            marker,
            notices: empty_map(),
            trace,
        };
        if let Some(process) = install(&marker.process, null_mut(), process) {
            process.introduce();
        }
    }

    fn introduce(&self) {
        const MAX_VALUE_BYTES: usize = 1024;
        let named = RANK_VARIABLES
            .iter()
            .chain(&SIZE_VARIABLES)
            .chain(&JOB_VARIABLES)
            .chain(&DEVICE_VARIABLES);
        let variables = named.filter_map(|&name| {
            Some((
                name.into(),
                bounded_text(std::env::var_os(name)?.as_encoded_bytes(), MAX_VALUE_BYTES),
            ))
        });
        let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
        let pid = std::process::id();
        self.trace.define(&Entry::Process(catalog::Process {
            id: self.trace.process(),
            pid,
            parent_pid: std::os::unix::process::parent_id(),
            at: self.trace.clock().now(),
            name: bounded_text(
                program.file_name().unwrap_or_default().as_encoded_bytes(),
                MAX_VALUE_BYTES,
            ),
            variables: variables.collect(),
        }));
        if let Some(started) = start_time() {
            self.trace.announce(&Announcement::Process { pid, started: started as u32 });
        }
        watch_exit();
    }
}

fn open_trace(settings: &Settings) -> std::io::Result<Trace> {
    // The spool is gone once the launcher has made its last copy.
    let mut existing = settings.spool.iter().chain([&settings.output]);
    existing.find_map(|path| Trace::join(path, settings.run_id).ok()).map(Ok).unwrap_or_else(|| {
        let window = settings.capture.as_ref().map(|capture| format!("--capture {capture}"));
        let new = NewTrace {
            run_id: settings.run_id,
            ring_bytes: settings.ring_bytes,
            overwrite: settings.overwrite,
            run: Run::here(std::env::args_os(), window),
        };
        new.place(&settings.output).map(|placed| placed.trace)
    })
}

/// Field 22 of `stat`. The second, the name, may hold spaces and parentheses.
fn start_time() -> Option<u64> {
    let stat = std::fs::read("/proc/self/stat").ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    after_name.split_whitespace().nth(22 - 3)?.parse().ok()
}

fn watch_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(i32, *mut c_void), argument: *mut c_void) -> i32;
    }
    extern "C" fn exited(status: i32, _: *mut c_void) {
        // Describing the ending allocates, which an exit from within the driver may not survive.
        let in_call = Thread::started().is_some_and(Thread::is_in_call);
        if let Some(Process { trace, .. }) = Process::started().filter(|_| !in_call) {
            let how = Ending::Exited(status & 0xff);
            trace.define(&Entry::Ended {
                pid: std::process::id(),
                at: trace.calibrate().tick,
                how,
            });
        }
    }
    // A forked child inherits the handler along with this flag.
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, Relaxed) {
        // SAFETY: the handler stays mapped, as this library is linked with `-z nodelete`.
        unsafe { on_exit(exited, null_mut()) };
    }
}
