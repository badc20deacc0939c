//! The dynamic linker, without going through our own `dlsym`.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// An address that is looked up when first needed. Threads that race find the same one.
pub struct LazyAddress(AtomicUsize);

impl LazyAddress {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline(always)]
    pub fn get(&self, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
        match self.0.load(Relaxed) {
            0 => self.resolve(find),
            address => Some(address),
        }
    }

    #[cold]
    fn resolve(&self, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
        let _errno = super::errno::Errno::keep();
        find().inspect(|&address| self.0.store(address, Relaxed))
    }
}

fn as_dlsym(address: Option<usize>) -> Dlsym {
    unsafe extern "C" fn finds_nothing(_: *mut c_void, _: *const c_char) -> *mut c_void {
        std::ptr::null_mut()
    }
    // SAFETY: the address is that of a `dlsym`.
    address.map_or(finds_nothing, |address| unsafe { std::mem::transmute::<usize, Dlsym>(address) })
}

fn glibc_dlsym() -> Dlsym {
    static ADDRESS: LazyAddress = LazyAddress::new();
    as_dlsym(ADDRESS.get(|| {
        // SAFETY: both names are C strings.
        let found =
            unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr()) };
        (!found.is_null()).then_some(found as usize)
    }))
}

/// The `dlsym` that the program would call without us: another preloaded library's, or glibc's.
pub fn next_dlsym() -> Dlsym {
    static ADDRESS: LazyAddress = LazyAddress::new();
    as_dlsym(ADDRESS.get(|| Library::NEXT.find(c"dlsym")))
}

/// A loaded library. It is never unloaded, since we keep pointers into it.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    /// All libraries that come after ours in the global scope.
    pub const NEXT: Self = Self(usize::MAX);

    /// The library that holds `address`.
    pub fn containing(address: usize) -> Option<Self> {
        Self::open(Self::path_of(address)?, libc::RTLD_NOLOAD)
    }

    /// The path of the library that holds `address`.
    pub fn path_of(address: usize) -> Option<&'static CStr> {
        // SAFETY: dladdr fills `info`, whose name lives as long as the library.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            let found =
                libc::dladdr(address as *const _, &mut info) != 0 && !info.dli_fname.is_null();
            found.then(|| CStr::from_ptr(info.dli_fname))
        }
    }

    fn open(name: &CStr, flags: i32) -> Option<Self> {
        // SAFETY: `name` is a C string, and we load only the vendors' own libraries.
        checked(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) }).map(Self)
    }

    pub fn find(self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open and `name` is a C string.
        checked(unsafe { glibc_dlsym()(self.0 as *mut _, name.as_ptr()) })
    }
}

/// Our failures must not show in the program's `dlerror`.
fn checked(found: *mut c_void) -> Option<usize> {
    if found.is_null() {
        // SAFETY: it has no preconditions.
        unsafe { libc::dlerror() };
        return None;
    }
    Some(found as usize)
}
