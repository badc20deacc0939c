// cuda_script [NAME BLOCKS LAUNCHES]...: launches kernels of any name on the double of libcuda,
// where each block takes 100 ns, and waits for them. The name `sleep` pauses for BLOCKS µs instead.
#include "cuda_driver.h"

int main(int count, char **arguments) {
  struct session cuda = open_device(getenv("DEVICE") ? atoi(getenv("DEVICE")) : 0);
  for (char **step = arguments + 1; step + 2 < arguments + count; step += 3) {
    if (strcmp(step[0], "sleep") == 0) {
      usleep(atoi(step[1]));
      continue;
    }
    CUfunction function = function_named(cuda, step[0]);
    for (long left = atol(step[2]); left > 0; left--) launch(function, atoi(step[1]), cuda.stream);
  }
  CU(cuStreamSynchronize, cuda.stream);
}
