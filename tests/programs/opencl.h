// The set-up that every OpenCL test program needs. Any error ends the program.
#pragma once
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static inline void check(cl_int status, int line) {
  if (status != CL_SUCCESS) {
    fprintf(stderr, "OpenCL error %d on line %d\n", status, line);
    exit(1);
  }
}
#define CHECK(call) check(call, __LINE__)
// Calls a function that returns an object, and takes a place for its status last.
#define MAKE(function, ...)                                                                        \
  ({                                                                                               \
    cl_int status;                                                                                 \
    __auto_type made = function(__VA_ARGS__, &status);                                             \
    CHECK(status);                                                                                 \
    made;                                                                                          \
  })

static const char *KERNELS =
    "kernel void empty(int unused) {}\n"
    "kernel void other(int unused) {}\n"
    "kernel void compute(global float *out, int rounds) {\n"
    "  float x = get_global_id(0);\n"
    "  for (int i = 0; i < rounds; i++) x = x * 0.999f + 1;\n"
    "  out[get_global_id(0)] = x;\n"
    "}\n"
    "kernel void touch(global char *pages) { pages[get_global_id(0) * 4096] = 1; }\n"
    "kernel void forever(volatile global int *flag) { while (*flag == 0) {} }\n";

struct session {
  cl_device_id device;
  cl_context context;
  cl_program program;
};

static inline struct session open_device(cl_device_id device) {
  cl_context context = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  cl_program program = MAKE(clCreateProgramWithSource, context, 1, &KERNELS, NULL);
  CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
  return (struct session){device, context, program};
}

static inline struct session open_first_device(void) {
  // PoCL runs the linker, and some tests start programs without any environment.
  setenv("PATH", "/usr/bin:/bin", 0);
  cl_platform_id platform;
  cl_device_id device;
  CHECK(clGetPlatformIDs(1, &platform, NULL));
  CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  return open_device(device);
}

static inline cl_command_queue new_queue(struct session cl, cl_command_queue_properties flags) {
  return MAKE(clCreateCommandQueue, cl.context, cl.device, flags);
}

// `empty` or `other`, ready to launch.
static inline cl_kernel new_trivial_kernel(struct session cl, const char *name) {
  cl_kernel kernel = MAKE(clCreateKernel, cl.program, name);
  CHECK(clSetKernelArg(kernel, 0, sizeof(int), &(int){0}));
  return kernel;
}

static inline void launch(cl_command_queue queue, cl_kernel kernel, size_t items, cl_event *event) {
  CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &(size_t){1}, 0, NULL, event));
}

static inline cl_ulong event_time(cl_event event, cl_profiling_info which) {
  cl_ulong time;
  CHECK(clGetEventProfilingInfo(event, which, sizeof time, &time, NULL));
  return time;
}
