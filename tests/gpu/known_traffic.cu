// known_traffic LAUNCHES: a kernel that reads 4 GiB, between two others and with pauses around it.
// With -DEVENT_SET it prints how much an event set has seen read after each launch.
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

#ifdef EVENT_SET
#include <gpuprof.h>
#define COUNTING(call) if (call) return fprintf(stderr, "%s\n", gpuprof_last_error()), 1
#else
#define COUNTING(call)
#endif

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
  [[maybe_unused]] int set;
  [[maybe_unused]] double bytes_read;
  COUNTING(gpuprof_create(&set) || gpuprof_add_named(set, "cuda:::dram__bytes_read:stat=sum:device=0") || gpuprof_start(set));
  for (int i = 0; i < launches; i++) {
    copy<<<4096, 256>>>(from, to, bytes / sizeof(float4));
    increment<<<1, 1>>>(counter);
    COUNTING(gpuprof_read_f64(set, &bytes_read) || printf("%.0f\n", bytes_read) < 0);
  }
  COUNTING(gpuprof_stop(set, NULL));
  cudaMemcpy(&counted, counter, sizeof counted, cudaMemcpyDeviceToHost);
  usleep(300000);
  // A kernel that is run again for another pass must still count once.
  return counted != launches;
}
