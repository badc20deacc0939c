//! Our `dlsym`, through which loaders and runtimes find their drivers' functions.

use std::ffi::{CStr, c_char, c_void};

use crate::core::errno::Errno;
use crate::core::settings;
use crate::core::symbols::{self, Library};
use crate::{cuda, opencl};

/// glibc resolves `RTLD_NEXT` and `RTLD_DEFAULT` by the return address, so this must jump.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    jump_to_choice_of!(choose_dlsym)
}

unsafe extern "C" fn choose_dlsym(
    handle: *mut c_void,
    name: *const c_char,
    _: usize,
    caller: usize,
) -> usize {
    let _errno = Errno::keep();
    // SAFETY: the caller of dlsym passes a C string.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    let explicit = handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT;
    cuda::before_lookup(name, caller);
    let choice: symbols::Dlsym = if explicit && (opencl::is_hooked(name) || cuda::is_hooked(name)) {
        diverting_dlsym
    } else if cuda::is_hooked(name) && cuda::is_empty_export(name) {
        dlsym_past_us
    } else {
        symbols::next_dlsym()
    };
    choice as usize
}

unsafe extern "C" fn diverting_dlsym(handle: *mut c_void, raw_name: *const c_char) -> *mut c_void {
    // SAFETY: these are the arguments of a call to dlsym.
    let (found, name) =
        unsafe { (symbols::next_dlsym()(handle, raw_name), CStr::from_ptr(raw_name)) };
    let _errno = Errno::keep();
    if found.is_null() {
        found
    } else if Library::is_ours(found as usize) {
        // SAFETY: as above.
        if cuda::is_empty_export(name) { unsafe { dlsym_past_us(handle, raw_name) } } else { found }
    } else if settings::get().is_none() {
        found
    } else if opencl::is_hooked(name) {
        opencl::divert(found as usize) as _
    } else {
        cuda::divert(name, found as usize) as _
    }
}

/// Fails, and sets `dlerror`, just as the lookup would without our exports.
unsafe extern "C" fn dlsym_past_us(_: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the name is a C string. The hint rules out a tail call, which would change the caller.
    std::hint::black_box(unsafe { symbols::glibc_dlsym()(libc::RTLD_NEXT, name) })
}
