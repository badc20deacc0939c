// Uploads and kernels take turns on one queue.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  static char batch[32 * MIB];
  cl_mem input = new_buffer(sizeof batch, batch);
  launch(queue, compute, 1);
  for (int step = 0; step < 12; step++) {
    upload(repaired ? second_queue : queue, CL_FALSE, input, batch, sizeof batch);
    launch(queue, compute, 8000000);
  }
  return finish();
}
