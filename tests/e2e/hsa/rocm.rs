//! The real ROCr and HIP, over the simulated kernel driver of `tests/doubles/kfd.h`.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::support::*;

/// The nodes after node 0, which is a CPU. The GPU of node N is at `0000:0N:00.0`.
pub const TWO_GPUS: &[&str] = &["gpu", "gpu"];
pub const TWO_GPUS_AFTER_A_MASKED_ONE: &[&str] = &["masked", "gpu", "gpu"];
/// What the runtimes call each of them.
pub const PRODUCT: &str = "Simulated MI210";

/// One release of ROCm.
#[derive(Clone, Debug)]
pub struct Rocm {
    pub major: u32,
    prefix: PathBuf,
}

impl Rocm {
    /// Debian's 5.2.3.
    pub fn debian() -> Self {
        Self { major: 5, prefix: "/usr".into() }
    }

    /// conda-forge's 6.3.3. Where it is missing, this says that the test is skipped.
    pub fn conda() -> Option<Self> {
        Some(Self { major: 6, prefix: from_conda("rocm-6.3")? })
    }

    pub fn all() -> Vec<Self> {
        [Self::debian()].into_iter().chain(Self::conda()).collect()
    }

    /// What compiles against its headers and links to its libraries.
    pub fn flags(&self) -> Vec<String> {
        let prefix = self.prefix.display();
        let mut flags = vec!["-D__HIP_PLATFORM_AMD__".into()];
        if self.prefix != Path::new("/usr") {
            flags.extend([format!("-isystem{prefix}/include"), format!("-L{prefix}/lib")]);
            flags.push(format!("-Wl,-rpath-link,{prefix}/lib"));
        }
        flags
    }

    /// Compiles a file in `tests/programs`. `flags` name its libraries.
    pub fn program(&self, name: &str, flags: &[&str]) -> String {
        let own = self.flags();
        program(
            name,
            &own.iter().map(String::as_str).chain(flags.iter().copied()).collect::<Vec<_>>(),
        )
    }

    /// A folder whose commands find this release, and a machine with these nodes in `machine/`.
    /// The driver shows `machine/proc/driver/nvidia` too, if a test makes it.
    pub fn scratch(&self, nodes: &[&str]) -> Scratch {
        let scratch = Scratch::new();
        scratch.run(&[&[&source("tests/doubles/kfd-machine"), "machine"], nodes].concat()).ok();
        let machine = scratch.path("machine");
        scratch
            .with(("SIMULATED_MACHINE", machine))
            .with(("LD_PRELOAD", simulated_driver()))
            .with(("LD_LIBRARY_PATH", self.prefix.join("lib")))
            .with(("CODE_OBJECT", code_object()))
    }
}

pub fn simulated_driver() -> String {
    let flags = ["-shared", "-fPIC", "-I/usr/include/libdrm", "-I", &source("tests/doubles")];
    compile_as("libkfd.so", "doubles/kfd.c", &flags)
}

/// The kernels of `tests/programs/amdgpu_kernels.cl`.
fn code_object() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("amdgpu_kernels.hsaco");
        let draft = path.with_added_extension(std::process::id().to_string());
        let mut compiler = std::process::Command::new("clang-15");
        compiler.args(["-O2", "-nogpulib", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a"]);
        finish(compiler.arg(source("tests/programs/amdgpu_kernels.cl")).arg("-o").arg(&draft)).ok();
        std::fs::rename(draft, &path).unwrap();
        path
    })
}
