// Fifty thousand kernels do the work of one.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  int launches = repaired ? 1 : 50000;
  for (int i = 0; i < launches; i++) launch(queue, compute, 5000000 / launches);
  return finish();
}
