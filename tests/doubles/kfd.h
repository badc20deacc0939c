// What the parts of the simulated AMD kernel driver share. Preloaded, it lets the real ROCr and HIP
// run without a GPU. Packets are processed and copies are made, but no shader code runs.
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)

// A GPU's clock has a rate and an origin of its own.
enum { NS_PER_TICK = 10 };
static const uint64_t FIRST_TICK = 777000000000;

static inline uint64_t clock_ns(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static inline uint64_t gpu_ticks(void) { return clock_ns(CLOCK_BOOTTIME) / NS_PER_TICK + FIRST_TICK; }

#pragma GCC visibility push(hidden)
bool is_device(int descriptor);
bool is_visible_gpu(int node);
void interrupt(uint32_t event);
// Where the CPU finds what a GPU finds at this address.
void *host_address(uint64_t address);
uint32_t start_engine(bool is_compute, uint64_t ring, uint64_t bytes, uint64_t read, uint64_t write);
void stop_engine(uint32_t engine);
#pragma GCC visibility pop
