// Work of the shapes that AMD tests rocprofv3's files with, and some that fills every column.
#include "hsa_runtime.h"
#include "scenarios.h"

static void copy(void *to, struct agent destination, void *from, struct agent source, size_t bytes) {
  hsa_signal_t done = new_signal(1);
  CHECK(hsa_amd_memory_async_copy(to, destination.handle, from, source.handle, bytes, 0, NULL, done));
  await(done);
}

// A copy in, one kernel and a copy out, on the GPU with this index.
static void transpose(long index) {
  enum { WIDTH = 1024, BYTES = WIDTH * WIDTH * sizeof(float) };
  struct agent gpu = gpus[index];
  void *on_host = allocate(cpu, BYTES), *on_gpu = allocate(gpu, BYTES);
  copy(on_gpu, gpu, on_host, cpu, BYTES);
  packet square = kernel_packet(gpu, "_Z15matrixTransposePfS_i", WIDTH, NO_SIGNAL);
  square.kernel.grid_size_y = WIDTH;
  square.kernel.workgroup_size_x = square.kernel.workgroup_size_y = 4;
  hsa_queue_t *queue = new_queue(gpu, 64);
  submit(queue, square);
  drain(queue);
  copy(on_host, cpu, on_gpu, gpu, BYTES);
  CHECK(hsa_amd_memory_pool_free(on_gpu));
  CHECK(hsa_amd_memory_pool_free(on_host));
}

static hsa_status_t take_first_region(hsa_region_t region, void *first) {
  *(hsa_region_t *)first = region;
  return HSA_STATUS_INFO_BREAK;
}

static void allocations(long) {
  hsa_region_t region;
  hsa_agent_iterate_regions(cpu.handle, take_first_region, &region);
  void *on_host[6], *on_gpu[9];
  for (int index = 0; index < 6; index++) CHECK(hsa_memory_allocate(region, 1024, &on_host[index]));
  for (int index = 0; index < 6; index++) CHECK(hsa_memory_free(on_host[index]));
  for (int index = 0; index < 9; index++) on_gpu[index] = allocate(gpus[0], 2048);
  for (int index = 0; index < 9; index++) CHECK(hsa_amd_memory_pool_free(on_gpu[index]));
}

// The first kernel is held back, so that the two run in the other order than they were dispatched.
static void overtaken(long) {
  hsa_queue_t *held = new_queue(gpus[0], 64), *open = new_queue(gpus[0], 64);
  hsa_signal_t gate = new_signal(1);
  submit(held, barrier_packet(gate, NO_SIGNAL));
  packet tiled = kernel_packet(gpus[0], "tiled", 128, NO_SIGNAL);
  tiled.kernel.group_segment_size += 100;
  submit(held, tiled);
  submit(open, kernel_packet(gpus[0], "tiled", 256, NO_SIGNAL));
  drain(open);
  hsa_signal_store_screlease(gate, 0);
  drain(held);
}

int main(int count, char **arguments) {
  start_runtime();
  const struct scenario scenarios[] = {SCENARIO(transpose), SCENARIO(allocations), SCENARIO(overtaken), {}};
  return run_scenario(scenarios, count, arguments);
}
