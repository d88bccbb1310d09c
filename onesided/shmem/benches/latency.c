/* On two PEs: puts to the heap and to a global variable, and how soon a sleeping wait ends. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PUTS = 1024, ROUNDS = 2001, WAKES = 101 };
static long global[8 * PUTS], flag;
static double sent_at;

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *times, int count) {
    qsort(times, count, sizeof *times, ascending);
    return times[count / 2];
}

static void compute_for(double ns) {
    for (double end = now_ns() + ns; now_ns() < end;) {}
}

/* The two take turns, so that noise falls on both. */
static void time_puts(long *heap, int flushes_each) {
    static double times[2][ROUNDS];
    for (int round = 0; round < 2 * ROUNDS; round++) {
        long *block = round % 2 ? global : heap;
        double start = now_ns();
        for (int nth = 0; nth < PUTS; nth++) {
            shmem_long_p(block + 8 * nth, nth, 1);
            if (flushes_each) shmem_quiet();
        }
        shmem_quiet();
        times[round % 2][round / 2] = (now_ns() - start) / PUTS;
    }
    printf("put%s: heap %.1f ns, global %.1f ns\n", flushes_each ? " and quiet" : "",
           median(times[0], ROUNDS), median(times[1], ROUNDS));
}

enum writer { ATOMIC, PUT_AND_QUIET, PUT };

/* PE 1 has fallen asleep by the time PE 0 writes. They must share a clock. */
static void time_wake(enum writer writer, const char *name) {
    double times[WAKES];
    for (int round = 0; round < WAKES; round++) {
        long value = writer * WAKES + round + 1;
        shmem_barrier_all();
        if (shmem_my_pe() == 0) {
            compute_for(3e6 + rand() % 1000 * 1e3);
            sent_at = now_ns();
            if (writer == ATOMIC) shmem_long_atomic_set(&flag, value, 1);
            else shmem_long_p(&flag, value, 1);
            if (writer == PUT_AND_QUIET) shmem_quiet();
            compute_for(3e6);
        } else {
            shmem_long_wait_until(&flag, SHMEM_CMP_EQ, value);
        }
        double woken_at = now_ns();
        shmem_barrier_all();
        times[round] = woken_at - shmem_double_g(&sent_at, 0);
    }
    if (shmem_my_pe() == 1) printf("wake by %s: %.0f us\n", name, median(times, WAKES) / 1e3);
}

int main(void) {
    shmem_init();
    long *heap = shmem_calloc(8 * PUTS, sizeof *heap);
    if (shmem_my_pe() == 0 && shmem_ptr(heap, 1)) time_puts(heap, 0), time_puts(heap, 1);
    time_wake(ATOMIC, "an atomic");
    time_wake(PUT_AND_QUIET, "a put and a quiet");
    time_wake(PUT, "a put alone");
    shmem_finalize();
    return 0;
}
