// The device side of CUPTI's counter APIs, to go with libcupti.c. The real libcupti, which this is
// linked to, does the host side for a GH100.
//
// Sampled metrics gain 1 per nanosecond. An exact one is ten times the number of the measurement,
// plus its own place in the list. DOUBLE_CUPTI=restricted refuses as a driver does its other users,
// and DOUBLE_CUPTI=gaps loses the last sample of each decode.
#include <cstdlib>
#include <cstring>
#include <cupti_activity.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

struct CUpti_PmSampling_Object {
  uint64_t interval, reached;
};

struct Data {
  bool is_sampled;
  size_t room, count;
  uint64_t start, interval;
};

static Data *measured;
static uint64_t measurements;
static size_t max_samples;
static bool is_enabled;

#define DEFINE(function, Parameters, body)                                                         \
  CUptiResult function(Parameters *p) {                                                            \
    if (p->structSize < 2 * sizeof(size_t) || p->pPriv) return CUPTI_ERROR_INVALID_PARAMETER;      \
    body;                                                                                          \
    return CUPTI_SUCCESS;                                                                          \
  }
#define REFUSE_IF_RESTRICTED if (is_fault("restricted")) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES

static bool is_fault(const char *name) { return getenv("DOUBLE_CUPTI") && strcmp(getenv("DOUBLE_CUPTI"), name) == 0; }

static void decode(CUpti_PmSampling_DecodeData_Params *p) {
  Data *data = (Data *)p->pCounterDataImage;
  CUpti_PmSampling_Object *sampler = p->pPmSamplingObject;
  uint64_t now;
  cuptiGetTimestamp(&now);
  size_t ready = (now - sampler->reached) / sampler->interval;
  bool is_full = ready > data->room;
  *data = {true, data->room, is_full ? data->room : ready, sampler->reached, sampler->interval};
  // What does not fit is dropped.
  sampler->reached += ready * sampler->interval;
  if (is_fault("gaps") && data->count > 1) data->count--;
  p->decodeStopReason = is_full ? CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL : CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS;
}

static void time_sample(CUpti_PmSampling_CounterData_GetSampleInfo_Params *p) {
  const Data *data = (const Data *)p->pCounterDataImage;
  p->startTimestamp = data->start + p->sampleIndex * data->interval;
  p->endTimestamp = p->startTimestamp + data->interval;
}

static void evaluate(CUpti_Profiler_Host_EvaluateToGpuValues_Params *p) {
  const Data *data = (const Data *)p->pCounterDataImage;
  for (size_t i = 0; i < p->numMetrics; i++) p->pMetricValues[i] = data->is_sampled ? data->interval : 10 * data->start + i;
}

DEFINE(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params, )
DEFINE(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params, p->pChipName = "GH100")
DEFINE(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params, evaluate(p))

DEFINE(cuptiPmSamplingEnable, CUpti_PmSampling_Enable_Params, REFUSE_IF_RESTRICTED; p->pPmSamplingObject = new CUpti_PmSampling_Object)
DEFINE(cuptiPmSamplingDisable, CUpti_PmSampling_Disable_Params, delete p->pPmSamplingObject)
DEFINE(cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params, p->pPmSamplingObject->interval = p->samplingInterval)
DEFINE(cuptiPmSamplingStart, CUpti_PmSampling_Start_Params, cuptiGetTimestamp(&p->pPmSamplingObject->reached))
DEFINE(cuptiPmSamplingStop, CUpti_PmSampling_Stop_Params, )
DEFINE(cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize_Params, max_samples = p->maxSamples; p->counterDataSize = sizeof(Data))
DEFINE(cuptiPmSamplingCounterDataImageInitialize, CUpti_PmSampling_CounterDataImage_Initialize_Params, ((Data *)p->pCounterData)->room = max_samples)
DEFINE(cuptiPmSamplingDecodeData, CUpti_PmSampling_DecodeData_Params, decode(p))
DEFINE(cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo_Params, p->numCompletedSamples = ((Data *)p->pCounterDataImage)->count)
DEFINE(cuptiPmSamplingCounterDataGetSampleInfo, CUpti_PmSampling_CounterData_GetSampleInfo_Params, time_sample(p))

DEFINE(cuptiRangeProfilerEnable, CUpti_RangeProfiler_Enable_Params, REFUSE_IF_RESTRICTED; if (is_enabled) return CUPTI_ERROR_HARDWARE_BUSY; is_enabled = true)
DEFINE(cuptiRangeProfilerDisable, CUpti_RangeProfiler_Disable_Params, is_enabled = false)
DEFINE(cuptiRangeProfilerGetCounterDataSize, CUpti_RangeProfiler_GetCounterDataSize_Params, p->counterDataSize = sizeof(Data))
DEFINE(cuptiRangeProfilerCounterDataImageInitialize, CUpti_RangeProfiler_CounterDataImage_Initialize_Params, *(Data *)p->pCounterData = {})
DEFINE(cuptiRangeProfilerSetConfig, CUpti_RangeProfiler_SetConfig_Params, measured = (Data *)p->pCounterDataImage)
DEFINE(cuptiRangeProfilerStart, CUpti_RangeProfiler_Start_Params, measured->start = ++measurements)
DEFINE(cuptiRangeProfilerStop, CUpti_RangeProfiler_Stop_Params, )
DEFINE(cuptiRangeProfilerDecodeData, CUpti_RangeProfiler_DecodeData_Params, measured->count = 1)
DEFINE(cuptiRangeProfilerGetCounterDataInfo, CUpti_RangeProfiler_GetCounterDataInfo_Params, p->numTotalRanges = ((Data *)p->pCounterDataImage)->count)
