// A program says which rows it should cause, and a test compares those with the tables.
// Each line is a table's name and then column=value pairs, parted by tabs.
#pragma once
#include <stdio.h>

static inline void expect_copy(const char *direction, size_t bytes, const char *host_memory) {
  printf("copies\tdirection=%s\tbytes=%zu\thost_memory=%s\n", direction, bytes, host_memory);
}

static inline void expect_memory(const char *operation, size_t bytes, const char *kind) {
  printf("allocations\toperation=%s\tbytes=%zu\tkind=%s\n", operation, bytes, kind);
}

static inline void expect_kernel(const char *name, const char *details) {
  printf("kernels\tname=%s\t%s\n", name, details);
}
