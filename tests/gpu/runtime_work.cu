// Known launches, streams and graphs through the CUDA runtime.
#include "../programs/manifest.h"
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>
#include <string>

#define CHECK(call)                                                                                \
  if (cudaError_t error = (call)) {                                                                \
    fprintf(stderr, "%s on line %d\n", cudaGetErrorName(error), __LINE__);                         \
    exit(1);                                                                                       \
  }

namespace demo {
template <typename T, int N> __global__ void fill(T *values) {
  __shared__ T staged[N];
  staged[threadIdx.x % N] = blockIdx.x;
  __syncthreads();
  values[threadIdx.x] = staged[(threadIdx.x + 1) % N];
}
} // namespace demo

__global__ void branch(int) {}

__global__ void spin(unsigned long long nanoseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
}

static void expect(const char *name, int blocks, int shared_bytes, const char *marker) {
  std::string details = "grid_x=" + std::to_string(blocks) + "\tshared_bytes=" + std::to_string(shared_bytes);
  expect_kernel(name, (details + "\tmarker=" + marker).c_str());
}

static void graph_with_two_branches(cudaStream_t first, cudaStream_t second, float *values) {
  cudaEvent_t fork, join;
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  CHECK(cudaEventCreate(&fork));
  CHECK(cudaEventCreate(&join));
  CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  CHECK(cudaMemsetAsync(values, 0, 64, first));
  CHECK(cudaEventRecord(fork, first));
  CHECK(cudaStreamWaitEvent(second, fork));
  branch<<<11, 1, 0, first>>>(0);
  branch<<<12, 1, 0, second>>>(0);
  CHECK(cudaEventRecord(join, second));
  CHECK(cudaStreamWaitEvent(first, join));
  CHECK(cudaStreamEndCapture(first, &graph));
  CHECK(cudaGraphInstantiate(&instance, graph));
  for (int i = 0; i < 50; i++) {
    CHECK(cudaGraphLaunch(instance, first));
    expect_copy("fill", 64, "");
    expect("branch(int)", 11, 0, "graphs");
    expect("branch(int)", 12, 0, "graphs");
  }
}

int main() {
  static float host[256];
  float *values;
  cudaStream_t first, second;
  CHECK(cudaMalloc(&values, sizeof host));
  expect_memory("alloc", sizeof host, "device");
  CHECK(cudaStreamCreate(&first));
  CHECK(cudaStreamCreate(&second));
  CHECK(cudaMemcpy(values, host, sizeof host, cudaMemcpyDefault));
  expect_copy("host_to_device", sizeof host, "pageable");
  for (int i = 0; i < 1000; i++) {
    demo::fill<float, 32><<<1 + i % 3, 64, 16, i % 2 ? first : 0>>>(values);
    expect("void demo::fill<float, 32>(float*)", 1 + i % 3, 32 * sizeof(float) + 16, "");
  }
  nvtxRangePushA("graphs");
  graph_with_two_branches(first, second, values);
  nvtxRangePop();
  CHECK(cudaDeviceSynchronize());
  spin<<<1, 1>>>(5000000);
  expect("spin(unsigned long long)", 1, 0, "");
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaFree(values));
  expect_memory("free", sizeof host, "device");
}
