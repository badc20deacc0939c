// As much of an OpenCL driver as one launch needs. Like AMD's, which no package has, it runs on the
// real ROCr, submits from a thread of its own and tells its device's place without the PCI domain.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <pthread.h>

#include "../programs/hsa_runtime.h"

// One object serves as the platform, the device and everything else.
static cl_icd_dispatch table;
static void *object = &table, *const OBJECT = &object;
static hsa_amd_profiling_dispatch_time_t times;

static cl_int reply(const void *answer, size_t bytes, void *value, size_t *size) {
  if (value) memcpy(value, answer, bytes);
  if (size) *size = bytes;
  return CL_SUCCESS;
}
#define TEXT(text) return reply(text, sizeof text, value, size)
#define VALUE(type, ...) return reply(&(type){__VA_ARGS__}, sizeof(type), value, size)

// The properties of different kinds of object have different numbers.
static cl_int get_info(void *, cl_uint property, size_t, void *value, size_t *size) {
  typedef uint8_t topology[24];
  switch (property) {
  case CL_PLATFORM_VERSION: TEXT("OpenCL 1.2");
  case CL_PLATFORM_EXTENSIONS: TEXT("cl_khr_icd");
  case CL_PLATFORM_ICD_SUFFIX_KHR: TEXT("AMD");
  case CL_DEVICE_NAME: TEXT("gfx90a");
  case CL_DEVICE_EXTENSIONS: TEXT("cl_amd_device_attribute_query");
  case CL_DEVICE_TOPOLOGY_AMD: VALUE(topology, CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD, [21] = 1);
  case CL_DEVICE_TYPE: VALUE(cl_device_type, CL_DEVICE_TYPE_GPU);
  case CL_QUEUE_DEVICE:
  case CL_CONTEXT_DEVICES: VALUE(void *, OBJECT);
  case CL_QUEUE_PROPERTIES: VALUE(cl_bitfield, CL_QUEUE_PROFILING_ENABLE);
  case CL_KERNEL_FUNCTION_NAME: TEXT("tiled");
  case CL_EVENT_COMMAND_EXECUTION_STATUS: VALUE(cl_int, CL_COMPLETE);
  case CL_PROFILING_COMMAND_QUEUED ... CL_PROFILING_COMMAND_START: VALUE(cl_ulong, times.start);
  case CL_PROFILING_COMMAND_END: VALUE(cl_ulong, times.end);
  default: return CL_INVALID_VALUE;
  }
}

static cl_int list(cl_uint, void **objects, cl_uint *count) {
  if (objects) *objects = OBJECT;
  if (count) *count = 1;
  return CL_SUCCESS;
}

static cl_int list_devices(void *, cl_device_type, cl_uint room, void **devices, cl_uint *count) { return list(room, devices, count); }
static cl_int succeed(void) { return CL_SUCCESS; }

static void *create_queue(void *, void *, cl_bitfield, cl_int *status) {
  if (status) *status = CL_SUCCESS;
  return OBJECT;
}

static void *create_kernel(void *, const char *, cl_int *status) { return create_queue(NULL, NULL, 0, status); }

static void *run_kernel(void *items) {
  start_runtime();
  hsa_queue_t *queue = new_queue(gpus[0], 64);
  CHECK(hsa_amd_profiling_set_profiler_enabled(queue, 1));
  hsa_signal_t copied = new_signal(1), done = new_signal(1);
  CHECK(hsa_amd_memory_async_copy(allocate(gpus[0], 64), gpus[0].handle, allocate(cpu, 64), cpu.handle, 64, 0, NULL, copied));
  await(copied);
  submit(queue, kernel_packet(gpus[0], "tiled", *(size_t *)items, done));
  await(done);
  CHECK(hsa_amd_profiling_get_dispatch_time(gpus[0].handle, done, &times));
  return NULL;
}

static cl_int enqueue(void *, void *, cl_uint, size_t *, size_t *items, size_t *, cl_uint, void *, void **event) {
  pthread_t worker;
  pthread_create(&worker, NULL, run_kernel, items);
  pthread_join(worker, NULL);
  if (event) *event = OBJECT;
  return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name) {
  if (!table.clGetPlatformInfo) {
    void **infos[] = {(void **)&table.clGetPlatformInfo, (void **)&table.clGetDeviceInfo, (void **)&table.clGetContextInfo,
                      (void **)&table.clGetCommandQueueInfo, (void **)&table.clGetKernelInfo, (void **)&table.clGetEventInfo,
                      (void **)&table.clGetEventProfilingInfo, NULL};
    for (void ***info = infos; *info; info++) **info = get_info;
    table.clGetDeviceIDs = (void *)list_devices;
    table.clCreateCommandQueue = (void *)create_queue;
    table.clCreateKernel = (void *)create_kernel;
    table.clEnqueueNDRangeKernel = (void *)enqueue;
    table.clRetainEvent = table.clReleaseEvent = (void *)succeed;
  }
  return !strcmp(name, "clIcdGetPlatformIDsKHR") ? (void *)list : !strcmp(name, "clGetPlatformInfo") ? (void *)get_info : NULL;
}
