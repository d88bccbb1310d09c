/* A program of the 1990s, in C89: the old header, the old names, and no finalisation. */
#include <mpp/shmem.h>
#include <mpp/shmemx.h>

#include "check.h"

static long flag, word;
static int number;
static float real;

int main(void) {
    int next, *block;
    start_pes(0);
    start_pes(0);
    next = (_my_pe() + 1) % _num_pes();
    block = shrealloc(shmalloc(4), 400);
    shfree(shmemalign(256, 1));
    shmem_int_set(&number, 1, next);
    shmem_float_set(&real, 0.5, next);
    shmem_fence();
    shmem_int_inc(&number, next);
    shmem_int_add(&number, 3, next);
    shmem_fence();
    CHECK(shmem_int_finc(&number, next) == 5 && shmem_int_fadd(&number, 2, next) == 6);
    CHECK(shmem_int_cswap(&number, 8, 9, next) == 8 && shmem_int_fetch(&number, next) == 9);
    CHECK(shmem_float_swap(&real, 1, next) == 0.5 && shmem_swap(&word, 1, next) == 0);
    shmem_int_p(block + 99, 3, next);
    shmem_fence();
    shmem_long_p(&flag, 1, next);
    shmem_wait(&flag, 0);
    shmem_wait_until(&flag, _SHMEM_CMP_EQ, 1);
    shmem_int_wait(&number, 0);
    shmem_udcflush();
    CHECK(block[99] == 3);
    /* The other PEs exit, and their memory must stay for the last. */
    if (next == 0)
        while (shmem_int_finc(&number, 0) < 300) {}
    printf("PE %d of %d passed\n", _my_pe(), _num_pes());
    return 0;
}
