// Launches 10 kernels, starts a profiler of its own, launches 20 more, and prints how many that saw.
#include "cuda_driver.h"
#include <cupti.h>

static int seen;

static void on_call(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *) {}

static void lend(uint8_t **buffer, size_t *bytes, size_t *max_records) {
  *buffer = malloc(*bytes = 1 << 20);
  *max_records = 0;
}

static void take_back(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t valid_bytes) {
  for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) seen++;
  free(buffer);
}

#ifdef LOOK_UP
#define CUPTI(function, ...) ((__typeof__(&function))dlsym(dlopen("libcupti.so.13", RTLD_NOW), #function))(__VA_ARGS__)
#else
#define CUPTI(function, ...) function(__VA_ARGS__)
#endif

int main(void) {
  struct session cuda = open_device(0);
  CUfunction plain = function_named(cuda, "plain");
  for (int i = 0; i < 10; i++) launch(plain, 1, NULL);
  CUpti_SubscriberHandle subscriber;
  if (CUPTI(cuptiSubscribe, &subscriber, on_call, NULL) || CUPTI(cuptiActivityRegisterCallbacks, lend, take_back) ||
      CUPTI(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL))
    return 1;
  for (int i = 0; i < 20; i++) launch(plain, 2, NULL);
  CU(cuMemsetD32, 0, 0, 1);
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  printf("%d\n", seen);
}
