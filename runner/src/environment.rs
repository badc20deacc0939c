//! The variables that load the library into a program and tell it what to do.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use gpuprof_format::settings;

use crate::arguments::Arguments;

pub type Variables = Vec<(&'static str, OsString)>;

pub fn variables(arguments: &Arguments, library: &Path, output: &Path) -> Variables {
    let flag = |set| OsString::from(if set { "1" } else { "0" });
    let text = |value: Option<String>| OsString::from(value.unwrap_or_default());
    let cupti = if arguments.no_cupti {
        settings::NO_CUPTI.into()
    } else {
        arguments.cupti.clone().unwrap_or_default()
    };
    // Settings are given even when they are off, so that none is inherited from an outer run.
    let mut variables = vec![
        (settings::OUTPUT, std::path::absolute(output).unwrap_or(output.into()).into()),
        (settings::ALL_CALLS, flag(arguments.all_calls)),
        (settings::OVERWRITE, flag(arguments.overwrite)),
        (settings::RING, text(arguments.ring.map(|bytes| bytes.to_string()))),
        (settings::CAPTURE, text(arguments.capture.as_ref().map(ToString::to_string))),
        (settings::CUPTI, cupti.into()),
        prepended("LD_PRELOAD", library.as_os_str()),
        prepended("OPENCL_LAYERS", library.as_os_str()),
        // Without this, AddressSanitizer aborts because it is not the first library.
        prepended("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
    ];
    // Each of these holds one library, and another tool may have got there first.
    for name in ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"] {
        if std::env::var_os(name).is_none_or(|value| value.is_empty()) {
            variables.push((name, library.into()));
        }
    }
    variables
}

fn prepended(name: &'static str, ours: &OsStr) -> (&'static str, OsString) {
    match std::env::var_os(name) {
        Some(theirs) if !theirs.is_empty() => (name, [ours, &theirs].join(OsStr::new(":"))),
        _ => (name, ours.into()),
    }
}

pub fn as_shell(variables: Variables) -> Vec<u8> {
    let line = |(name, value): (&str, OsString)| {
        // Only a NUL cannot be quoted, and no variable holds one.
        let value = shlex::bytes::try_quote(value.as_encoded_bytes()).unwrap_or_default();
        [b"export ", name.as_bytes(), b"=", &value, b"\n"].concat()
    };
    variables.into_iter().flat_map(line).collect()
}
