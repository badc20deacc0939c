// Rank 1 has four times the others' share of the work.
//   mpicc -O2 straggler.c -o straggler -lOpenCL && mpirun -n 2 gpuprof-run ./straggler
//   gpuprof-analyze out.*.bin
#include "common.h"
#include <mpi.h>

int main(int count, char **arguments) {
  MPI_Init(&count, &arguments);
  int repaired = start(count, arguments), rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int step = 0; step < 10; step++) {
    MPI_Barrier(MPI_COMM_WORLD);
    launch(queue, compute, repaired ? 25000000 : rank == 1 ? 40000000 : 10000000);
    finish();
  }
  return MPI_Finalize();
}
