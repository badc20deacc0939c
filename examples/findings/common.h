// What the OpenCL examples in this folder share. Each shows one finding, and with the argument
// `repaired` its cure:
//   cc -O2 waits.c -o waits -lOpenCL && gpuprof-run ./waits && gpuprof-analyze out.bin
#pragma once
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

// A round takes one or two nanoseconds. The second kernel stands for a collective, by its name.
static const char *SOURCE =
    "void spin(global float *out, int rounds) {\n"
    "  float x = out[0];\n"
    "  for (int i = 0; i < rounds; i++) x = x * 0.999f + 1;\n"
    "  out[0] = x;\n"
    "}\n"
    "kernel void compute(global float *out, int rounds) { spin(out, rounds); }\n"
    "kernel void all_reduce(global float *out, int rounds) { spin(out, rounds); }\n";

static cl_device_id device;
static cl_context context;
static cl_command_queue queue, second_queue;
static cl_kernel compute, all_reduce;

static inline void check(cl_int status) {
  if (status == CL_SUCCESS) return;
  fprintf(stderr, "OpenCL error %d\n", status);
  exit(1);
}

static inline cl_mem new_buffer(size_t bytes, void *contents) {
  cl_int status;
  cl_mem buffer = clCreateBuffer(context, contents ? CL_MEM_COPY_HOST_PTR : 0, bytes, contents, &status);
  check(status);
  return buffer;
}

static inline cl_kernel build(const char *name) {
  cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
  check(clBuildProgram(program, 1, &device, "", NULL, NULL));
  cl_kernel kernel = clCreateKernel(program, name, NULL);
  cl_mem result = new_buffer(sizeof(float), &(float){0});
  check(clSetKernelArg(kernel, 0, sizeof result, &result));
  return kernel;
}

static inline void launch(cl_command_queue on, cl_kernel kernel, int rounds) {
  check(clSetKernelArg(kernel, 1, sizeof rounds, &rounds));
  check(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &(size_t){1}, &(size_t){1}, 0, NULL, NULL));
  check(clFlush(on));
}

static inline void upload(cl_command_queue on, cl_bool blocking, cl_mem to, const void *from, size_t bytes) {
  check(clEnqueueWriteBuffer(on, to, blocking, 0, bytes, from, 0, NULL, NULL));
  check(clFlush(on));
}

// Opens the first device, and returns whether the repaired form was asked for.
static inline int start(int count, char **arguments) {
  cl_platform_id platform;
  check(clGetPlatformIDs(1, &platform, NULL));
  check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueue(context, device, 0, NULL);
  second_queue = clCreateCommandQueue(context, device, 0, NULL);
  compute = build("compute"), all_reduce = build("all_reduce");
  return count > 1 && strcmp(arguments[1], "repaired") == 0;
}

static inline int finish(void) {
  check(clFinish(queue));
  check(clFinish(second_queue));
  return 0;
}
