// Runs one kernel through tests/doubles/opencl_on_hsa.c, and one through HSA itself.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "hsa_runtime.h"

int main(void) {
  cl_platform_id platform;
  cl_device_id device;
  CHECK(clGetPlatformIDs(1, &platform, NULL));
  CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL));
  cl_command_queue commands = clCreateCommandQueue((cl_context)device, device, 0, NULL);
  cl_kernel kernel = clCreateKernel((cl_program)device, "tiled", NULL);
  CHECK(clEnqueueNDRangeKernel(commands, kernel, 1, NULL, &(size_t){640}, NULL, 0, NULL, NULL));

  start_runtime();
  hsa_queue_t *queue = new_queue(gpus[0], 64);
  submit(queue, kernel_packet(gpus[0], "plain", 128, NO_SIGNAL));
  drain(queue);
}
