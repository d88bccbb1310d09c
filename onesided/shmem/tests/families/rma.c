#include "../check.h"

static shmem_ctx_t context;
static uint64_t signal_word;

/* Element k of the neighbour's block gets 10 * ME + k, by a different call for each. */
#define DEFINE(N, T)                                                                  \
    static void rma_##N(T *block) {                                                   \
        T own[16], got[16] = {0};                                                     \
        for (int k = 0; k < 16; k++) own[k] = 10 * ME + k;                            \
        shmem_##N##_p(block, own[0], NEXT);                                           \
        shmem_p(context, block + 1, own[1], NEXT);                                    \
        shmem_##N##_put(block + 2, own + 2, 2, NEXT);                                 \
        shmem_put_nbi(block + 4, own + 4, 2, NEXT);                                   \
        shmem_##N##_iput(block + 6, own + 6, 2, 2, 2, NEXT);                          \
        shmem_iput(context, block + 7, own + 7, 2, 2, 2, NEXT);                       \
        shmem_put(context, block + 10, own + 10, 2, NEXT);                            \
        shmem_##N##_put_signal(block + 12, own + 12, 2, &signal_word, 1, SHMEM_SIGNAL_ADD, NEXT); \
        shmem_put_signal_nbi(context, block + 14, own + 14, 2, &signal_word, 1, SHMEM_SIGNAL_ADD, NEXT); \
        shmem_ctx_quiet(context);                                                     \
        shmem_barrier_all();                                                          \
        for (int k = 0; k < 16; k++) CHECK(block[k] == (T)(10 * PREVIOUS + k));       \
        got[0] = shmem_##N##_g(block, NEXT);                                          \
        got[1] = shmem_g(context, (const T *)block + 1, NEXT);                        \
        shmem_##N##_get(got + 2, block + 2, 2, NEXT);                                 \
        shmem_get_nbi(got + 4, block + 4, 2, NEXT);                                   \
        shmem_##N##_iget(got + 6, block + 6, 2, 2, 2, NEXT);                          \
        shmem_iget(context, got + 7, block + 7, 2, 2, 2, NEXT);                       \
        shmem_ctx_##N##_get_nbi(context, got + 10, block + 10, 6, NEXT);              \
        shmem_ctx_quiet(context);                                                     \
        shmem_quiet();                                                                \
        for (int k = 0; k < 16; k++) CHECK(got[k] == own[k]);                         \
        shmem_barrier_all();                                                          \
    }
STANDARD_TYPES(DEFINE)

/* Three elements are put, and those between them stay 0. */
#define SIZED(BITS)                                                                   \
    {                                                                                 \
        enum { SIZE = BITS / 8 };                                                     \
        char own[3 * SIZE], got[6 * SIZE], *to = shmem_calloc(6, SIZE);               \
        memset(own, ME + 1, sizeof own);                                              \
        shmem_put##BITS(to, own, 1, NEXT);                                            \
        shmem_iput##BITS(to + 2 * SIZE, own, 2, 1, 2, NEXT);                          \
        shmem_quiet();                                                                \
        shmem_get##BITS(got, to, 6, NEXT);                                            \
        for (int k = 0; k < 6 * SIZE; k++) CHECK(got[k] == (k / SIZE % 2 ? 0 : ME + 1)); \
        shmem_iget##BITS(got, to, 1, 2, 3, NEXT);                                     \
        CHECK(!memcmp(got, own, sizeof own));                                         \
        shmem_free(to);                                                               \
    }

static void large(void) {
    enum { LEN = 300001, MANY = 1500 };
    unsigned char *block = shmem_malloc(LEN), *own = malloc(LEN), *got = calloc(LEN, 1);
    for (int k = 0; k < LEN; k++) own[k] = k % 251 + ME;
    shmem_putmem_nbi(block, own, LEN, NEXT);
    shmem_quiet();
    for (int k = 0; k < MANY; k++) shmem_getmem_nbi(got + k, block + k, 1, NEXT);
    shmem_getmem_nbi(got + MANY, block + MANY, LEN - MANY, NEXT);
    shmem_quiet();
    CHECK(!memcmp(got, own, LEN));
    shmem_free(block);
    free(own), free(got);
}

void test_rma(void) {
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
    void *block = shmem_malloc(16 * sizeof(long double));
#define RUN(N, T) rma_##N(block);
    STANDARD_TYPES(RUN)
    CHECK(shmem_signal_fetch(&signal_word) == 2 * 24);
    SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128)
    large();

    shmem_putmem(NULL, NULL, 0, NEXT);
    shmem_getmem(NULL, NULL, 0, NEXT);
    shmem_int_get_nbi(NULL, NULL, 0, NEXT);
    shmem_int_iput(NULL, NULL, 2, 3, 0, NEXT);
    shmem_int_iget(NULL, NULL, 2, 3, 0, NEXT);

    /* A fence orders two puts to one place, and a stride may be negative. */
    int *ints = block, ascending[] = {1, 2, 3};
    shmem_int_p(ints, 9, NEXT);
    shmem_fence();
    shmem_int_iput(ints + 2, ascending, -1, 1, 3, NEXT);
    shmem_barrier_all();
    CHECK(ints[0] == 3 && ints[1] == 2 && ints[2] == 1);
    shmem_free(block);
    shmem_ctx_destroy(context);
}
