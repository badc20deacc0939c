//! What a chip can count, and how. None of this needs a GPU.

use std::ffi::CString;

use super::{Profiler, Result, abi, text};

/// The two ways to collect, each of which has metrics of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collection {
    PerKernel,
    Sampled,
}

/// The metrics of one chip.
pub struct Metrics {
    profiler: Profiler,
    host: usize,
}

/// Some metrics, with the configuration that makes the hardware count them.
pub struct Plan {
    pub(super) metrics: Metrics,
    pub(super) image: Vec<u8>,
    pub(super) names: Vec<CString>,
    /// How often the work must run for all of them to be counted.
    pub passes: usize,
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

pub(super) fn addresses(names: &[CString]) -> Vec<usize> {
    names.iter().map(|name| name.as_ptr() as usize).collect()
}

/// # Safety
/// `list` is the address of `count` C strings.
unsafe fn texts(list: usize, count: usize) -> Vec<String> {
    // SAFETY: the caller's promise.
    (0..count).map(|index| unsafe { text(*(list as *const usize).add(index)) }).collect()
}

impl Metrics {
    pub fn of(profiler: &Profiler, chip: &str, collection: Collection) -> Result<Self> {
        let kind = match collection {
            Collection::PerKernel => abi::CUPTI_PROFILER_TYPE_RANGE_PROFILER,
            Collection::Sampled => abi::CUPTI_PROFILER_TYPE_PM_SAMPLING,
        };
        let chip = c_string(chip);
        let made = ask!(
            profiler,
            cuptiProfilerHostInitialize,
            CUpti_Profiler_Host_Initialize_Params {
                profilerType: kind,
                pChipName: chip.as_ptr() as usize
            }
        )?;
        Ok(Self { profiler: profiler.clone(), host: made.pHostObject })
    }

    pub(super) fn profiler(&self) -> &Profiler {
        &self.profiler
    }

    /// The names of its counters, ratios and throughputs, each of which needs a suffix to be a metric.
    pub fn base_names(&self) -> Result<Vec<Vec<String>>> {
        let of_type = |kind| {
            let found = ask!(
                self.profiler,
                cuptiProfilerHostGetBaseMetrics,
                CUpti_Profiler_Host_GetBaseMetrics_Params {
                    pHostObject: self.host,
                    metricType: kind
                }
            )?;
            // SAFETY: CUPTI has just listed them.
            Ok(unsafe { texts(found.ppMetricNames, found.numMetrics) })
        };
        (0..abi::CUPTI_METRIC_TYPE__COUNT).map(of_type).collect()
    }

    fn properties(
        &self,
        name: &CString,
    ) -> Result<abi::CUpti_Profiler_Host_GetMetricProperties_Params> {
        ask!(
            self.profiler,
            cuptiProfilerHostGetMetricProperties,
            CUpti_Profiler_Host_GetMetricProperties_Params {
                pHostObject: self.host,
                pMetricName: name.as_ptr() as usize
            }
        )
    }

    /// The suffixes, such as `.sum`, that go with a base name.
    pub fn suffixes(&self, base: &str) -> Result<Vec<String>> {
        let name = c_string(base);
        let kind = self.properties(&name)?.metricType;
        let found = ask!(
            self.profiler,
            cuptiProfilerHostGetSubMetrics,
            CUpti_Profiler_Host_GetSubMetrics_Params {
                pHostObject: self.host,
                metricType: kind,
                pMetricName: name.as_ptr() as usize
            }
        )?;
        // SAFETY: CUPTI has just listed them.
        Ok(unsafe { texts(found.ppSubMetrics, found.numOfSubmetrics) })
    }

    pub fn unit(&self, metric: &str) -> Result<String> {
        // SAFETY: CUPTI has just pointed to a C string, or to nothing.
        self.properties(&c_string(metric)).map(|properties| unsafe { text(properties.pDimUnit) })
    }

    pub fn plan(self, metrics: &[impl AsRef<str>]) -> Result<Plan> {
        let names: Vec<_> = metrics.iter().map(|name| c_string(name.as_ref())).collect();
        let (profiler, list) = (&self.profiler, addresses(&names));
        ask!(
            profiler,
            cuptiProfilerHostConfigAddMetrics,
            CUpti_Profiler_Host_ConfigAddMetrics_Params {
                pHostObject: self.host,
                ppMetricNames: list.as_ptr() as usize,
                numMetrics: list.len()
            }
        )?;
        let size = ask!(
            profiler,
            cuptiProfilerHostGetConfigImageSize,
            CUpti_Profiler_Host_GetConfigImageSize_Params { pHostObject: self.host }
        )?
        .configImageSize;
        let mut image = vec![0; size];
        let place = image.as_mut_ptr() as usize;
        ask!(
            profiler,
            cuptiProfilerHostGetConfigImage,
            CUpti_Profiler_Host_GetConfigImage_Params {
                pHostObject: self.host,
                configImageSize: size,
                pConfigImage: place
            }
        )?;
        let passes = ask!(
            profiler,
            cuptiProfilerHostGetNumOfPasses,
            CUpti_Profiler_Host_GetNumOfPasses_Params {
                configImageSize: size,
                pConfigImage: place
            }
        )?
        .numOfPasses;
        Ok(Plan { metrics: self, image, names, passes })
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        let _ = ask!(
            self.profiler,
            cuptiProfilerHostDeinitialize,
            CUpti_Profiler_Host_Deinitialize_Params { pHostObject: self.host }
        );
    }
}

impl Plan {
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// The metrics' values in one range or sample of collected data.
    pub(super) fn evaluate(&self, data: &[u8], index: usize) -> Result<Vec<f64>> {
        let (list, mut values) = (addresses(&self.names), vec![0.0; self.names.len()]);
        ask!(
            self.metrics.profiler,
            cuptiProfilerHostEvaluateToGpuValues,
            CUpti_Profiler_Host_EvaluateToGpuValues_Params {
                pHostObject: self.metrics.host,
                pCounterDataImage: data.as_ptr() as usize,
                counterDataImageSize: data.len(),
                rangeIndex: index,
                ppMetricNames: list.as_ptr() as usize,
                numMetrics: list.len(),
                pMetricValues: values.as_mut_ptr() as usize,
            }
        )?;
        Ok(values)
    }
}
