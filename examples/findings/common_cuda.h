// What the CUDA examples in this folder share. They need an NVIDIA GPU:
//   nvcc pageable_copies.c -o pageable_copies -lcuda
#pragma once
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char PTX[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry compute() { ret; }\n";

static CUstream stream;
static CUfunction compute;

static inline void check(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  fprintf(stderr, "CUDA error %d\n", status);
  exit(1);
}

static inline int is_repaired(int count, char **arguments) {
  return count > 1 && strcmp(arguments[1], "repaired") == 0;
}

static inline void start(CUdevice device) {
  CUcontext context;
  CUmodule module;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  check(cuModuleLoadData(&module, PTX));
  check(cuModuleGetFunction(&compute, module, "compute"));
}

static inline void launch(unsigned blocks) {
  check(cuLaunchKernel(compute, blocks, 1, 1, 32, 1, 1, 0, stream, NULL, NULL));
}
