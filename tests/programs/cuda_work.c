// One of each kind of launch, copy and allocation, each of its own size.
#include "cuda_driver.h"
#include "manifest.h"

static struct session cuda;
static char pageable[1 << 16];

static void expect_launch(const char *name, const char *grid, const char *block, int shared_bytes) {
  char details[200];
  snprintf(details, sizeof details, "grid_x,grid_y,grid_z=%s\tblock_x,block_y,block_z=%s\t"
           "shared_bytes=%d\tgraph_id=", grid, block, shared_bytes);
  expect_kernel(name, details);
}

// Only CUPTI knows the shapes of a graph's kernels.
static void expect_in_graph(const char *name, int timed) {
  expect_kernel(name, timed ? "grid_x,grid_y,grid_z=1,1,1\tblock_x,block_y,block_z=1,1,1\tshared_bytes=0\tgraph_id=1"
                            : "grid_x,grid_y,grid_z=,,\tblock_x,block_y,block_z=,,\tshared_bytes=\tgraph_id=1");
}

static void kernels(int timed) {
  CUfunction plain = function_named(cuda, "plain");
  CU(cuLaunchKernel, plain, 4, 3, 2, 8, 2, 1, 256, NULL, NULL, NULL);
  expect_launch("plain", "4,3,2", "8,2,1", 256);
  launch(function_named(cuda, "_ZN4demo5scaleIfEEvv"), 5, cuda.stream);
  expect_launch("void demo::scale<float>()", "5,1,1", "1,1,1", 0);
  CUlaunchConfig configuration = {6, 1, 2, 32, 1, 3, .sharedMemBytes = 512, .hStream = cuda.stream};
  CU(cuLaunchKernelEx, &configuration, plain, NULL, NULL);
  expect_launch("plain", "6,1,2", "32,1,3", 512);
  CU(cuLaunchCooperativeKernel, plain, 7, 1, 1, 2, 1, 1, 0, cuda.stream, NULL);
  expect_launch("plain", "7,1,1", "2,1,1", 0);
  if (TRY(cuLaunchKernel, plain, 1, 1, 1, 99999, 1, 1, 0, NULL, NULL, NULL) == CUDA_SUCCESS) exit(1);

  CUlibrary library;
  CUkernel kernel;
  CU(cuLibraryLoadData, &library, PTX, NULL, NULL, 0, NULL, NULL, 0);
  CU(cuLibraryGetKernel, &kernel, library, "plain");
  launch((CUfunction)kernel, 8, cuda.stream);
  expect_launch("plain", "8,1,1", "1,1,1", 0);

  CUgraphExec graph = new_graph(cuda, (const char *[]){"in_graph", "plain", "in_graph", NULL});
  for (int i = 0; i < 3; i++) {
    CU(cuGraphLaunch, graph, cuda.stream);
    expect_in_graph("in_graph", timed), expect_in_graph("plain", timed), expect_in_graph("in_graph", timed);
  }
}

static void copies(CUdeviceptr first, CUdeviceptr second, char *pinned) {
  CU(cuMemcpyHtoD, first, pageable, 100);
  expect_copy("host_to_device", 100, "pageable");
  CU(cuMemcpyDtoHAsync, pinned, first, 200, cuda.stream);
  expect_copy("device_to_host", 200, "pinned");
  CU(cuMemcpyAsync, first, (CUdeviceptr)pinned, 300, cuda.stream);
  expect_copy("host_to_device", 300, "pinned");
  CU(cuMemcpyDtoD, second, first, 400);
  expect_copy("device_to_device", 400, "");
  CU(cuMemcpyPeerAsync, second, cuda.context, first, cuda.context, 500, cuda.stream);
  expect_copy("device_to_device", 500, "");
  CU(cuMemcpyHtoD, first, pageable, 0);
  CU(cuMemcpy2DAsync, &(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = pinned, .srcPitch = 64,
     .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = first, .dstPitch = 128, .WidthInBytes = 60, .Height = 10}, cuda.stream);
  expect_copy("host_to_device", 600, "pinned");
  CU(cuMemcpy3D, &(CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = first, .srcPitch = 128, .srcHeight = 5,
     .dstMemoryType = CU_MEMORYTYPE_HOST, .dstHost = pinned, .dstPitch = 128, .dstHeight = 5, .WidthInBytes = 70, .Height = 5, .Depth = 2});
  expect_copy("device_to_host", 700, "pinned");

  CUdeviceptr to[] = {first, (CUdeviceptr)pinned + 4096}, from[] = {(CUdeviceptr)pinned, second};
  CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
#if CUDA_VERSION >= 13000
  CU(cuMemcpyBatchAsync, to, from, (size_t[]){801, 802}, 2, &attributes, &(size_t){0}, 1, cuda.stream);
#else
  CU(cuMemcpyBatchAsync, to, from, (size_t[]){801, 802}, 2, &attributes, &(size_t){0}, 1, &(size_t){0}, cuda.stream);
#endif
  expect_copy("host_to_device", 801, "pinned");
  expect_copy("device_to_host", 802, "pinned");

  CU(cuMemsetD32, first, 7, 225);
  expect_copy("fill", 900, "");
  CU(cuMemsetD8Async, first, 7, 1000, cuda.stream);
  expect_copy("fill", 1000, "");
  CU(cuMemsetD2D16Async, first, 128, 7, 55, 10, cuda.stream);
  expect_copy("fill", 1100, "");
}

static void expect_both(size_t bytes, const char *kind) {
  expect_memory("alloc", bytes, kind);
  expect_memory("free", bytes, kind);
}

static void other_memory(void) {
  CUdeviceptr memory;
  size_t pitch, granule = 2 << 20;
  CU(cuMemAllocManaged, &memory, 4000, CU_MEM_ATTACH_GLOBAL);
  CU(cuMemFree, memory);
  expect_both(4000, "managed");
  CU(cuMemAllocPitch, &memory, &pitch, 100, 9, 4);
  CU(cuMemFree, memory);
  expect_both(pitch * 9, "device");
  CU(cuMemAllocAsync, &memory, 5000, cuda.stream);
  CU(cuMemFreeAsync, memory, cuda.stream);
  expect_both(5000, "device");

  CUmemGenericAllocationHandle handle;
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CU(cuMemCreate, &handle, granule, &properties, 0);
  CU(cuMemAddressReserve, &memory, granule, 0, 0, 0);
  CU(cuMemMap, memory, granule, 0, handle, 0);
  CU(cuMemRelease, handle);
  CU(cuMemUnmap, memory, granule);
  expect_both(granule, "device");
}

// With an argument, it expects to be traced without CUPTI.
int main(int count, char **) {
  cuda = open_device(0);
  CUdeviceptr first, second;
  void *pinned;
  CU(cuMemAlloc, &first, 10000);
  CU(cuMemAlloc, &second, 20000);
  CU(cuMemHostAlloc, &pinned, 30000, 0);
  kernels(count == 1);
  copies(first, second, pinned);
  other_memory();
  CU(cuCtxSynchronize);
  CU(cuMemFree, first);
  CU(cuMemFree, second);
  CU(cuMemFreeHost, pinned);
  expect_both(10000, "device"), expect_both(20000, "device"), expect_both(30000, "pinned");
  return 0;
}
