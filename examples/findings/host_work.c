// The host takes longer to load a batch than the device to process it.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  int loaders = repaired ? 16 : 1;
  for (int step = 0; step < 12; step++) {
    usleep(32000 / loaders); // loads the batch
    launch(queue, compute, 8000000);
  }
  return finish();
}
