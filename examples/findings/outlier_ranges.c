// One step stops to save a checkpoint. It needs NVTX's headers, as in the CUDA toolkit.
#include "common.h"
#include <nvtx3/nvToolsExt.h>

int main(int count, char **arguments) {
  int repaired = start(count, arguments);
  for (int step = 1; step <= 10; step++) {
    char name[20];
    sprintf(name, "step %d", step);
    nvtxRangePushA(name);
    nvtxRangePushA("forward");
    launch(queue, compute, 10000000);
    nvtxRangePop();
    nvtxRangePushA("backward");
    launch(queue, compute, 10000000);
    launch(queue, compute, 10000000);
    check(clFinish(queue));
    nvtxRangePop();
    nvtxRangePushA("checkpoint");
    if (step == 7 && !repaired) usleep(400000); // the repaired one saves on another thread
    nvtxRangePop();
    nvtxRangePop();
  }
  return finish();
}
