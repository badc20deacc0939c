// Uses the real CUDA runtime, and prints what it says and which library its launches would reach.
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
  int count = 0;
  void *memory, *launch = NULL;
  printf("%s, ", cudaGetErrorName(cudaGetDeviceCount(&count)));
  printf("%s\n", cudaGetErrorName(cudaMalloc(&memory, 1)));
  __typeof__(&cuGetProcAddress) get = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  get("cuLaunchKernel", &launch, CUDA_VERSION, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
  Dl_info library;
  dladdr(launch, &library);
  fprintf(stderr, "%s\n", library.dli_fname);
  return count == 0 ? 4 : 0;
}
