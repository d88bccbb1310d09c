/* Messages, collectives and a window, on any number of ranks. Rank 0 prints `verified`. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(fact) ((fact) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #fact), (void)MPI_Abort(WORLD, 1)))
#define WORLD MPI_COMM_WORLD

enum { MOST = 1 << 19 };
static int rank, size, out[MOST], in[MOST];

static void messages(void) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, found;
    for (int count = 1; count < MOST; count = 5 * count + 2) {
        MPI_Request request;
        MPI_Message message;
        MPI_Status status;
        for (int k = 0; k < count; k++) out[k] = rank + k;
        MPI_Issend(out, count, MPI_INT, next, 1, WORLD, &request);
        MPI_Mprobe(MPI_ANY_SOURCE, 1, WORLD, &message, &status);
        MPI_Get_count(&status, MPI_INT, &found);
        CHECK(found == count && status.MPI_SOURCE == previous);
        MPI_Mrecv(in, count, MPI_INT, &message, &status);
        MPI_Wait(&request, &status);
        for (int k = 0; k < count; k++) CHECK(in[k] == previous + k);
        MPI_Irecv(in, 1, MPI_INT, previous, 2, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &found);
        CHECK(found);
    }
}

static void collectives(void) {
    for (int count = 1; count < MOST / size; count = 7 * count + 1) {
        for (int k = 0; k < count * size; k++) out[k] = rank + k;
        MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, WORLD);
        for (int k = 0; k < count; k++) CHECK(in[k] == size * (size - 1) / 2 + size * k);
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD);
        for (int k = 0; k < count * size; k++) CHECK(in[k] == k / count + rank * count + k % count);
        MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, WORLD);
        for (int k = 0; k < count * size; k++) CHECK(in[k] == k / count + k % count);
        MPI_Bcast(out, count, MPI_INT, size - 1, WORLD);
        for (int k = 0; k < count; k++) CHECK(out[k] == size - 1 + k);
        MPI_Barrier(WORLD);
    }
}

static void window(void) {
    static long words[2];
    long one = 1, old, mine = rank;
    MPI_Win win;
    MPI_Win_create(words, sizeof words, sizeof(long), MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&mine, 1, MPI_LONG, (rank + 1) % size, 1, 1, MPI_LONG, win);
    for (int k = 0; k < 100; k++) MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(words[1] == (rank + size - 1) % size);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Fetch_and_op(NULL, &old, MPI_LONG, 0, 0, MPI_NO_OP, win);
    MPI_Win_unlock(0, win);
    CHECK(old == 100 * size);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    messages();
    collectives();
    window();
    if (rank == 0) puts("verified");
    return MPI_Finalize();
}
