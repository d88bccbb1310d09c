/* Counts the sums of two dice, in bins that are spread over the PEs. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { BINS = 13, SAMPLES = 100000 };

/* A static variable is symmetric. Bin `k` is counted on PE `k % pes`. */
static long bins[BINS];

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    srand(me + 1);
    for (int nth = 0; nth < SAMPLES; nth++) {
        int bin = 2 + rand() % 6 + rand() % 6;
        shmem_atomic_inc(&bins[bin], bin % pes);
    }
    shmem_barrier_all();

    shmem_sum_reduce(SHMEM_TEAM_WORLD, bins, bins, BINS);
    if (me == 0) {
        long total = 0;
        for (int bin = 0; bin < BINS; bin++) total += bins[bin];
        printf("%ld samples\n", total);
        for (int bin = 2; bin < BINS; bin++) printf("%2d %ld\n", bin, bins[bin]);
    }
    shmem_finalize();
    return 0;
}
