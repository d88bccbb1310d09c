#include "../check.h"

#define CTX SHMEM_CTX_DEFAULT

/* Each works on the middle of three elements of the neighbour, which no other PE touches. */
#define DEFINE_EXTENDED(N, T)                                          \
    static void extended_##N(T *at) {                                  \
        T fetched[2];                                                  \
        shmem_##N##_atomic_set(at, (T)2.5, NEXT);                      \
        shmem_fence();                                                 \
        CHECK(shmem_atomic_swap(CTX, at, 3, NEXT) == (T)2.5);          \
        CHECK(shmem_##N##_atomic_fetch(at, NEXT) == 3);                \
        shmem_##N##_atomic_swap_nbi(&fetched[0], at, 4, NEXT);         \
        shmem_quiet();                                                 \
        shmem_atomic_fetch_nbi(&fetched[1], at, NEXT);                 \
        shmem_quiet();                                                 \
        CHECK(fetched[0] == 3 && fetched[1] == 4);                     \
    }
#define DEFINE_STANDARD(N, T)                                          \
    static void standard_##N(T *at) {                                  \
        T fetched[3];                                                  \
        shmem_atomic_set(at, (T)-1, NEXT);                             \
        shmem_fence();                                                 \
        CHECK(shmem_##N##_atomic_fetch_inc(at, NEXT) == (T)-1);        \
        CHECK(shmem_##N##_atomic_fetch_add(at, 5, NEXT) == 0);         \
        CHECK(shmem_##N##_atomic_compare_swap(at, 4, 9, NEXT) == 5);   \
        CHECK(shmem_atomic_compare_swap(CTX, at, 5, 9, NEXT) == 5);    \
        shmem_##N##_atomic_inc(at, NEXT);                              \
        shmem_atomic_add(CTX, at, (T)-3, NEXT);                        \
        shmem_fence();                                                 \
        shmem_##N##_atomic_fetch_inc_nbi(&fetched[0], at, NEXT);       \
        shmem_quiet();                                                 \
        shmem_atomic_fetch_add_nbi(CTX, &fetched[1], at, 2, NEXT);     \
        shmem_quiet();                                                 \
        shmem_##N##_atomic_compare_swap_nbi(&fetched[2], at, 10, 1, NEXT); \
        shmem_quiet();                                                 \
        CHECK(fetched[0] == 7 && fetched[1] == 8 && fetched[2] == 10); \
        CHECK(shmem_atomic_fetch(at, NEXT) == 1);                      \
    }
#define DEFINE_BITWISE(N, T)                                           \
    static void bitwise_##N(T *at) {                                   \
        T fetched;                                                     \
        shmem_atomic_swap(at, 0x0f, NEXT);                             \
        CHECK(shmem_##N##_atomic_fetch_and(at, 0x3c, NEXT) == 0x0f);   \
        CHECK(shmem_##N##_atomic_fetch_or(at, 0x18, NEXT) == 0x0c);    \
        CHECK(shmem_atomic_fetch_xor(at, 0x05, NEXT) == 0x1c);         \
        shmem_##N##_atomic_and(at, 0x11, NEXT);                        \
        shmem_fence();                                                 \
        shmem_atomic_or(CTX, at, 0x03, NEXT);                          \
        shmem_fence();                                                 \
        shmem_##N##_atomic_xor(at, 0x30, NEXT);                        \
        shmem_fence();                                                 \
        shmem_##N##_atomic_fetch_or_nbi(&fetched, at, 0, NEXT);        \
        shmem_quiet();                                                 \
        CHECK(fetched == 0x23);                                        \
    }
EXTENDED_TYPES(DEFINE_EXTENDED)
ATOMIC_TYPES(DEFINE_STANDARD)
BITWISE_TYPES(DEFINE_BITWISE)

#define ON_BLOCK(test, T)                                              \
    {                                                                  \
        T *three = shmem_calloc(3, sizeof(T));                         \
        test(three + 1);                                               \
        shmem_barrier_all();                                           \
        CHECK(three[0] == 0 && three[1] != 0 && three[2] == 0);        \
        shmem_free(three);                                             \
    }

/* Every ticket is given once, so they add up to a known sum. */
static void contended(void) {
    enum { EACH = 200 };
    static long counter, sum;
    long tickets[EACH], own = 0, all = (long)EACH * PES;
    for (int k = 0; k < EACH; k++)
        if (k % 2) tickets[k] = shmem_long_atomic_fetch_inc(&counter, 0);
        else shmem_long_atomic_fetch_inc_nbi(&tickets[k], &counter, 0);
    shmem_quiet();
    for (int k = 0; k < EACH; k++) own += tickets[k];
    shmem_long_atomic_add(&sum, own, 0);
    shmem_barrier_all();
    CHECK(shmem_long_atomic_fetch(&sum, 0) == all * (all - 1) / 2);
}

void test_atomics(void) {
#define RUN_EXTENDED(N, T) ON_BLOCK(extended_##N, T)
#define RUN_STANDARD(N, T) ON_BLOCK(standard_##N, T)
#define RUN_BITWISE(N, T) ON_BLOCK(bitwise_##N, T)
    EXTENDED_TYPES(RUN_EXTENDED)
    ATOMIC_TYPES(RUN_STANDARD)
    BITWISE_TYPES(RUN_BITWISE)
    contended();
}
