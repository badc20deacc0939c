// Each upload holds the host until it is done.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  static char batch[4 * MIB];
  cl_mem input = new_buffer(sizeof batch, batch);
  for (int step = 0; step < 50; step++) {
    upload(queue, !repaired, input, batch, sizeof batch);
    launch(queue, compute, 300000);
  }
  return finish();
}
