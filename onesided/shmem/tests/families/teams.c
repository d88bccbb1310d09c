#include "../check.h"

#define WORLD SHMEM_TEAM_WORLD
#define INVALID SHMEM_TEAM_INVALID

static void refused(shmem_team_t parent, int start, int stride, int size) {
    shmem_team_t team = WORLD;
    CHECK(shmem_team_split_strided(parent, start, stride, size, NULL, 0, &team) != 0 && team == INVALID);
}

static void invalid(void) {
    shmem_team_t x = WORLD, y = WORLD;
    shmem_ctx_t context = SHMEM_CTX_DEFAULT;
    shmem_team_config_t config;
    refused(INVALID, 0, 1, 1), refused(WORLD, -1, 1, 1), refused(WORLD, 0, 1, PES + 1);
    refused(WORLD, 0, 1, 0), refused(WORLD, 0, 0, 2), refused(WORLD, 0, -1, 2), refused(WORLD, PES, 1, 1);
    CHECK(shmem_team_split_2d(INVALID, 1, NULL, 0, &x, NULL, 0, &y) != 0 && x == INVALID && y == INVALID);
    CHECK(shmem_team_split_2d(WORLD, 0, NULL, 0, &x, NULL, 0, &y) != 0);
    CHECK(shmem_team_my_pe(INVALID) == -1 && shmem_team_n_pes(INVALID) == -1);
    CHECK(shmem_team_translate_pe(INVALID, 0, WORLD) == -1 && shmem_team_translate_pe(WORLD, 0, INVALID) == -1);
    CHECK(shmem_team_translate_pe(WORLD, PES, WORLD) == -1 && shmem_team_translate_pe(WORLD, -1, WORLD) == -1);
    CHECK(shmem_team_get_config(INVALID, SHMEM_TEAM_NUM_CONTEXTS, &config) != 0);
    CHECK(shmem_team_create_ctx(INVALID, 0, &context) != 0 && context == SHMEM_CTX_INVALID);
    x = WORLD;
    CHECK(shmem_ctx_get_team(context, &x) != 0 && x == INVALID);
    shmem_ctx_quiet(context), shmem_ctx_fence(context), shmem_ctx_destroy(context);
    shmem_team_destroy(INVALID);
}

/* Each member puts its number in the world to the next member, by that one's number in the team. */
static void strided(int start, int stride, int size) {
    static int from;
    shmem_team_t team, again;
    shmem_team_config_t config = {.num_contexts = 2};
    CHECK(shmem_team_split_strided(WORLD, start, stride, size, &config, SHMEM_TEAM_NUM_CONTEXTS, &team) == 0);
    int rank = -1;
    for (int nth = 0; nth < size; nth++)
        if (start + nth * stride == ME) rank = nth;
    CHECK(shmem_team_my_pe(team) == rank && (team == INVALID) == (rank < 0));
    if (team == INVALID) return;
    config.num_contexts = 0;
    CHECK(shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 && config.num_contexts == 2);
    CHECK(shmem_team_n_pes(team) == size && shmem_team_translate_pe(WORLD, ME, team) == rank);
    CHECK(shmem_team_translate_pe(team, size - 1, WORLD) == start + (size - 1) * stride);

    shmem_ctx_t context;
    CHECK(shmem_team_create_ctx(team, SHMEM_CTX_SERIALIZED | SHMEM_CTX_NOSTORE, &context) == 0);
    CHECK(shmem_ctx_get_team(context, &again) == 0 && again == team);
    shmem_ctx_int_p(context, &from, ME, (rank + 1) % size);
    shmem_ctx_quiet(context);
    CHECK(shmem_sync(team) == 0 && from == start + (rank + size - 1) % size * stride);

    CHECK(shmem_team_split_strided(team, size - 1, 1, 1, NULL, 0, &again) == 0);
    CHECK(shmem_team_translate_pe(again, 0, WORLD) == (rank == size - 1 ? ME : -1));
    shmem_team_destroy(team);
    shmem_team_destroy(again);
}

static void grid(int width) {
    shmem_team_t row, column;
    CHECK(shmem_team_split_2d(WORLD, width, NULL, 0, &row, NULL, 0, &column) == 0);
    int x = ME % width, y = ME / width, rest = PES - y * width;
    CHECK(shmem_team_my_pe(row) == x && shmem_team_n_pes(row) == (rest < width ? rest : width));
    CHECK(shmem_team_my_pe(column) == y && shmem_team_n_pes(column) == (PES - x + width - 1) / width);
    CHECK(shmem_team_sync(row) == 0 && shmem_team_sync(column) == 0);
    shmem_team_destroy(row), shmem_team_destroy(column);
}

void test_teams(void) {
    shmem_team_t team;
    CHECK(shmem_team_my_pe(WORLD) == ME && shmem_team_n_pes(WORLD) == PES);
    CHECK(shmem_ctx_get_team(SHMEM_CTX_DEFAULT, &team) == 0 && team == WORLD);
    CHECK(shmem_team_translate_pe(SHMEM_TEAM_SHARED, shmem_team_my_pe(SHMEM_TEAM_SHARED), WORLD) == ME);
    CHECK(shmem_team_sync(SHMEM_TEAM_SHARED) == 0);
    invalid();
    strided(0, 1, PES), strided(0, 2, (PES + 1) / 2), strided(PES - 1, -1, PES), strided(PES - 1, 0, 1);
    if (PES > 1) strided(1, 3, (PES + 1) / 3);
    grid(1), grid(2), grid(PES + 3);
}
