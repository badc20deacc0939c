// Each step leaves its buffer behind.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  for (int step = 0; step < 60; step++) {
    cl_mem scratch = new_buffer(MIB, NULL);
    launch(queue, compute, 4000000);
    check(clFinish(queue));
    if (repaired) check(clReleaseMemObject(scratch));
  }
  return finish();
}
