// Does each kind of work on each GPU, and prints the rows that it should cause. Agent N is the Nth GPU.
#include "hsa_runtime.h"
#include "manifest.h"

enum { BYTES = 64 << 10, NS_PER_ITEM = 10 };

static void expect_launch(const char *name, int gpu, hsa_kernel_dispatch_packet_t made, int registers) {
  char details[256];
  snprintf(details, sizeof details,
           "api=hsa\tagent=Agent %d\tstatus=ok\tduration_ns=%u\tglobal_x=%u\tglobal_y=%u\tblock_x=%u\tblock_y=%u\tshared_bytes=%u\tregisters=%d",
           gpu + 1, made.grid_size_x * NS_PER_ITEM, made.grid_size_x, made.grid_size_y, made.workgroup_size_x,
           made.workgroup_size_y, made.group_segment_size, registers);
  expect_kernel(name, details);
}

static void kernels(int gpu) {
  hsa_queue_t *queue = new_queue(gpus[gpu], getenv("SLOTS") ? atoi(getenv("SLOTS")) : 64);
  CHECK(hsa_amd_profiling_set_profiler_enabled(queue, 0));
  hsa_signal_t done = new_signal(1);
  packet tiled = kernel_packet(gpus[gpu], "tiled", 1280 << gpu, done);
  tiled.kernel.group_segment_size += 512, tiled.kernel.private_segment_size = 32;
  submit(queue, tiled);
  expect_launch("tiled", gpu, tiled.kernel, 40);
  await(done);

  packet square = kernel_packet(gpus[gpu], "_Z15matrixTransposePfS_i", 1024, NO_SIGNAL);
  square.kernel.grid_size_y = 1024, square.kernel.workgroup_size_x = square.kernel.workgroup_size_y = 4;
  uint64_t last;
  for (int index = 0; index < 3; index++) {
    last = publish(queue, square);
    expect_launch("matrixTranspose(float*, float*, int)", gpu, square.kernel, 4);
  }
  hsa_signal_store_screlease(queue->doorbell_signal, last);
  drain(queue);
  CHECK(hsa_queue_destroy(queue));
}

// An agent of -1 is none.
static void expect_transfer(const char *direction, size_t bytes, const char *host_memory, int source, int destination) {
  char from[32] = "";
  if (source >= 0) snprintf(from, sizeof from, "Agent %d", source);
  printf("copies\tdirection=%s\tbytes=%zu\thost_memory=%s\tstatus=ok\tsource_agent=%s\tdestination_agent=Agent %d\n",
         direction, bytes, host_memory, from, destination);
}

static void expect_block(const char *operation, size_t bytes, int agent) {
  printf("allocations\toperation=%s\tbytes=%zu\tkind=%s\tagent=Agent %d\n", operation, bytes, agent ? "device" : "pinned", agent);
}

static hsa_status_t take_region(hsa_region_t region, void *found) {
  const size_t GPU_BYTES = 4ul << 30;
  size_t bytes;
  CHECK(hsa_region_get_info(region, HSA_REGION_INFO_SIZE, &bytes));
  *(hsa_region_t *)found = region;
  return bytes == GPU_BYTES ? HSA_STATUS_INFO_BREAK : HSA_STATUS_SUCCESS;
}

static void memory(int gpu) {
  hsa_agent_t own = gpus[gpu].handle;
  int agent = gpu + 1, peer = (gpu + 1) % gpu_count;
  char *in = allocate(cpu, BYTES), *out = allocate(cpu, BYTES), *device = allocate(gpus[gpu], BYTES);
  char *far = allocate(gpus[peer], 2 * BYTES);
  memset(in, 'a' + gpu, BYTES);
  CHECK(hsa_amd_profiling_async_copy_enable(false));

  // One waits for the other, and both signals are used again at once.
  hsa_signal_t first = new_signal(0), second = new_signal(0);
  for (size_t bytes = BYTES / 2; bytes <= BYTES; bytes *= 2) {
    hsa_signal_store_relaxed(first, 1), hsa_signal_silent_store_relaxed(second, 1);
    CHECK(hsa_amd_memory_async_copy(device, own, in, cpu.handle, bytes, 0, NULL, first));
    CHECK(hsa_amd_memory_async_copy(out, cpu.handle, device, own, bytes, 1, &first, second));
    while (hsa_signal_load_scacquire(second)) nap();
    expect_transfer("host_to_device", bytes, "pinned", 0, agent);
    expect_transfer("device_to_host", bytes, "pinned", agent, 0);
    REQUIRE(memcmp(in, out, bytes) == 0);
  }
  // These share one, which counts them.
  for (size_t bytes = 1024; bytes <= 4096; bytes *= 2) {
    hsa_signal_add_relaxed(first, 1);
    CHECK(hsa_amd_memory_async_copy(far, gpus[peer].handle, device, own, bytes, 0, NULL, first));
    expect_transfer("device_to_device", bytes, "", agent, peer + 1);
  }
  await(first);
  hsa_signal_store_relaxed(first, 1);
  hsa_pitched_ptr_t to = {device, 256, BYTES}, from = {in, 512, BYTES};
  hsa_dim3_t origin = {}, extent = {128, 10, 1};
  CHECK(hsa_amd_memory_async_copy_rect(&to, &origin, &from, &origin, &extent, own, hsaHostToDevice, 0, NULL, first));
  while (hsa_signal_load_scacquire(first)) nap();
  expect_transfer("host_to_device", 1280, "pinned", 0, agent);
  CHECK(hsa_signal_destroy(first));

  // Neither of these copies anything.
  for (long value = 1; value <= 2; value++) {
    hsa_signal_store_relaxed(second, value);
    REQUIRE(hsa_amd_memory_async_copy(NULL, own, in, cpu.handle, 1, 0, NULL, second) != HSA_STATUS_SUCCESS);
    CHECK(hsa_amd_memory_async_copy(device, own, in, cpu.handle, 0, 0, NULL, second));
    REQUIRE(hsa_signal_load_scacquire(second) == value);
  }

  char pageable[100] = "";
  CHECK(hsa_memory_copy(device, pageable, sizeof pageable));
  expect_transfer("host_to_device", sizeof pageable, "pageable", 0, agent);
  CHECK(hsa_amd_memory_fill(device, 0, 50));
  expect_transfer("fill", 200, "", -1, agent);

  CHECK(hsa_amd_memory_pool_free(far));
  CHECK(hsa_amd_memory_pool_free(device));
  CHECK(hsa_amd_memory_pool_free(in));
  CHECK(hsa_amd_memory_pool_free(out));
  for (int freed = 0; freed < 2; freed++) {
    const char *operation = freed ? "free" : "alloc";
    expect_block(operation, BYTES, 0), expect_block(operation, BYTES, 0);
    expect_block(operation, BYTES, agent), expect_block(operation, 2 * BYTES, peer + 1);
  }
}

// Only the first GPU shows its memory as a region.
static void region_memory(void) {
  hsa_region_t region;
  void *address;
  hsa_agent_iterate_regions(gpus[0].handle, take_region, &region);
  CHECK(hsa_memory_allocate(region, 4096, &address));
  CHECK(hsa_memory_free(address));
  expect_block("alloc", 4096, 1), expect_block("free", 4096, 1);
}

int main(void) {
  start_runtime();
  for (int gpu = 0; gpu < gpu_count; gpu++) kernels(gpu), memory(gpu);
  region_memory();
  CHECK(hsa_shut_down());
}
