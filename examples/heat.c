// Spreads heat over a plate, and reads the total back now and then.
//   cc -O2 examples/heat.c -o heat -lOpenCL && gpuprof-run ./heat && gpuprof-analyze out.bin
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 1024, STEPS = 200, REPORT_EVERY = 50 };

static const char *SOURCE =
    "kernel void diffuse(global const float *now, global float *next) {\n"
    "  int side = get_global_size(0), x = get_global_id(0), y = get_global_id(1);\n"
    "  float around = now[y * side + max(x - 1, 0)] + now[y * side + min(x + 1, side - 1)]\n"
    "               + now[max(y - 1, 0) * side + x] + now[min(y + 1, side - 1) * side + x];\n"
    "  next[y * side + x] = 0.2f * (now[y * side + x] + around);\n"
    "}\n"
    "kernel void sum_rows(global const float *plate, global float *sums) {\n"
    "  int side = get_global_size(0), y = get_global_id(0);\n"
    "  float sum = 0;\n"
    "  for (int x = 0; x < side; x++) sum += plate[y * side + x];\n"
    "  sums[y] = sum;\n"
    "}\n";

static cl_int status;

static void check(const char *what) {
  if (status == CL_SUCCESS) return;
  fprintf(stderr, "heat: %s failed with OpenCL error %d\n", what, status);
  exit(1);
}

static void run(cl_command_queue queue, cl_kernel kernel, cl_mem in, cl_mem out, int dimensions) {
  clSetKernelArg(kernel, 0, sizeof in, &in);
  clSetKernelArg(kernel, 1, sizeof out, &out);
  size_t global[] = {SIDE, SIDE}, local[] = {64, 1};
  status = clEnqueueNDRangeKernel(queue, kernel, dimensions, NULL, global, local, 0, NULL, NULL);
  check("a launch");
}

int main(void) {
  static float plate[SIDE][SIDE], sums[SIDE];
  cl_platform_id platform;
  cl_device_id device;
  status = clGetPlatformIDs(1, &platform, NULL);
  check("finding a platform");
  status = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  check("finding a device");
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
  status = clBuildProgram(program, 1, &device, "", NULL, NULL);
  check("the build");
  cl_kernel diffuse = clCreateKernel(program, "diffuse", NULL);
  cl_kernel sum_rows = clCreateKernel(program, "sum_rows", NULL);
  cl_mem plates[2], row_sums = clCreateBuffer(context, CL_MEM_WRITE_ONLY, sizeof sums, NULL, NULL);
  for (int i = 0; i < 2; i++)
    plates[i] = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof plate, NULL, NULL);

  plate[SIDE / 2][SIDE / 2] = 1000;
  status = clEnqueueWriteBuffer(queue, plates[0], CL_TRUE, 0, sizeof plate, plate, 0, NULL, NULL);
  check("the upload");
  for (int step = 1; step <= STEPS; step++) {
    run(queue, diffuse, plates[(step - 1) % 2], plates[step % 2], 2);
    if (step % REPORT_EVERY != 0) continue;
    run(queue, sum_rows, plates[step % 2], row_sums, 1);
    status = clEnqueueReadBuffer(queue, row_sums, CL_TRUE, 0, sizeof sums, sums, 0, NULL, NULL);
    check("a download");
    float total = 0;
    for (int y = 0; y < SIDE; y++) total += sums[y];
    printf("step %3d: heat %.0f, of which %.1f in the middle row\n", step, total, sums[SIDE / 2]);
  }
}
