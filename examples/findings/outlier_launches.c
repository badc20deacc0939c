// One piece of work is forty times the size of the others.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  for (int piece = 0; piece < 20; piece++)
    launch(queue, compute, repaired ? 6000000 : piece == 13 ? 80000000 : 2000000);
  return finish();
}
