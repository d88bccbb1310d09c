/* A profiler's functions replace the library's, which makes no call through them by itself. */
#include <pshmem.h>

#include "check.h"

static int puts_seen, others_seen;
static long word;

void shmem_long_p(long *dest, long value, int pe) {
    puts_seen++;
    pshmem_long_p(dest, value, pe);
}

void shmem_quiet(void) {
    others_seen++;
    pshmem_quiet();
}

int main(void) {
    /* A library that the program uses may initialise it again. */
    shmem_init();
    shmem_init();
    shmem_pcontrol(1, "any", "arguments");
    shmem_p(&word, 5, NEXT);
    shmem_finalize();
    shmem_barrier_all();
    CHECK(word == 5 && puts_seen == 1 && others_seen == 0);
    shmem_finalize();
    printf("PE %d of %d passed\n", ME, PES);
}
