// The least that timing kernels with CUPTI takes, as a library for CUDA_INJECTION64_PATH.
//
// With RAW_CUPTI=PREFIX it also takes copies and fills, and saves the buffers in PREFIX.buffers:
// each is its length as 8 bytes, its records, and its kernels' names, each ending in 0.
// PREFIX.manifest says what the records mean according to NVIDIA's headers.
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *buffers, *manifest;

static void lend(uint8_t **buffer, size_t *bytes, size_t *max_records) {
  *bytes = 1 << 20;
  *buffer = calloc(1, *bytes);
  *max_records = 0;
}

static void describe(CUpti_Activity *record) {
  CUpti_ActivityKernel9 *kernel = (void *)record;
  CUpti_ActivityMemcpy5 *copy = (void *)record;
  CUpti_ActivityMemset4 *fill = (void *)record;
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    fwrite(kernel->name, 1, strlen(kernel->name) + 1, buffers);
    fprintf(manifest, "kernels\tduration_ns=%lu\tgrid_x=%d\tblock_y=%d\tregisters=%d\tshared_bytes=%d\n",
            kernel->end - kernel->start, kernel->gridX, kernel->blockY, kernel->registersPerThread,
            kernel->staticSharedMemory + kernel->dynamicSharedMemory);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    fprintf(manifest, "copies\tduration_ns=%lu\tbytes=%lu\n", copy->end - copy->start, copy->bytes);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    fprintf(manifest, "copies\tduration_ns=%lu\tbytes=%lu\n", fill->end - fill->start, fill->bytes);
  }
}

static void take_back(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t valid_bytes) {
  if (buffers) {
    fwrite(&valid_bytes, sizeof valid_bytes, 1, buffers);
    fwrite(buffer, 1, valid_bytes, buffers);
    CUpti_Activity *record = NULL;
    while (cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS) describe(record);
  }
  free(buffer);
}

static void finish(void) { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }

static FILE *create(const char *prefix, const char *suffix) {
  char path[4096];
  snprintf(path, sizeof path, "%s.%s", prefix, suffix);
  return fopen(path, "w");
}

int InitializeInjection(void) {
  const char *prefix = getenv("RAW_CUPTI");
  if (cuptiActivityRegisterCallbacks(lend, take_back) || cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) abort();
  if (prefix) {
    buffers = create(prefix, "buffers");
    manifest = create(prefix, "manifest");
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
  }
  atexit(finish);
  return 1;
}
