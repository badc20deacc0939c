//! The little of libcuda that sampling from outside the program needs.

use std::ffi::{CString, c_void};

use super::{Result, open_library, text};
use crate::cuda::{CUDA_SUCCESS, Function};

pub struct CudaDriver(*mut c_void);

pub struct CudaDevice {
    pub ordinal: u32,
    pub bus: String,
}

impl CudaDriver {
    pub fn start() -> Result<Self> {
        let driver = Self(
            open_library("libcuda.so.1".as_ref())
                .map_err(|error| format!("there is no NVIDIA driver: {error}"))?,
        );
        // SAFETY: it takes flags.
        unsafe { driver.call(Function::cuInit, [0; 3]) }.map(|()| driver)
    }

    /// # Safety
    /// The function takes the first of these arguments, and ignores the others.
    unsafe fn call(&self, function: Function, [first, second, third]: [usize; 3]) -> Result<()> {
        let name = function.signature().name;
        let symbol = CString::new(name).unwrap_or_default();
        // SAFETY: the library is open, and the caller vouches for the arguments.
        let status = unsafe {
            let address = libc::dlsym(self.0, symbol.as_ptr());
            let function: Option<unsafe extern "C" fn(usize, usize, usize) -> i32> =
                std::mem::transmute(address);
            function.map(|function| function(first, second, third))
        };
        match status {
            Some(CUDA_SUCCESS) => Ok(()),
            Some(error) => Err(format!(
                "{name} failed with CUDA error {error}; see whether nvidia-smi finds a GPU"
            )),
            None => Err(format!("libcuda lacks {name}")),
        }
    }

    fn integer(&self, function: Function) -> Result<u32> {
        let mut value = 0_u32;
        // SAFETY: both functions that this is used for store an integer.
        unsafe { self.call(function, [&raw mut value as usize, 0, 0]) }.map(|()| value)
    }

    /// As 13000 stands for 13.0.
    pub fn version(&self) -> Result<u32> {
        self.integer(Function::cuDriverGetVersion)
    }

    pub fn devices(&self) -> Result<Vec<CudaDevice>> {
        let device = |ordinal| {
            let mut bus = [0_u8; 64];
            let place = bus.as_mut_ptr() as usize;
            // SAFETY: it writes a C string of at most that size.
            unsafe {
                self.call(Function::cuDeviceGetPCIBusId, [place, bus.len() - 1, ordinal as usize])?;
                Ok(CudaDevice { ordinal, bus: text(place).to_lowercase() })
            }
        };
        (0..self.integer(Function::cuDeviceGetCount)?).map(device).collect()
    }
}
