// It keeps the first GPU busy, which shows the finding if that is at its limit of power or heat.
// The repaired form moves to the second.
#include "common_cuda.h"

int main(int count, char **arguments) {
  start(is_repaired(count, arguments));
  for (int step = 0; step < 100; step++) launch(100000);
  check(cuStreamSynchronize(stream));
}
