// The HSA runtime, as far as the test programs need it. CODE_OBJECT names the kernels' file.
#pragma once
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>


#include "require.h"

static const hsa_signal_t NO_SIGNAL;

// On a busy machine, a thread that yields instead waits for a whole time slice.
static inline void nap(void) { usleep(10); }

struct agent {
  hsa_agent_t handle;
  hsa_amd_memory_pool_t pool;
  hsa_executable_t kernels;
};
static struct agent cpu, gpus[8];
static int gpu_count;

static inline hsa_status_t take_pool(hsa_amd_memory_pool_t pool, void *agent) {
  bool allocates;
  CHECK(hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED, &allocates));
  if (allocates) ((struct agent *)agent)->pool = pool;
  return allocates ? HSA_STATUS_INFO_BREAK : HSA_STATUS_SUCCESS;
}

static inline void load_kernels(struct agent *gpu) {
  hsa_code_object_reader_t reader;
  CHECK(hsa_code_object_reader_create_from_file(open(getenv("CODE_OBJECT"), O_RDONLY), &reader));
  CHECK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &gpu->kernels));
  CHECK(hsa_executable_load_agent_code_object(gpu->kernels, gpu->handle, reader, NULL, NULL));
  CHECK(hsa_executable_freeze(gpu->kernels, NULL));
}

static inline hsa_status_t take_agent(hsa_agent_t handle, void *) {
  hsa_device_type_t type;
  CHECK(hsa_agent_get_info(handle, HSA_AGENT_INFO_DEVICE, &type));
  struct agent *agent = type == HSA_DEVICE_TYPE_GPU ? &gpus[gpu_count++] : &cpu;
  agent->handle = handle;
  hsa_amd_agent_iterate_memory_pools(handle, take_pool, agent);
  if (agent != &cpu) load_kernels(agent);
  return HSA_STATUS_SUCCESS;
}

static inline void start_runtime(void) {
  gpu_count = 0;
  CHECK(hsa_init());
  CHECK(hsa_iterate_agents(take_agent, NULL));
}

static inline hsa_queue_t *new_queue(struct agent gpu, uint32_t slots) {
  hsa_queue_t *queue;
  CHECK(hsa_queue_create(gpu.handle, slots, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
  return queue;
}

static inline void *allocate(struct agent owner, size_t bytes) {
  void *memory;
  CHECK(hsa_amd_memory_pool_allocate(owner.pool, bytes, 0, &memory));
  for (int index = 0; index < gpu_count && owner.handle.handle == cpu.handle.handle; index++)
    CHECK(hsa_amd_agents_allow_access(1, &gpus[index].handle, NULL, memory));
  return memory;
}

static inline hsa_signal_t new_signal(long value) {
  hsa_signal_t signal;
  CHECK(hsa_signal_create(value, 0, NULL, &signal));
  return signal;
}

static inline void await(hsa_signal_t signal) {
  while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED)) continue;
}

typedef union {
  hsa_kernel_dispatch_packet_t kernel;
  hsa_barrier_and_packet_t barrier;
  uint32_t words[16];
} packet;

// It runs for 10 ns a work-item.
static inline packet kernel_packet(struct agent gpu, const char *name, uint32_t items, hsa_signal_t done) {
  packet made = {.kernel = {.header = HSA_PACKET_TYPE_KERNEL_DISPATCH, .setup = 3, .completion_signal = done,
                            .workgroup_size_x = items < 64 ? items : 64, .workgroup_size_y = 1, .workgroup_size_z = 1,
                            .grid_size_x = items, .grid_size_y = 1, .grid_size_z = 1}};
  char descriptor[128];
  snprintf(descriptor, sizeof descriptor, "%s.kd", name);
  hsa_executable_symbol_t symbol;
  CHECK(hsa_executable_get_symbol_by_name(gpu.kernels, descriptor, &gpu.handle, &symbol));
  CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &made.kernel.kernel_object));
  CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE, &made.kernel.group_segment_size));
  return made;
}

static inline packet barrier_packet(hsa_signal_t awaited, hsa_signal_t done) {
  uint16_t header = HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER;
  return (packet){.barrier = {.header = header, .dep_signal = {awaited}, .completion_signal = done}};
}

// Puts a packet in the queue without ringing the doorbell, and returns its index.
static inline uint64_t publish(hsa_queue_t *queue, packet made) {
  uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
  while (index - hsa_queue_load_read_index_scacquire(queue) >= queue->size) nap();
  packet *slot = (packet *)queue->base_address + index % queue->size;
  memcpy(slot->words + 1, made.words + 1, sizeof made - sizeof *made.words);
  __atomic_store_n(slot->words, made.words[0], __ATOMIC_RELEASE);
  return index;
}

static inline void submit(hsa_queue_t *queue, packet made) {
  hsa_signal_store_screlease(queue->doorbell_signal, publish(queue, made));
}

static inline void drain(hsa_queue_t *queue) {
  hsa_signal_t done = new_signal(1);
  submit(queue, barrier_packet(NO_SIGNAL, done));
  await(done);
  CHECK(hsa_signal_destroy(done));
}
