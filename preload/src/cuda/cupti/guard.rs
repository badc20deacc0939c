//! Notices that the program is starting a profiler of its own, and hands CUPTI over first.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::{Cupti, locate};
use crate::core::errno::Errno;
use crate::core::exports::Exports;
use crate::core::symbols::Library;

pub const CAUSE: &str = "the program's own profiler is using CUPTI, which has one user at a time. Turn that profiler off to time all launches";

static CLAIMED: AtomicBool = AtomicBool::new(false);

struct Guarded {
    name: &'static str,
    /// What the program last found under this name with `dlsym`, and the stub that it got instead.
    looked_up: AtomicUsize,
    diverted: unsafe extern "C" fn(),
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
            #[unsafe(naked)]
            unsafe extern "C" fn diverted() {
                jump_to_choice_of!(choose_looked_up)
            }
            extern "C" fn choose(_: usize, _: usize, _: usize, caller: usize) -> usize {
                linked(stringify!($name), caller)
            }
            extern "C" fn choose_looked_up() -> usize {
                hand_over();
                find(stringify!($name).as_bytes()).map_or(0, |guarded| guarded.looked_up.load(Relaxed))
            }
            Guarded { name: stringify!($name), looked_up: AtomicUsize::new(0), diverted }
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

pub struct Guards;

impl Exports for Guards {
    fn has(&self, name: &CStr) -> bool {
        find(name.to_bytes()).is_some()
    }

    fn is_loaded(&self, _: &CStr) -> bool {
        super::is_loaded()
    }

    fn divert(&self, name: &CStr, address: usize) -> usize {
        find(name.to_bytes()).map_or(address, |guarded| {
            guarded.looked_up.store(address, Relaxed);
            guarded.diverted as usize
        })
    }
}

pub fn check_unclaimed() -> Result<(), String> {
    if CLAIMED.load(SeqCst) { Err(CAUSE.into()) } else { Ok(()) }
}

fn hand_over() {
    let _errno = Errno::keep();
    if !CLAIMED.swap(true, SeqCst) {
        super::give_way();
    }
}

/// Returns the function that the caller was linked to, which need not be in our copy of libcupti.
fn linked(name: &str, caller: usize) -> usize {
    extern "C" fn not_initialized() -> i32 {
        gpuprof_bindings::cupti::CUPTI_ERROR_NOT_INITIALIZED
    }
    let _errno = Errno::keep();
    let caller = Library::containing(caller);
    if Cupti::ours().is_none_or(|cupti| Some(cupti.library) != caller) {
        hand_over();
    }
    let found_in = |library: Option<Library>| {
        library?.find_str(name).filter(|&address| !Library::is_ours(address))
    };
    let meant = found_in(caller)
        .or_else(|| found_in(Some(Library::NEXT)))
        .or_else(|| found_in(locate::loaded()));
    meant.unwrap_or(not_initialized as *const () as usize)
}
