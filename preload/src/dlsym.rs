//! Our `dlsym`, through which loaders and runtimes find their drivers' functions.

use std::ffi::{CStr, c_char, c_void};

use crate::core::errno::Errno;
use crate::core::{settings, symbols};
use crate::opencl;

/// Given a symbol's name and address, returns the address to hand out instead.
type Divert = unsafe fn(&CStr, usize) -> usize;

fn back_end_for(name: &CStr) -> Option<Divert> {
    match name.to_bytes() {
        b"clGetExtensionFunctionAddress" => Some(opencl::divert),
        _ => None,
    }
}

/// glibc resolves `RTLD_NEXT` and `RTLD_DEFAULT` by the return address, so this must jump.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    jump_to_choice_of!(choose_dlsym)
}

unsafe extern "C" fn choose_dlsym(handle: *mut c_void, name: *const c_char) -> usize {
    let explicit = handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT;
    // SAFETY: the caller of dlsym passes a C string.
    if explicit && !name.is_null() && back_end_for(unsafe { CStr::from_ptr(name) }).is_some() {
        return diverted_dlsym as *const () as usize;
    }
    symbols::next_dlsym() as usize
}

unsafe extern "C" fn diverted_dlsym(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: these are the arguments of a call to dlsym.
    let (found, name) =
        unsafe { (symbols::next_dlsym()(handle, name) as usize, CStr::from_ptr(name)) };
    let _errno = Errno::keep();
    match back_end_for(name) {
        // SAFETY: `found` is the function of that name.
        Some(divert) if found != 0 && settings::get().is_some() => unsafe { divert(name, found) },
        _ => found,
    }
}
