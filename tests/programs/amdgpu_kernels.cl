// Kernels for the simulated GPUs, which load them but do not run them.
#define ID __builtin_amdgcn_workitem_id_x()

kernel void plain(global int *data) { data[ID] = 1; }

kernel void endless(global int *data) { data[ID] = 2; }

// It has 1,024 bytes of shared memory, 40 vector registers and 8 accumulation registers.
kernel void tiled(global int *data) {
  volatile local int tile[256];
  tile[ID] = data[ID];
  __asm__ volatile("" ::: "v39", "a7");
  data[ID] = tile[255 - ID];
}

kernel void _Z15matrixTransposePfS_i(global float *to, global float *from, int width) { to[ID * width] = from[ID]; }
