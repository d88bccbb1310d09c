/* Makes the mistake that its argument names. `run` finds the lines by their comments. */
#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static long word, lock, psync[SHMEM_SYNC_SIZE];
static const long constant = 1;

static long *block;
static pthread_t main_thread;

/* Its calls must neither wait for the other PEs nor release them. */
static void clean_up(void) {
    if (!pthread_equal(pthread_self(), main_thread)) puts("a handler ran on another thread");
    shmem_free(block);
    puts("freed");
    shmem_barrier_all();
}

#define IS(name) !strcmp(argv[1], name)

int main(int argc, char **argv) {
    long own[2] = {0};
    CHECK(argc == 2);
    if (IS("early")) shmem_barrier_all();
    shmem_init();
    main_thread = pthread_self();
    block = shmem_calloc(2, sizeof *block);
    int is_last = ME == PES - 1;

    if (IS("handler")) {
        atexit(clean_up);
        shmem_long_wait_until(is_last ? own : &word, SHMEM_CMP_EQ, 1);
    }

    if (is_last) {
        if (IS("stack")) shmem_long_p(own, 1, 0); /* stack */
        if (IS("malloc")) shmem_long_get(own, malloc(8), 1, 0);
        if (IS("constant")) shmem_long_p((long *)&constant, 1, 0);
        if (IS("past_the_end")) shmem_putmem(block, malloc(1 << 26), 1 << 26, 0);
        if (IS("overflow")) shmem_long_put(block, own, SIZE_MAX / 4, 0);
        if (IS("stride")) shmem_long_iput(block, own, 1L << 40, 1, 2, 0);
        if (IS("null")) shmem_long_put(block, NULL, 1, 0);
        if (IS("high_pe")) shmem_long_p(block, 1, PES);
        if (IS("negative_pe")) shmem_long_atomic_inc(block, -1);
        if (IS("misaligned")) shmem_long_atomic_inc((long *)((char *)block + 4), 0);
        if (IS("context")) shmem_ctx_long_p(SHMEM_CTX_INVALID, block, 1, 0);
        if (IS("team")) shmem_team_sync(SHMEM_TEAM_INVALID);
        if (IS("destroy")) shmem_team_destroy(SHMEM_TEAM_WORLD);
        if (IS("root")) shmem_long_broadcast(SHMEM_TEAM_WORLD, block, block, 1, PES);
        if (IS("active_set")) shmem_barrier(0, 0, 1, psync);
        if (IS("comparison")) shmem_long_wait_until(block, 17, 0);
        if (IS("free")) shmem_free(block + 1);
        if (IS("unlock")) shmem_clear_lock(&lock);
        if (IS("mismatch")) shmem_malloc(8);
    }

    if (!strncmp(argv[1], "dead_", 5)) {
        if (is_last) shmem_set_lock(&lock);
        shmem_barrier_all();
        if (is_last) usleep(100000), raise(SIGKILL);
        if (IS("dead_wait")) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);
        if (IS("dead_lock")) shmem_set_lock(&lock);
        while (IS("dead_test")) shmem_long_test(&word, SHMEM_CMP_EQ, 1);
        while (IS("dead_get")) shmem_long_g(&word, PES - 1);
        while (IS("dead_put")) shmem_long_p(&word, 1, PES - 1), shmem_quiet();
        while (IS("dead_idle")) pause();
    }
    if (IS("exit_barrier") && is_last) exit(0);
    if (IS("exit_wait") && !is_last) exit(0);
    if (IS("exit_wait")) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);

    /* The last PE exits. The others wait for it, or go on without it for longer than they may wait. */
    if (!strncmp(argv[1], "stall_", 6)) {
        shmem_team_t team;
        shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 1, PES - 1, NULL, 0, &team);
        if (is_last) exit(0);
        if (IS("stall_none")) {
            for (long round = 1; round <= 24; round++) {
                if (ME == 0) usleep(500000), shmem_long_p(&word, round, 1);
                else while (!shmem_long_test(&word, SHMEM_CMP_GE, round)) usleep(1000);
            }
            exit(0);
        }
        while (ME == 0) pause();
        if (IS("stall_wait")) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);
        if (IS("stall_set")) shmem_barrier(1, 0, PES - 1, psync);
        if (IS("stall_team")) shmem_team_sync(team);
        while (IS("stall_test")) shmem_long_test(&word, SHMEM_CMP_EQ, 1), usleep(1000);
    }

    /* One PE is blocked in a read, and the rest wait. What each has printed must not be lost. */
    if (!strncmp(argv[1], "global_exit_", 12)) {
        int ends[2];
        CHECK(pipe(ends) == 0);
        atexit(clean_up);
        printf("buffered\n");
        shmem_barrier_all();
        if (is_last) usleep(50000), shmem_global_exit(atoi(argv[1] + 12));
        if (ME == 0) fgetc(fdopen(ends[0], "r"));
        if (ME == 1) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);
    }

    if (IS("race")) shmem_long_p(&word, ME, 0); /* race */
    if (IS("source") && is_last) shmem_long_p(&word, 1, 0);
    if (IS("source") || IS("dest")) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, block, &word, 1); /* reduction */
    if (IS("dest") && is_last) shmem_long_g(block, 0);
    if (IS("no_quiet")) {
        shmem_long_p(block, 1, NEXT); /* unfinished put */
        shmem_sync_all();
        shmem_long_g(block, ME); /* early get */
    }
    if (IS("deadlock")) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1); /* deadlock */
    if (IS("traffic")) {
        shmem_putmem(shmem_malloc(1 << 20), calloc(1, 1 << 20), 1 << 20, NEXT);
        if (is_last) usleep(50000);
    }

    shmem_barrier_all(); /* barrier */
    shmem_finalize();
    if (IS("late")) shmem_quiet();
}
