//! Keeps our own system calls from showing in the program's `errno`.

/// Puts `errno` back when it is dropped.
pub struct Errno {
    location: *mut i32,
    value: i32,
}

impl Errno {
    #[inline(always)]
    pub fn keep() -> Self {
        // SAFETY: libc returns this thread's `errno`, and the pointer keeps `Self` on the thread.
        unsafe {
            let location = libc::__errno_location();
            Self { location, value: *location }
        }
    }

    /// Runs the program's own work, which sees the kept value and may change it.
    #[inline(always)]
    pub fn lend<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.restore();
        let result = work();
        // SAFETY: see `keep`.
        self.value = unsafe { *self.location };
        result
    }

    #[inline(always)]
    fn restore(&self) {
        // SAFETY: see `keep`.
        unsafe { *self.location = self.value }
    }
}

impl Drop for Errno {
    #[inline(always)]
    fn drop(&mut self) {
        self.restore();
    }
}
