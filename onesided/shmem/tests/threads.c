/* Threads that access, wait, lock and make collective calls at once. */
#include "check.h"

#include <pthread.h>

enum { THREADS = 3, ROUNDS = 50 };
static long counter, lock, guarded, flags[THREADS], sums[THREADS], psync[THREADS][SHMEM_SYNC_SIZE];
static shmem_team_t teams[THREADS];

static void *work(void *argument) {
    long nth = (long)argument, fetched;
    shmem_ctx_t context;
    CHECK(shmem_team_create_ctx(teams[nth], SHMEM_CTX_PRIVATE, &context) == 0);
    for (long round = 1; round <= ROUNDS; round++) {
        shmem_ctx_long_atomic_inc(context, &counter, 0);
        shmem_ctx_long_p(context, &flags[nth], round, NEXT);
        shmem_ctx_quiet(context);
        shmem_ctx_long_get_nbi(context, &fetched, &flags[nth], 1, NEXT);
        shmem_ctx_quiet(context);
        CHECK(fetched == round);
        shmem_long_wait_until(&flags[nth], SHMEM_CMP_GE, round);
        shmem_set_lock(&lock);
        shmem_long_p(&guarded, shmem_long_g(&guarded, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    sums[nth] = nth;
    shmem_long_sum_reduce(teams[nth], &sums[nth], &sums[nth], 1);
    shmem_long_sum_to_all(&sums[nth], &sums[nth], 1, 0, 0, PES, NULL, psync[nth]);
    CHECK(sums[nth] == nth * PES * PES);
    shmem_ctx_destroy(context);
    return NULL;
}

int main(void) {
    int level;
    pthread_t threads[THREADS];
    CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) == 0 && level == SHMEM_THREAD_MULTIPLE);
    for (int nth = 0; nth < THREADS; nth++)
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, PES, NULL, 0, &teams[nth]) == 0);
    for (long nth = 0; nth < THREADS; nth++) CHECK(!pthread_create(&threads[nth], NULL, work, (void *)nth));
    for (int nth = 0; nth < THREADS; nth++) pthread_join(threads[nth], NULL);
    shmem_barrier_all();
    CHECK(ME > 0 || (counter == THREADS * ROUNDS * PES && guarded == counter));
    shmem_finalize();
    printf("PE %d of %d passed\n", ME, PES);
}
