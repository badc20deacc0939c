//! The range profiler: exact counts for one kernel, which it runs once for each pass.

use super::metrics::addresses;
use super::{Plan, Result, abi};

/// It lasts as long as its context.
pub struct KernelMeter {
    plan: Plan,
    object: usize,
    data: Vec<u8>,
}

impl KernelMeter {
    /// # Safety
    /// `context` is the thread's current context, and is so whenever this is used.
    pub unsafe fn new(plan: Plan, context: usize) -> Result<Self> {
        let (profiler, list) = (plan.metrics.profiler(), addresses(&plan.names));
        let object = ask!(
            profiler,
            cuptiRangeProfilerEnable,
            CUpti_RangeProfiler_Enable_Params { ctx: context }
        )?
        .pRangeProfilerObject;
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
        Ok(Self { plan, object, data: vec![0; sized.counterDataSize] })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Measures the next kernel that is launched in the context.
    pub fn start(&mut self) -> Result<()> {
        let (profiler, object) = (self.plan.metrics.profiler(), self.object);
        let (data, size) = (self.data.as_mut_ptr() as usize, self.data.len());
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
                configSize: self.plan.image.len(),
                pConfig: self.plan.image.as_ptr() as usize,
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
        )
        .map(drop)
    }

    /// The metrics' values, if a kernel was launched.
    pub fn stop(&mut self) -> Result<Option<Vec<f64>>> {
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
