// A double of libnvidia-ml, built against NVIDIA's header, for the devices of libcuda.c.
// The first draws 250 W and the second 100 W. Neither has a thermometer or GPM.
#include <nvml.h>
#include <stdint.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#define OK NVML_SUCCESS

static unsigned watts(nvmlDevice_t device) { return (uintptr_t)device; }

nvmlReturn_t nvmlInit(void) {
  while (getenv("DOUBLE_NVML_HANGS")) pause();
  return OK;
}
nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *bus, nvmlDevice_t *device) {
  *device = (nvmlDevice_t)(uintptr_t)(!strcasecmp(bus, "0000:3a:00.0") ? 250 : !strcasecmp(bus, "0000:b1:00.0") ? 100 : 0);
  return *device ? OK : NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t, nvmlUtilization_t *rates) { return *rates = (nvmlUtilization_t){.gpu = 75, .memory = 5}, OK; }
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t, nvmlMemory_v2_t *memory) {
  return memory->version == nvmlMemory_v2 ? (memory->used = 12345, OK) : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) { return *milliwatts = 1000 * watts(device), OK; }
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return *millijoules = watts(device) * (time.tv_sec * 1e3 + time.tv_nsec / 1e6), OK;
}
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t, nvmlClockType_t which, unsigned *megahertz) { return *megahertz = which == NVML_CLOCK_SM ? 1980 : 1, OK; }
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t, nvmlTemperatureSensors_t, unsigned *) { return NVML_ERROR_NOT_SUPPORTED; }
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
  return *reasons = watts(device) > 200 ? nvmlClocksThrottleReasonSwPowerCap : nvmlClocksThrottleReasonGpuIdle, OK;
}
