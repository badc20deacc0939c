#include "hsa_runtime.h"
#include "scenarios.h"

// Prints the time that the runtime gives for a kernel on each GPU.
static void own_timing(long) {
  for (int index = 0; index < gpu_count; index++) {
    hsa_queue_t *queue = new_queue(gpus[index], 64);
    CHECK(hsa_amd_profiling_set_profiler_enabled(queue, 1));
    hsa_signal_t done = new_signal(1);
    submit(queue, kernel_packet(gpus[index], "plain", 6400, done));
    await(done);
    hsa_amd_profiling_dispatch_time_t time;
    CHECK(hsa_amd_profiling_get_dispatch_time(gpus[index].handle, done, &time));
    printf("%lu\n", time.end - time.start);
  }
}

int main(int count, char **arguments) {
  start_runtime();
  return run_scenario((struct scenario[]){SCENARIO(own_timing), {}}, count, arguments);
}
