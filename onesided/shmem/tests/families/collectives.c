#include "../check.h"

#include <complex.h>

static shmem_team_t team;
static int rank, size;
static void *sources, *dests;

#define DEFINE(N, T)                                                                        \
    static void collectives_##N(T *dest, T *source) {                                       \
        for (int k = 0; k < 3 * size + 3; k++) source[k] = 10 * rank + k;                   \
        CHECK(shmem_##N##_broadcast(team, dest, source, 2, size - 1) == 0);                 \
        CHECK(dest[0] == (T)(10 * (size - 1)) && dest[1] == dest[0] + 1);                   \
        CHECK(shmem_fcollect(team, dest, source, 2) == 0);                                  \
        for (int k = 0; k < 2 * size; k++) CHECK(dest[k] == (T)(k / 2 * 10 + k % 2));       \
        CHECK(shmem_##N##_collect(team, dest, source, rank) == 0);                          \
        for (int pe = 0, at = 0; pe < size; pe++)                                           \
            for (int k = 0; k < pe; k++) CHECK(dest[at++] == (T)(10 * pe + k));             \
        CHECK(shmem_alltoall(team, dest, source, 2) == 0);                                  \
        for (int k = 0; k < 2 * size; k++) CHECK(dest[k] == (T)(k / 2 * 10 + 2 * rank + k % 2)); \
        dest[1] = 99;                                                                       \
        CHECK(shmem_##N##_alltoalls(team, dest, source, 2, 3, 1) == 0 && dest[1] == 99);    \
        for (int pe = 0; pe < size; pe++) CHECK(dest[2 * pe] == (T)(10 * pe + 3 * rank));   \
        source[0] = rank ? rank : -1, source[1] = rank ? 2 : 3;                             \
        int is_signed = !((T)-1 > 0);                                                       \
        CHECK(shmem_##N##_sum_reduce(team, dest, source, 2) == 0 && dest[1] == (T)(2 * size + 1)); \
        CHECK(shmem_prod_reduce(team, dest, source, 2) == 0 && dest[1] == (T)(3 << (size - 1))); \
        CHECK(shmem_min_reduce(team, dest, source, 1) == 0 && dest[0] == (T)(is_signed || size == 1 ? -1 : 1)); \
        CHECK(shmem_max_reduce(team, source, source, 1) == 0);                              \
        CHECK(source[0] == (T)(is_signed && size > 1 ? size - 1 : -1));                     \
    }
STANDARD_TYPES(DEFINE)

#define DEFINE_BITWISE(N, T)                                                                \
    static void bitwise_##N(T *dest, T *source) {                                           \
        *source = 2 << rank | 1;                                                            \
        T all = (2 << size) - 1;                                                            \
        CHECK(shmem_##N##_or_reduce(team, dest, source, 1) == 0 && *dest == all);           \
        CHECK(shmem_and_reduce(team, dest, source, 1) == 0 && *dest == (size > 1 ? 1 : 3)); \
        CHECK(shmem_xor_reduce(team, dest, source, 1) == 0 && *dest == all - 1 + size % 2); \
    }
#define REDUCED_BITWISE(X) BITWISE_TYPES(X) X(uchar, unsigned char) X(int16, int16_t) X(size, size_t)
REDUCED_BITWISE(DEFINE_BITWISE)

static void complex_numbers(double complex *wide, float complex *narrow) {
    const double complex powers[] = {1, I, -1, -I};
    *wide = I, *narrow = 1 + I * rank;
    CHECK(shmem_prod_reduce(team, wide, wide, 1) == 0 && *wide == powers[size % 4]);
    CHECK(shmem_complexf_sum_reduce(team, narrow, narrow, 1) == 0 && *narrow == size + I * (size * (size - 1) / 2));
}

static void empty_and_large(void) {
    CHECK(shmem_broadcastmem(team, NULL, NULL, 0, 0) == 0 && shmem_collectmem(team, NULL, NULL, 0) == 0);
    CHECK(shmem_fcollectmem(team, NULL, NULL, 0) == 0 && shmem_alltoallmem(team, NULL, NULL, 0) == 0);
    CHECK(shmem_alltoallsmem(team, NULL, NULL, 2, 2, 0) == 0 && shmem_int_sum_reduce(team, NULL, NULL, 0) == 0);
    CHECK(shmem_longdouble_max_reduce(team, NULL, NULL, 0) == 0);
    long *source = sources, *dest = dests;
    for (int k = 0; k < 40000; k++) source[k] = k + rank;
    CHECK(shmem_long_sum_reduce(team, dest, source, 40000) == 0);
    for (int k = 0; k < 40000; k++) CHECK(dest[k] == (long)k * size + size * (size - 1) / 2);
    CHECK(shmem_long_broadcast(team, source, source, 40000, 0) == 0 && source[39999] == 39999);
}

static void on(shmem_team_t members) {
    if (members == SHMEM_TEAM_INVALID) return;
    team = members, rank = shmem_team_my_pe(team), size = shmem_team_n_pes(team);
#define RUN(N, T) collectives_##N(dests, sources);
#define RUN_BITWISE(N, T) bitwise_##N(dests, sources);
    STANDARD_TYPES(RUN)
    REDUCED_BITWISE(RUN_BITWISE)
    complex_numbers(dests, sources);
    empty_and_large();
}

void test_collectives(void) {
    shmem_team_t even;
    sources = shmem_malloc(40000 * sizeof(long)), dests = shmem_malloc(40000 * sizeof(long));
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 2, (PES + 1) / 2, NULL, 0, &even) == 0);
    on(SHMEM_TEAM_WORLD), on(even);
    shmem_team_destroy(even);
    shmem_free(sources), shmem_free(dests);
}
