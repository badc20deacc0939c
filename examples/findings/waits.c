// The host waits for each kernel before it prepares the next, so each takes its turn.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  for (int step = 0; step < 60; step++) {
    usleep(1000); // prepares the input
    launch(queue, compute, 2000000);
    if (!repaired) check(clFinish(queue));
  }
  return finish();
}
