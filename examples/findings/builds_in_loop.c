// Each step builds its kernel again.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  for (int step = 0; step < 8; step++) {
    launch(queue, repaired ? compute : build("compute"), 1000000);
    check(clFinish(queue));
  }
  return finish();
}
