/* How long rank 0's one-sided calls take while rank 1 computes for 2 s. For two ranks of any MPI. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static long word, one = 1, old;
static MPI_Win win;

static void lock_put_unlock(int assertion) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, assertion, win);
    MPI_Put(&one, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
    MPI_Win_unlock(1, win);
}

static void operate(int row) {
    if (row < 2) return lock_put_unlock(row ? MPI_MODE_NOCHECK : 0);
    if (row == 2) MPI_Put(&one, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
    if (row == 3) MPI_Get(&old, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
    if (row == 4) MPI_Fetch_and_op(&one, &old, MPI_LONG, 1, 0, MPI_SUM, win);
    MPI_Win_flush(1, win);
}

int main(int argc, char **argv) {
    const char *rows[] = {"lock, put, unlock", "the same with MPI_MODE_NOCHECK", "put, flush", "get, flush",
                          "fetch-and-add, flush"};
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(&word, sizeof word, sizeof word, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int row = 0; row < 5; row++) {
        if (row == 2) MPI_Win_lock_all(0, win);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) usleep(20000);
        double began = MPI_Wtime();
        if (rank == 0) {
            operate(row);
            printf("%-32s %8.2f ms\n", rows[row], 1e3 * (MPI_Wtime() - began));
        }
        while (rank == 1 && MPI_Wtime() < began + 2) {}
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
