// Each layer's gradients are reduced before the next layer's are begun.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  for (int layer = 0; layer < 12; layer++) {
    launch(queue, compute, 10000000);
    launch(repaired ? second_queue : queue, all_reduce, 4000000);
  }
  return finish();
}
