/* MPI and OpenSHMEM in one program. With an argument, OpenSHMEM is initialised first. */
#include <mpi.h>

#include "check.h"

static int rank_of_previous, total;

int main(int argc, char **argv) {
    int rank, size, is_first = argc > 1;
    if (is_first) shmem_init();
    MPI_Init(&argc, &argv);
    if (!is_first) shmem_init();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(rank == ME && size == PES);

    shmem_int_p(&rank_of_previous, rank, NEXT);
    shmem_quiet();
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(rank_of_previous == PREVIOUS);
    MPI_Allreduce(&rank_of_previous, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    shmem_sync_all();
    CHECK(shmem_int_g(&total, NEXT) == size * (size - 1) / 2);

    if (!is_first) shmem_finalize();
    MPI_Finalize();
    if (is_first) shmem_finalize();
    printf("PE %d of %d passed\n", ME, PES);
}
