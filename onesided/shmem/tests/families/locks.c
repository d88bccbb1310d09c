#include "../check.h"

/* Only the lock keeps these increments apart, and only clearing it completes them. */
void test_locks(void) {
    static long locks[2], counters[2];
    for (int round = 0; round < 60; round++) {
        int nth = round % 2;
        if (round % 3) shmem_set_lock(&locks[nth]);
        else while (shmem_test_lock(&locks[nth])) {}
        shmem_long_p(&counters[nth], shmem_long_g(&counters[nth], PES - 1) + 1, PES - 1);
        shmem_clear_lock(&locks[nth]);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&counters[0], PES - 1) == 30 * PES && shmem_long_g(&counters[1], PES - 1) == 30 * PES);
    CHECK(locks[0] == 0 && locks[1] == 0);
    shmem_sync_all();

    if (ME == 0) CHECK(shmem_test_lock(locks) == 0);
    shmem_sync_all();
    CHECK(shmem_test_lock(locks) == 1);
    shmem_sync_all();
    if (ME == 0) shmem_clear_lock(locks);
}
