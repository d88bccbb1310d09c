/* The four MPI calls that a test makes, behind types that do not depend on the MPI. */

#include <mpi.h>
#include <stddef.h>

void start(int *rank, int *size)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, size);
}

void allgather(const void *own, int len, void *all)
{
    MPI_Allgather(own, len, MPI_BYTE, all, len, MPI_BYTE, MPI_COMM_WORLD);
}

void finish(void)
{
    MPI_Finalize();
}
