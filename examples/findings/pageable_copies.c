// Each batch is uploaded from memory that malloc gave.
#include "common_cuda.h"

enum { BYTES = 4 << 20 };

int main(int count, char **arguments) {
  start(0);
  void *batch;
  CUdeviceptr input;
  if (is_repaired(count, arguments)) check(cuMemHostAlloc(&batch, BYTES, 0));
  else batch = calloc(1, BYTES);
  check(cuMemAlloc(&input, BYTES));
  for (int step = 0; step < 20; step++) {
    check(cuMemcpyAsync(input, (CUdeviceptr)batch, BYTES, stream));
    launch(10000);
  }
  check(cuStreamSynchronize(stream));
}
