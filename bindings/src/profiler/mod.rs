//! NVIDIA's hardware counters, behind safe wrappers.

#![allow(unsafe_code)]

/// Calls a function of [`abi`] with these fields set and the others zero, and returns the structure.
///
/// Its user vouches that each address is of something that outlives the call and has the size given.
macro_rules! ask {
    ($profiler:expr, $function:ident, $parameters:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let parameters = abi::$parameters { $($field: $value,)* ..Default::default() };
        $profiler.call(abi::Function::$function, parameters)
    }};
}

pub mod abi;
mod driver;
mod metrics;
mod ranges;
mod sampling;

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::sync::Arc;

pub use driver::{CudaDevice, CudaDriver};
pub use metrics::{Collection, Metrics, Plan};
pub use ranges::KernelMeter;
pub use sampling::{Interval, PmSampler, SAMPLES_LOST};

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
/// Its error says what went wrong and, where that is known, what to do.
pub type Result<T> = std::result::Result<T, String>;

trait Parameters: Copy {
    fn sized(self) -> Self;
}

/// The counter functions of one libcupti.
#[derive(Clone)]
pub struct Profiler(Arc<[usize]>);

impl Profiler {
    /// libcuda must have been loaded.
    pub fn load(cupti: &Path) -> Result<Self> {
        Self::load_with(cupti, libc::dlsym)
    }

    /// The same for a library that interposes `dlsym`.
    pub fn load_with(cupti: &Path, dlsym: Dlsym) -> Result<Self> {
        // CUPTI opens these by their bare names, which are on no search path in a Python environment.
        for helper in ["libnvperf_host.so", "libnvperf_target.so"] {
            let _ = open_library(&cupti.with_file_name(helper));
        }
        let library = open_library(cupti)?;
        let find = |function: &crate::Signature| {
            let name = CString::new(function.name).unwrap_or_default();
            // SAFETY: the library is open, and the name is a C string.
            let address = unsafe { dlsym(library, name.as_ptr()) } as usize;
            let missing = || {
                format!(
                    "{} lacks {}; give that of CUDA 12.6 or later with --cupti PATH",
                    cupti.display(),
                    function.name
                )
            };
            Some(address).filter(|&address| address != 0).ok_or_else(missing)
        };
        abi::FUNCTIONS.iter().map(find).collect::<Result<_>>().map(Self)
    }

    fn call<P: Parameters>(&self, function: abi::Function, parameters: P) -> Result<P> {
        let mut parameters = parameters.sized();
        // SAFETY: `ask!` pairs each function with its structure, and its users vouch for the rest.
        let status = unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(*mut P) -> i32>(
                self.0[function as usize],
            )(&mut parameters)
        };
        match status {
            crate::cupti::CUPTI_SUCCESS => Ok(parameters),
            abi::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES | abi::CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES => Err(
                "the driver keeps hardware counters for administrators; run with CAP_SYS_ADMIN, or load it with NVreg_RestrictProfilingToAdminUsers=0".into(),
            ),
            abi::CUPTI_ERROR_HARDWARE_BUSY => Err("another profiler, such as DCGM or ncu, has the GPU's counters; pause it".into()),
            abi::CUPTI_ERROR_OUT_OF_MEMORY if matches!(function, abi::Function::cuptiPmSamplingDecodeData) => Err(SAMPLES_LOST.into()),
            error => Err(format!("{} failed with CUPTI error {error}", function.signature().name)),
        }
    }

    /// The chip of the device with this ordinal, such as GH100. CUDA must have been initialised.
    pub fn chip(&self, ordinal: u32) -> Result<String> {
        ask!(self, cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params {})?;
        let answer = ask!(
            self,
            cuptiDeviceGetChipName,
            CUpti_Device_GetChipName_Params { deviceIndex: ordinal as usize }
        )?;
        // SAFETY: CUPTI has just pointed to a C string.
        Ok(unsafe { text(answer.pChipName) })
    }
}

/// It is never closed.
fn open_library(path: &Path) -> Result<*mut c_void> {
    let name = CString::new(path.as_os_str().as_encoded_bytes()).unwrap_or_default();
    // SAFETY: the name is a C string, we load only NVIDIA's libraries, and a failure has a message.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY);
        if library.is_null() { Err(text(libc::dlerror() as usize)) } else { Ok(library) }
    }
}

/// # Safety
/// `address` is null or that of a C string.
unsafe fn text(address: usize) -> String {
    if address == 0 {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(address as *const c_char) }.to_string_lossy().into_owned()
}
