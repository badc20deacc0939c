// known_traffic LAUNCHES: a kernel that reads 4 GiB, between two others and with pauses around it.
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

__global__ void copy(const float4 *from, float4 *to, size_t count) {
  for (size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) to[i] = from[i];
}

__global__ void increment(int *counter) { ++*counter; }

int main(int, char **arguments) {
  const size_t bytes = 4ul << 30;
  float4 *from, *to;
  int *counter, launches = atoi(arguments[1]), counted = 0;
  if (cudaMalloc(&from, bytes) || cudaMalloc(&to, bytes) || cudaMalloc(&counter, sizeof *counter)) return 1;
  cudaMemset(from, 1, bytes);
  cudaMemset(counter, 0, sizeof *counter);
  cudaDeviceSynchronize();
  usleep(400000);
  for (int i = 0; i < launches; i++) {
    copy<<<4096, 256>>>(from, to, bytes / sizeof(float4));
    increment<<<1, 1>>>(counter);
  }
  cudaMemcpy(&counted, counter, sizeof counted, cudaMemcpyDeviceToHost);
  usleep(300000);
  // A kernel that is run again for another pass must still count once.
  return counted != launches;
}
