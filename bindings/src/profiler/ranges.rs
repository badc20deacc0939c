//! The range profiler: exact counts for one kernel, which it runs once for each pass.

use std::sync::Arc;

use super::metrics::addresses;
use super::{Plan, Result, abi};

/// One measurement. It holds the GPU's counters no longer than that, since others may want them.
pub struct KernelMeter {
    plan: Arc<Plan>,
    object: usize,
    data: Vec<u8>,
}

impl KernelMeter {
    /// Measures the next kernel that is launched in the context.
    ///
    /// # Safety
    /// `context` is the thread's current context, and stays so while this lasts.
    pub unsafe fn start(plan: &Arc<Plan>, context: usize) -> Result<Self> {
        let (profiler, list) = (plan.metrics.profiler(), addresses(&plan.names));
        let object = ask!(
            profiler,
            cuptiRangeProfilerEnable,
            CUpti_RangeProfiler_Enable_Params { ctx: context }
        )?
        .pRangeProfilerObject;
        let mut meter = Self { plan: plan.clone(), object, data: Vec::new() };
        let sized = ask!(
            profiler,
            cuptiRangeProfilerGetCounterDataSize,
            CUpti_RangeProfiler_GetCounterDataSize_Params {
                pRangeProfilerObject: object,
                pMetricNames: list.as_ptr() as usize,
                numMetrics: list.len(),
                maxNumOfRanges: 1,
                maxNumRangeTreeNodes: 1,
            }
        )?;
        meter.data = vec![0; sized.counterDataSize];
        let (data, size) = (meter.data.as_mut_ptr() as usize, meter.data.len());
        ask!(
            profiler,
            cuptiRangeProfilerCounterDataImageInitialize,
            CUpti_RangeProfiler_CounterDataImage_Initialize_Params {
                pRangeProfilerObject: object,
                counterDataSize: size,
                pCounterData: data
            }
        )?;
        ask!(
            profiler,
            cuptiRangeProfilerSetConfig,
            CUpti_RangeProfiler_SetConfig_Params {
                pRangeProfilerObject: object,
                configSize: plan.image.len(),
                pConfig: plan.image.as_ptr() as usize,
                counterDataImageSize: size,
                pCounterDataImage: data,
                range: abi::CUPTI_AutoRange,
                replayMode: abi::CUPTI_KernelReplay,
                maxRangesPerPass: 1,
                numNestingLevels: 1,
                minNestingLevel: 1,
                targetNestingLevel: 1,
            }
        )?;
        ask!(
            profiler,
            cuptiRangeProfilerStart,
            CUpti_RangeProfiler_Start_Params { pRangeProfilerObject: object }
        )?;
        Ok(meter)
    }

    /// The metrics' values, if a kernel was launched.
    pub fn stop(self) -> Result<Option<Vec<f64>>> {
        let (profiler, object) = (self.plan.metrics.profiler(), self.object);
        ask!(
            profiler,
            cuptiRangeProfilerStop,
            CUpti_RangeProfiler_Stop_Params { pRangeProfilerObject: object }
        )?;
        ask!(
            profiler,
            cuptiRangeProfilerDecodeData,
            CUpti_RangeProfiler_DecodeData_Params { pRangeProfilerObject: object }
        )?;
        let found = ask!(
            profiler,
            cuptiRangeProfilerGetCounterDataInfo,
            CUpti_RangeProfiler_GetCounterDataInfo_Params {
                pCounterDataImage: self.data.as_ptr() as usize,
                counterDataImageSize: self.data.len(),
            }
        )?;
        (found.numTotalRanges > 0).then(|| self.plan.evaluate(&self.data, 0)).transpose()
    }
}

impl Drop for KernelMeter {
    fn drop(&mut self) {
        let _ = ask!(
            self.plan.metrics.profiler(),
            cuptiRangeProfilerDisable,
            CUpti_RangeProfiler_Disable_Params { pRangeProfilerObject: self.object }
        );
    }
}
