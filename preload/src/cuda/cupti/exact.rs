//! Exact hardware counts for the kernels that `--pmc` asks for.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard};

use gpuprof_bindings::cxx::Demangler;
use gpuprof_bindings::profiler::{Collection, KernelMeter, Metrics, Profiler, Result};
use gpuprof_format::catalog::{Counter, Entry, Scope, Series};
use gpuprof_format::record::Record;

use super::{Cupti, RUNNING};
use crate::core::process::Process;
use crate::core::settings::Exact;
use crate::core::thread::Thread;
use crate::core::thunk::Word;
use crate::core::{Map, lock, names, symbols};
use crate::cuda::devices;
use crate::cuda::streams::Stream;

#[derive(Default)]
struct Meters {
    /// By context, each with its device.
    meters: Map<Word, (KernelMeter, u32)>,
    /// The ids of the metrics' series, once they are in the catalog.
    series: Vec<u32>,
    /// By id of name.
    is_wanted: Map<u32, bool>,
    launches: usize,
    failed: bool,
}

static METERS: LazyLock<Mutex<Meters>> = LazyLock::new(Mutex::default);

/// A measurement in progress. Other threads' launches wait for it, or they would be counted too.
pub struct Measuring {
    meters: MutexGuard<'static, Meters>,
    /// None if this launch is not wanted.
    context: Option<Word>,
}

/// Call it just before the launch of the kernel with this id of name.
///
/// # Safety
/// The stream is the launch's.
#[inline(never)]
pub unsafe fn measure(
    thread: &Thread,
    wanted: &Exact,
    name: u32,
    stream: Stream,
) -> Option<Measuring> {
    // SAFETY: the caller's promise.
    let cupti =
        Cupti::ours().filter(|_| RUNNING.load(Relaxed) && !unsafe { stream.is_capturing() })?;
    let mut meters = lock(&METERS);
    let mut context = meters.take_turn(wanted, name).then(devices::current_context);
    if let Some(Err(cause)) =
        context.map(|context| meters.start(thread.process, cupti, wanted, context))
    {
        meters.fail(thread.process, &cause);
        context = None;
    }
    Some(Measuring { meters, context })
}

impl Measuring {
    /// Call it just after the launch has been recorded.
    #[inline(never)]
    pub fn finish(mut self, thread: &Thread, launched: bool) -> Option<()> {
        let (meter, _) = self.meters.meters.get_mut(&self.context?)?;
        match meter.stop() {
            Ok(Some(values)) => thread
                .record(&Record::Exact(self.meters.series.iter().copied().zip(values).collect())),
            Ok(None) => {
                thread.count_lost("launches for which --pmc gave no counts", launched.into())
            }
            Err(cause) => self.meters.fail(thread.process, &cause),
        }
        Some(())
    }
}

impl Meters {
    /// Counts the launch, and returns whether it is to be measured.
    fn take_turn(&mut self, wanted: &Exact, name: u32) -> bool {
        let matches = || {
            let Some(pattern) = &wanted.kernels else { return true };
            let given = names::text_of(name).unwrap_or_default();
            let readable = Demangler::load()
                .filter(|_| given.starts_with(b"_Z"))
                .and_then(|demangler| demangler.demangle(&given));
            pattern.is_match(&String::from_utf8_lossy(readable.as_deref().unwrap_or(&given)))
        };
        let is_wanted = *self.is_wanted.entry(name).or_insert_with(matches);
        self.launches += usize::from(is_wanted);
        is_wanted && !self.failed && wanted.launches.contains(&self.launches)
    }

    fn start(
        &mut self,
        process: &Process,
        cupti: &Cupti,
        wanted: &Exact,
        context: Word,
    ) -> Result<()> {
        let (meter, _) = match self.meters.entry(context) {
            Occupied(known) => known.into_mut(),
            Vacant(new) => {
                let ordinal = devices::current_ordinal().ok_or("the thread has no context")?;
                let profiler = Profiler::load_with(cupti.path(), symbols::glibc_dlsym())?;
                let plan = Metrics::of(&profiler, &profiler.chip(ordinal)?, Collection::PerKernel)?
                    .plan(&wanted.metrics)?;
                // SAFETY: the context is current, and its meter is used only when it is.
                new.insert((
                    unsafe { KernelMeter::new(plan, context.0) }?,
                    devices::id_of(process, ordinal),
                ))
            }
        };
        if self.series.is_empty() {
            process.trace.define(&Entry::Distorted);
            let define = |name: &String| {
                let (id, unit) =
                    (process.trace.new_id(), meter.plan().metrics().unit(name).unwrap_or_default());
                process.trace.define(&Entry::Series(Series {
                    id,
                    counter: Counter::nvidia(name, unit),
                    scope: Scope::Process(std::process::id()),
                }));
                id
            };
            self.series = wanted.metrics.iter().map(define).collect();
        }
        meter.start()
    }

    fn fail(&mut self, process: &Process, cause: &str) {
        self.failed = true;
        process.notice(format!("--pmc has stopped counting: {cause}."));
    }
}

/// Forgets the meters of the contexts for whose device and handle `is_gone` holds.
pub fn forget_meters(is_gone: impl Fn(u32, Word) -> bool) {
    lock(&METERS).meters.retain(|&context, &mut (_, device)| !is_gone(device, context));
}
