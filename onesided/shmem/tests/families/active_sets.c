#include "../check.h"

enum { LEN = 30000 };
static long psync[SHMEM_SYNC_SIZE], source[LEN], dest[LEN], work[LEN / 2 + 1];
static long double real, real_work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
static int from, narrow[64], narrow_dest[64];

#define SET start, log_stride, size

static void on(int start, int log_stride, int size) {
    int rank = (ME - start) >> log_stride;
    if (ME < start || (ME - start) % (1 << log_stride) || rank >= size) return;
    shmem_int_p(&from, rank, start + ((rank + 1) % size << log_stride));
    shmem_barrier(SET, psync);
    CHECK(from == (rank + size - 1) % size);
    shmem_sync(SET, psync);

    for (int k = 0; k < LEN; k++) source[k] = 100 * rank + k;
    for (int root = 0; root < size; root++) {
        dest[LEN - 1] = -1;
        shmem_broadcast64(dest, source, LEN, root, SET, psync);
        CHECK(dest[LEN - 1] == (rank == root ? -1 : 100 * root + LEN - 1));
    }
    shmem_long_sum_to_all(dest, source, LEN, SET, work, psync);
    for (int k = 0; k < LEN; k++) CHECK(dest[k] == 50 * size * (size - 1) + k * size);
    shmem_fcollect64(dest, source, 2, SET, psync);
    for (int k = 0; k < 2 * size; k++) CHECK(dest[k] == k / 2 * 100 + k % 2);
    shmem_alltoall64(dest, source, 1, SET, psync);
    for (int pe = 0; pe < size; pe++) CHECK(dest[pe] == 100 * pe + rank);
    shmem_alltoalls64(dest, source, 3, 2, 1, SET, psync);
    for (int pe = 0; pe < size; pe++) CHECK(dest[3 * pe] == 100 * pe + 2 * rank);

    for (int k = 0; k < size; k++) narrow[k] = rank;
    shmem_collect32(narrow_dest, narrow, rank, SET, psync);
    for (int pe = 0, at = 0; pe < size; pe++)
        for (int k = 0; k < pe; k++) CHECK(narrow_dest[at++] == pe);
    narrow[0] = 1 << rank;
    shmem_int_or_to_all(narrow, narrow, 1, SET, (int *)work, psync);
    real = rank + 0.5L;
    shmem_longdouble_max_to_all(&real, &real, 1, SET, real_work, psync);
    CHECK(narrow[0] == (1 << size) - 1 && real == size - 0.5L);
    shmem_long_min_to_all(NULL, NULL, 0, SET, work, psync);
    for (int k = 0; k < SHMEM_SYNC_SIZE; k++) CHECK(psync[k] == SHMEM_SYNC_VALUE);
}

void test_active_sets(void) {
    for (int k = 0; k < SHMEM_SYNC_SIZE; k++) psync[k] = SHMEM_SYNC_VALUE;
    shmem_barrier_all();
    on(0, 0, PES);
    /* The even and the odd PEs, at once. */
    on(ME % 2, 1, (PES + 1 - ME % 2) / 2);
    shmem_barrier_all();
    on(1, 0, PES - 1);
}
