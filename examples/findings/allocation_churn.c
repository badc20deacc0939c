// Each step makes a buffer of the same constants, and frees it.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  static char constants[16 * MIB];
  cl_mem buffer = NULL;
  for (int step = 0; step < 40; step++) {
    if (buffer && !repaired) check(clReleaseMemObject(buffer));
    if (!buffer || !repaired) buffer = new_buffer(sizeof constants, constants);
    launch(queue, compute, 500000);
    check(clFinish(queue));
  }
  return finish();
}
