// Prints everything by which a program might tell that it is traced.
#include "opencl.h"
#include <errno.h>

static struct session cl;
static cl_kernel kernel;

#define PRINT_COUNT(label, query, object, property)                                                \
  do {                                                                                             \
    cl_uint count = 0;                                                                             \
    CHECK(query(object, property, sizeof count, &count, NULL));                                    \
    printf("%s: %u references\n", label, count);                                                   \
  } while (0)

static void describe_queue(const char *label, cl_command_queue queue) {
  cl_ulong flags = 0, list[8] = {0}, time = 77;
  size_t bytes = 99;
  cl_event event;
  CHECK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
  cl_int status = clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, 0, NULL, &bytes);
  printf("%s: flags %lu, list %d of %zu bytes", label, flags, status, bytes);
  printf(", exact fit %d", clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, bytes, bytes ? list : NULL, NULL));
  printf(" [%lu %lu %lu]", list[0], list[1], list[2]);
  printf(", too small %d", clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, 1, list, NULL));
  launch(queue, kernel, 1, &event);
  CHECK(clFinish(queue));
  status = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
  printf(", profiling %d%s\n", status, time == 77 ? " untouched" : "");
  CHECK(clReleaseEvent(event));
  CHECK(clReleaseCommandQueue(queue));
}

static void describe_list(const char *label, const cl_queue_properties *list) {
  describe_queue(label, MAKE(clCreateCommandQueueWithProperties, cl.context, cl.device, list));
}

static void describe_references(void) {
  cl_command_queue queue = new_queue(cl, 0);
  cl_event gate = MAKE(clCreateUserEvent, cl.context), blocked;
  CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, NULL, 1, &gate, &blocked));
  for (int i = 0; i < 10; i++) launch(queue, kernel, 1, NULL);
  PRINT_COUNT("blocked event", clGetEventInfo, blocked, CL_EVENT_REFERENCE_COUNT);
  PRINT_COUNT("blocked queue", clGetCommandQueueInfo, queue, CL_QUEUE_REFERENCE_COUNT);
  CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
  CHECK(clFinish(queue));
  // The driver's own threads drop their references a moment after a command ends.
  usleep(200000);
  PRINT_COUNT("finished event", clGetEventInfo, blocked, CL_EVENT_REFERENCE_COUNT);
  PRINT_COUNT("queue", clGetCommandQueueInfo, queue, CL_QUEUE_REFERENCE_COUNT);
  PRINT_COUNT("context", clGetContextInfo, cl.context, CL_CONTEXT_REFERENCE_COUNT);
  PRINT_COUNT("kernel", clGetKernelInfo, kernel, CL_KERNEL_REFERENCE_COUNT);
}

static void describe_errors(void) {
  cl_command_queue queue = new_queue(cl, 0);
  cl_event event = (cl_event)&event;
  cl_int status;
  printf("nine dimensions %d", clEnqueueNDRangeKernel(queue, kernel, 9, NULL, &(size_t){1}, NULL, 0, NULL, &event));
  printf(", event %s\n", event == (cl_event)&event ? "untouched" : "changed");
  printf("empty buffer %p\n", (void *)clCreateBuffer(cl.context, 0, 0, NULL, NULL));
  clCreateCommandQueue(cl.context, cl.device, 1 << 20, &status);
  printf("bad flags %d\n", status);
  clCreateKernel(cl.program, "missing", &status);
  printf("missing kernel %d\n", status);
  cl_platform_id platform;
  CHECK(clGetPlatformIDs(1, &platform, NULL));
  printf("missing extension %p\n", clGetExtensionFunctionAddressForPlatform(platform, "clNoSuchThing"));
  // Enough calls to fill several chunks of a trace.
  int changed = 0;
  for (int i = 0; i < 30000; i++) {
    errno = EDOM;
    CHECK(clSetKernelArg(kernel, 0, sizeof i, &i));
    changed += errno != EDOM;
  }
  printf("errno changed %d times\n", changed);
}

int main(void) {
  cl = open_first_device();
  kernel = new_trivial_kernel(cl, "empty");
  describe_queue("plain", new_queue(cl, 0));
  describe_queue("profiled", new_queue(cl, CL_QUEUE_PROFILING_ENABLE));
  describe_list("no list", NULL);
  describe_list("empty list", (cl_queue_properties[]){0});
  describe_list("no flags", (cl_queue_properties[]){CL_QUEUE_PROPERTIES, 0, 0});
  describe_list("out of order", (cl_queue_properties[]){CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0});
  describe_list("profiled list", (cl_queue_properties[]){CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0});
  describe_references();
  describe_errors();
  return 3;
}
