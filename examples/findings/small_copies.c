// A table is uploaded row by row.
#include "common.h"

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  static char table[10000][64];
  cl_mem input = new_buffer(sizeof table, table);
  size_t piece = repaired ? sizeof table : sizeof table[0];
  for (size_t done = 0; done < sizeof table; done += piece)
    check(clEnqueueWriteBuffer(queue, input, CL_FALSE, done, piece, (char *)table + done, 0, NULL, NULL));
  launch(queue, compute, 1000000);
  return finish();
}
