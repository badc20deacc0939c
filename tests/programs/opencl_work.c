// One of each kind of launch, transfer and allocation, each of its own size.
#include "opencl.h"
#include "manifest.h"

static struct session cl;
static cl_command_queue queue;
static char host[1 << 16];
static const size_t ORIGIN[3] = {0, 0, 0};

#define NO_EVENTS 0, NULL, NULL
#define TRANSFER(direction, bytes, call) (CHECK(call), expect_copy(direction, bytes, ""))

static void expect_shape(const char *name, const char *global, const char *block, const char *grid) {
  char details[200];
  snprintf(details, sizeof details, "global_x,global_y,global_z=%s\tblock_x,block_y,block_z=%s\t"
           "grid_x,grid_y,grid_z=%s", global, block, grid);
  expect_kernel(name, details);
}

static void kernels(void) {
  cl_kernel kernel = new_trivial_kernel(cl, "empty");
  CHECK(clEnqueueNDRangeKernel(queue, kernel, 3, NULL, (size_t[]){8, 6, 4}, (size_t[]){2, 3, 4}, NO_EVENTS));
  expect_shape("empty", "8,6,4", "2,3,4", "4,2,1");
  CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, (size_t[]){10, 7}, NULL, NO_EVENTS));
  expect_shape("empty", "10,7,1", ",,", ",,");
  if (clEnqueueNDRangeKernel(queue, kernel, 9, NULL, NULL, NULL, NO_EVENTS) == CL_SUCCESS) exit(1);
  CHECK(clFinish(queue));
  CHECK(clReleaseKernel(kernel));

  // A new kernel tends to get the address of the one just released.
  for (int round = 0; round < 6; round++) {
    const char *name = round % 2 ? "empty" : "other";
    kernel = new_trivial_kernel(cl, name);
    CHECK(clEnqueueTask(queue, kernel, NO_EVENTS));
    expect_shape(name, "1,1,1", "1,1,1", "1,1,1");
    CHECK(clFinish(queue));
    CHECK(clReleaseKernel(kernel));
  }

  cl_kernel all[16] = {0};
  CHECK(clCreateKernelsInProgram(cl.program, 16, all, NULL));
  for (cl_kernel *each = all; *each; each++) {
    char name[32];
    CHECK(clGetKernelInfo(*each, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL));
    if (strcmp(name, "other") != 0) continue;
    CHECK(clSetKernelArg(*each, 0, sizeof(int), &(int){0}));
    launch(queue, *each, 5, NULL);
    expect_shape("other", "5,1,1", "1,1,1", "5,1,1");
  }
}

static cl_mem new_buffer(size_t bytes) {
  expect_memory("alloc", bytes, "device");
  return MAKE(clCreateBuffer, cl.context, CL_MEM_READ_WRITE, bytes, NULL);
}

static void release(cl_mem object, size_t bytes) {
  CHECK(clReleaseMemObject(object));
  expect_memory("free", bytes, "device");
}

static void buffers(void) {
  cl_mem first = new_buffer(40000), second = new_buffer(50000);
  TRANSFER("host_to_device", 100, clEnqueueWriteBuffer(queue, first, CL_FALSE, 8, 100, host, NO_EVENTS));
  TRANSFER("device_to_host", 200, clEnqueueReadBuffer(queue, first, CL_TRUE, 8, 200, host, NO_EVENTS));
  TRANSFER("device_to_device", 300, clEnqueueCopyBuffer(queue, first, second, 4, 8, 300, NO_EVENTS));
  TRANSFER("fill", 400, clEnqueueFillBuffer(queue, first, host, 4, 8, 400, NO_EVENTS));
  TRANSFER("host_to_device", 30, clEnqueueWriteBufferRect(queue, first, CL_TRUE, ORIGIN, ORIGIN, (size_t[]){5, 3, 2}, 0, 0, 0, 0, host, NO_EVENTS));
  TRANSFER("device_to_host", 42, clEnqueueReadBufferRect(queue, first, CL_TRUE, ORIGIN, ORIGIN, (size_t[]){7, 3, 2}, 0, 0, 0, 0, host, NO_EVENTS));
  TRANSFER("device_to_device", 66, clEnqueueCopyBufferRect(queue, first, second, ORIGIN, ORIGIN, (size_t[]){11, 3, 2}, 0, 0, 0, 0, NO_EVENTS));
  void *mapped = MAKE(clEnqueueMapBuffer, queue, first, CL_TRUE, CL_MAP_READ, 16, 500, NO_EVENTS);
  expect_copy("map", 500, "");
  TRANSFER("unmap", 500, clEnqueueUnmapMemObject(queue, first, mapped, NO_EVENTS));
  CHECK(clFinish(queue));

  // A sub-buffer takes no memory, but keeps its parent's.
  cl_mem part = MAKE(clCreateSubBuffer, second, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){0, 64});
  CHECK(clRetainMemObject(first));
  CHECK(clReleaseMemObject(first));
  CHECK(clReleaseMemObject(second));
  release(new_buffer(60000), 60000);
  release(first, 40000);
  release(part, 50000);
}

