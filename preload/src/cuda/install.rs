//! Gets our hooks in front of the driver, however the program reaches it.
//!
//! A program that links libcuda finds our exports first. The CUDA runtime, static or not, asks
//! `dlsym` for `cuGetProcAddress` and that for everything else, and we hand out hooks from both.

use std::ffi::CStr;

use gpuprof_bindings::cuda::{CUDA_SUCCESS, FUNCTIONS, Function};

use super::call::{self, CuCall};
use super::{cupti, displaced, driver, hooks};
use crate::core::symbols::{FunctionTable, Library};
use crate::core::thread::Thread;
use crate::core::thunk::Word;

/// The route of calls to our exports.
pub const EXPORTED: usize = 0;
/// The route of calls to addresses that we handed out. It has real functions of its own, since
/// another preloaded library may stand behind our exports and look the driver's up in turn.
pub const DIVERTED: usize = 1;

static BEHIND_EXPORTS: FunctionTable<{ FUNCTIONS.len() }> = FunctionTable::new();
static BEHIND_DIVERTED: FunctionTable<{ FUNCTIONS.len() }> = FunctionTable::new();

#[inline(always)]
pub fn real(route: usize, function: Function) -> Option<usize> {
    if route == DIVERTED {
        return BEHIND_DIVERTED.get(function as usize);
    }
    // A Python extension's libcuda is not in the global scope, and a stub may not have loaded it yet.
    let name = function.signature().name;
    BEHIND_EXPORTS.get_or_find(function as usize, || {
        call::describe_api();
        Library::NEXT.find_str(name).or_else(|| Library::load(driver::NAME).ok()?.find_str(name))
    })
}

fn hooked_function(name: &CStr) -> Option<Function> {
    let [b'c', b'u', b'A'..=b'Z', ..] = name.to_bytes() else { return None };
    Function::named(name.to_bytes()).filter(|&function| hooks::diverted(function).is_some())
}

/// Whether we have, and export, a hook of this name.
pub fn is_hooked(name: &CStr) -> bool {
    hooked_function(name).is_some() || cupti::is_guarded(name)
}

/// Whether nothing stands behind our export of this name, so that a program which probes for the
/// symbol must not find it.
pub fn is_empty_export(name: &CStr) -> bool {
    let is_loaded = hooked_function(name)
        .map_or_else(cupti::is_loaded, |function| driver::address(function).is_some());
    !is_loaded && Library::NEXT.find(name).is_none()
}

/// Some libraries keep the driver's functions in variables of the same names, which our exports
/// displace. Before one stores the result of a lookup there, it gets its own variables back.
pub fn before_lookup(name: &CStr, caller: usize) {
    if let [b'c', b'u', b'A'..=b'Z', ..] = name.to_bytes() {
        let names = Function::ALL.iter().filter(|&&function| hooks::diverted(function).is_some());
        displaced::restore_variables(caller, name, names.map(|function| function.signature().name));
    }
}

/// Returns what to hand out for the symbol of this name at this address.
pub fn divert(name: &CStr, address: usize) -> usize {
    match hooked_function(name) {
        Some(function) => hook_for(function, address).unwrap_or(address),
        None => cupti::divert(name, address),
    }
}

fn hook_for(function: Function, address: usize) -> Option<usize> {
    call::describe_api();
    // Opening the library again pins it, so that the address stays good.
    Library::containing(address);
    hooks::diverted(function).filter(|_| BEHIND_DIVERTED.adopt(function as usize, address))
}

/// For `cuGetProcAddress`. One name stands for several functions, by version and flags, so the
/// function is told by its address.
///
/// # Safety
/// `place` is where the call stores the address.
pub unsafe fn get_proc_address<const N: usize>(call: &mut CuCall<N>, place: Word) -> Word {
    let result = call.forward_untimed();
    // SAFETY: the caller's promise.
    unsafe {
        if result.i32() == CUDA_SUCCESS
            && let Some(found @ 1..) = place.read::<usize>()
            && let Some(&function) =
                Function::ALL.iter().find(|&&function| driver::address(function) == Some(found))
            && let Some(hook) = hook_for(function, found)
        {
            place.write(hook);
        }
    }
    result
}

/// For `cuInit`.
pub fn initialize(call: &mut CuCall<1>) -> Word {
    let result = call.forward();
    if result.i32() == CUDA_SUCCESS {
        call.record_minor(result.i32());
        cupti::start(call.thread);
    } else {
        // This is why a trace of a CUDA program is empty.
        call.record(result.i32());
    }
    result
}

/// The driver calls this within `cuInit`, because of `CUDA_INJECTION64_PATH`. It matters where that
/// call went past our hooks, as it does under `RTLD_DEEPBIND`.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    if let Some(_inside) = call::Inside::enter()
        && let Some(thread) = Thread::current()
    {
        call::describe_api();
        cupti::start(thread);
    }
    1
}
