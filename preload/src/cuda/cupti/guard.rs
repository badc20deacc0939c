//! Notices that the program is starting a profiler of its own, and hands CUPTI over first.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::{Cupti, locate};
use crate::core::errno::Errno;
use crate::core::symbols::Library;
use crate::core::thread::Thread;

const CAUSE: &str = "the program's own profiler is using CUPTI, which has one user at a time. Turn that profiler off to time all launches";

static CLAIMED: AtomicBool = AtomicBool::new(false);

struct Guarded {
    name: &'static str,
    stub: unsafe extern "C" fn(),
    /// What the program last found under this name with `dlsym`.
    looked_up: AtomicUsize,
}

/// Exports a stub for each function with which a profiler may begin.
macro_rules! guarded {
    ($($name:ident)*) => {
        [$({
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            unsafe extern "C" fn $name() {
                jump_to_choice_of!(choose)
            }
            extern "C" fn choose(_: usize, _: usize, caller: usize) -> usize {
                hand_over(stringify!($name), caller)
            }
            Guarded { name: stringify!($name), stub: $name, looked_up: AtomicUsize::new(0) }
        }),*]
    };
}

static GUARDED: [Guarded; 8] = guarded! {
    cuptiSubscribe cuptiSubscribe_v2 cuptiActivityRegisterCallbacks cuptiActivityEnable
    cuptiActivitySetAttribute cuptiActivityRegisterTimestampCallback cuptiProfilerInitialize cuptiFinalize
};

fn find(name: &[u8]) -> Option<&'static Guarded> {
    GUARDED.iter().find(|guarded| guarded.name.as_bytes() == name)
}

pub fn is_guarded(name: &CStr) -> bool {
    find(name.to_bytes()).is_some()
}

pub fn divert(name: &CStr, address: usize) -> usize {
    find(name.to_bytes()).map_or(address, |guarded| {
        guarded.looked_up.store(address, Relaxed);
        guarded.stub as usize
    })
}

pub fn check_unclaimed() -> Result<(), String> {
    if CLAIMED.load(Relaxed) { Err(CAUSE.into()) } else { Ok(()) }
}

/// Returns the function that the caller meant, which need not be in our copy of libcupti.
fn hand_over(name: &str, caller: usize) -> usize {
    extern "C" fn not_initialized() -> i32 {
        gpuprof_bindings::cupti::CUPTI_ERROR_NOT_INITIALIZED
    }
    let _errno = Errno::keep();
    let caller = Library::containing(caller);
    let is_cupti_itself = Cupti::ours().is_some_and(|cupti| Some(cupti.library) == caller);
    if !is_cupti_itself
        && !CLAIMED.swap(true, Relaxed)
        && let Some(thread) = Cupti::ours().and_then(|_| Thread::current())
        && super::finish(thread, false).is_some()
    {
        thread.process.notice(format!("Later CUDA work is untimed: {CAUSE}."));
    }
    let meant = find(name.as_bytes()).and_then(|guarded| {
        let found_in = |library: Option<Library>| {
            library?.find_str(name).filter(|&address| address != guarded.stub as usize)
        };
        let looked_up = Some(guarded.looked_up.load(Relaxed)).filter(|&address| address != 0);
        found_in(caller)
            .or(looked_up)
            .or_else(|| found_in(Some(Library::NEXT)))
            .or_else(|| found_in(locate::loaded()))
    });
    meant.unwrap_or(not_initialized as *const () as usize)
}