static cl_mem new_image(size_t *bytes) {
  cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
  cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 64, .image_height = 32};
  cl_mem image = MAKE(clCreateImage, cl.context, CL_MEM_READ_WRITE, &format, &shape, NULL);
  CHECK(clGetMemObjectInfo(image, CL_MEM_SIZE, sizeof *bytes, bytes, NULL));
  expect_memory("alloc", *bytes, "device");
  return image;
}

#define ROWS(count) (size_t[]){16, count, 1}

static void images(void) {
  size_t bytes, pitch;
  cl_mem first = new_image(&bytes), second = new_image(&bytes), buffer = new_buffer(9000);
  TRANSFER("host_to_device", 64, clEnqueueWriteImage(queue, first, CL_TRUE, ORIGIN, ROWS(1), 0, 0, host, NO_EVENTS));
  TRANSFER("device_to_host", 128, clEnqueueReadImage(queue, first, CL_TRUE, ORIGIN, ROWS(2), 0, 0, host, NO_EVENTS));
  TRANSFER("device_to_device", 192, clEnqueueCopyImage(queue, first, second, ORIGIN, ORIGIN, ROWS(3), NO_EVENTS));
  TRANSFER("device_to_device", 256, clEnqueueCopyImageToBuffer(queue, first, buffer, ORIGIN, ROWS(4), 0, NO_EVENTS));
  TRANSFER("device_to_device", 320, clEnqueueCopyBufferToImage(queue, buffer, first, 0, ORIGIN, ROWS(5), NO_EVENTS));
  TRANSFER("fill", 384, clEnqueueFillImage(queue, first, host, ORIGIN, ROWS(6), NO_EVENTS));
  void *mapped = MAKE(clEnqueueMapImage, queue, first, CL_TRUE, CL_MAP_READ, ORIGIN, ROWS(7), &pitch, NULL, NO_EVENTS);
  expect_copy("map", 448, "");
  TRANSFER("unmap", 448, clEnqueueUnmapMemObject(queue, first, mapped, NO_EVENTS));
  CHECK(clFinish(queue));
  release(first, bytes);
  release(second, bytes);
  release(buffer, 9000);
}

static void shared_virtual_memory(void) {
  char *memory = clSVMAlloc(cl.context, CL_MEM_READ_WRITE, 7000, 0);
  expect_memory("alloc", 7000, "managed");
  TRANSFER("host_to_device", 601, clEnqueueSVMMemcpy(queue, CL_TRUE, memory + 10, host, 601, NO_EVENTS));
  TRANSFER("device_to_host", 602, clEnqueueSVMMemcpy(queue, CL_TRUE, host, memory + 10, 602, NO_EVENTS));
  TRANSFER("device_to_device", 603, clEnqueueSVMMemcpy(queue, CL_TRUE, memory, memory + 1000, 603, NO_EVENTS));
  TRANSFER("fill", 604, clEnqueueSVMMemFill(queue, memory, host, 4, 604, NO_EVENTS));
  TRANSFER("map", 605, clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, memory, 605, NO_EVENTS));
  TRANSFER("unmap", 605, clEnqueueSVMUnmap(queue, memory, NO_EVENTS));
  CHECK(clFinish(queue));
  clSVMFree(cl.context, memory);
  expect_memory("free", 7000, "managed");
}

int main(void) {
  cl = open_first_device();
  queue = new_queue(cl, 0);
  kernels();
  buffers();
  images();
  shared_virtual_memory();
  CHECK(clReleaseCommandQueue(queue));
  CHECK(clReleaseProgram(cl.program));
  CHECK(clReleaseContext(cl.context));
  return 0;
}
