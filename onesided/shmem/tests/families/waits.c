#include "../check.h"

#include <sched.h>

/* The variables are 0, 5, -1 and 5. The third is the least or the greatest, by its type. */
#define DEFINE(N, T)                                                                          \
    static void tests_##N(T *v) {                                                             \
        T values[] = {1, 5, 0, 6};                                                            \
        int is_signed = !((T)-1 > 0), not_first[] = {1, 0, 2, 0}, none[] = {1, 1, 1, 1};      \
        size_t found[4];                                                                      \
        v[0] = 0, v[1] = v[3] = 5, v[2] = (T)-1;                                              \
        CHECK(shmem_##N##_test(v + 1, SHMEM_CMP_EQ, 5) && !shmem_test(v + 1, SHMEM_CMP_NE, 5)); \
        CHECK(shmem_test(v + 1, SHMEM_CMP_GE, 5) && !shmem_test(v + 1, SHMEM_CMP_GT, 5));     \
        CHECK(shmem_test(v + 1, SHMEM_CMP_LE, 5) && !shmem_test(v + 1, SHMEM_CMP_LT, 5));     \
        CHECK(shmem_test(v + 2, SHMEM_CMP_LT, 1) == is_signed);                               \
        CHECK(shmem_##N##_test_all(v, 4, not_first, SHMEM_CMP_EQ, 5));                        \
        CHECK(!shmem_test_all(v, 4, NULL, SHMEM_CMP_EQ, 5));                                  \
        CHECK(shmem_test_all(v, 4, none, SHMEM_CMP_EQ, 9) && shmem_##N##_test_all(NULL, 0, NULL, SHMEM_CMP_EQ, 9)); \
        CHECK(shmem_##N##_test_any(v, 4, NULL, SHMEM_CMP_EQ, 0) == 0);                        \
        CHECK(shmem_test_any(v, 4, not_first, SHMEM_CMP_EQ, 0) == SIZE_MAX);                  \
        CHECK(shmem_test_some(v, 4, found, NULL, SHMEM_CMP_EQ, 5) == 2 && found[0] * found[1] == 3); \
        CHECK(shmem_##N##_test_some(v, 4, found, NULL, SHMEM_CMP_EQ, 9) == 0);                \
        CHECK(shmem_test_all_vector(v, 4, not_first, SHMEM_CMP_LE, values));                  \
        CHECK(shmem_test_any_vector(v, 4, NULL, SHMEM_CMP_EQ, values) == 1);                  \
        CHECK(shmem_test_some_vector(v, 4, found, not_first, SHMEM_CMP_LT, values) == 1 && found[0] == 3); \
        shmem_##N##_wait_until(v, SHMEM_CMP_EQ, 0);                                           \
        shmem_wait_until_all(v, 4, none, SHMEM_CMP_EQ, 9);                                    \
        shmem_wait_until_all_vector(v, 4, not_first, SHMEM_CMP_LE, values);                   \
        CHECK(shmem_wait_until_any(v, 4, none, SHMEM_CMP_EQ, 5) == SIZE_MAX);                 \
        CHECK(shmem_##N##_wait_until_any(NULL, 0, NULL, SHMEM_CMP_EQ, 5) == SIZE_MAX);        \
        CHECK(shmem_wait_until_any_vector(v, 4, NULL, SHMEM_CMP_EQ, values) == 1);            \
        CHECK(shmem_wait_until_some(v, 4, found, none, SHMEM_CMP_EQ, 5) == 0);                \
        CHECK(shmem_wait_until_some_vector(v, 4, found, NULL, SHMEM_CMP_NE, values) == 3);    \
    }
#define WAITED_TYPES(X) ATOMIC_TYPES(X) X(short, short) X(ushort, unsigned short)
WAITED_TYPES(DEFINE)

/* A token goes round the PEs, passed in each way that there is, with data ahead of it. */
static void ring(void) {
    static long token;
    static uint64_t word;
    long *data = shmem_malloc(sizeof *data);
    for (long round = 1; round <= 12; round++) {
        for (int step = 0; step < 2; step++) {
            if ((step == 0) != (ME == 0)) {
                if (round % 4 == 3) CHECK(shmem_signal_wait_until(&word, SHMEM_CMP_GE, round) == (uint64_t)round);
                else if (round > 8) while (!shmem_long_test(&token, SHMEM_CMP_EQ, round)) {}
                else shmem_long_wait_until(&token, SHMEM_CMP_EQ, round);
                CHECK(shmem_long_g(data, ME) == 7 * round);
            } else if (round % 4 == 3) {
                shmem_long_put_signal(data, &(long){7 * round}, 1, &word, round, SHMEM_SIGNAL_SET, NEXT);
            } else {
                shmem_long_p(data, 7 * round, NEXT);
                shmem_fence();
                if (round % 4 == 0) shmem_long_atomic_set(&token, round, NEXT);
                else shmem_long_p(&token, round, NEXT);
                if (round % 4 == 1) shmem_quiet();
            }
        }
    }
    shmem_barrier_all();
    shmem_putmem_signal(NULL, NULL, 0, &word, 100, SHMEM_SIGNAL_ADD, NEXT);
    CHECK(shmem_signal_wait_until(&word, SHMEM_CMP_GT, 11) == 111);
    shmem_free(data);
}

/* A put arrives although its sender makes no further call. */
static void unattended(volatile int *flag) {
    shmem_int_p((int *)flag, 1, NEXT);
    while (!*flag) sched_yield();
}

/* It also arrives when its sender goes on to wait or to test, with no fence or quiet. */
static void relay(int *flag) {
    for (int round = 2; round < 10; round++) {
        if (ME == 0) shmem_int_p(flag, round, NEXT);
        if (round % 2) shmem_int_wait_until(flag, SHMEM_CMP_EQ, round);
        while (!shmem_int_test(flag, SHMEM_CMP_EQ, round)) {}
        if (ME > 0) shmem_int_p(flag, round, NEXT);
    }
}

static void from_all(void) {
    int *flags = shmem_calloc(PES, sizeof *flags), *seen = calloc(PES, sizeof *seen), left = PES;
    for (int pe = 0; pe < PES; pe++) shmem_int_atomic_set(flags + ME, 1, pe);
    for (size_t pe; (pe = shmem_int_wait_until_any(flags, PES, seen, SHMEM_CMP_EQ, 1)) != SIZE_MAX; left--)
        seen[pe] = 1;
    CHECK(left == 0);
    /* A series of calls must find every variable. */
    for (left = PES; left > 0;) {
        size_t pe = shmem_int_test_any(flags, PES, NULL, SHMEM_CMP_EQ, 1);
        left -= seen[pe], seen[pe] = 0;
    }
    shmem_free(flags);
    free(seen);
}

void test_waits(void) {
    void *block = shmem_malloc(4 * sizeof(long));
#define RUN(N, T) tests_##N(block);
    WAITED_TYPES(RUN)
    shmem_free(block);
    ring();
    static int variable;
    int *flags[] = {&variable, shmem_calloc(1, sizeof(int))};
    for (int nth = 0; nth < 2; nth++) {
        unattended(flags[nth]);
        shmem_barrier_all();
        relay(flags[nth]);
    }
    shmem_free(flags[1]);
    from_all();
}
