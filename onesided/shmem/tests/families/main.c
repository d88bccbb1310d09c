/* Runs the families that its arguments name. They are free of races, so `--check` must pass them. */
#include "../check.h"

#define FAMILIES(X) X(memory) X(rma) X(atomics) X(waits) X(teams) X(collectives) X(active_sets) X(locks) X(variables)
#define DECLARE(name) void test_##name(void);
FAMILIES(DECLARE)

int main(int argc, char **argv) {
    int major, minor, level;
    char name[SHMEM_MAX_NAME_LEN];
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    CHECK(major == 1 && minor == 5 && !strcmp(name, SHMEM_VENDOR_STRING));
    shmem_init();
    shmem_query_thread(&level);
    CHECK(level == SHMEM_THREAD_SERIALIZED);
    CHECK(shmem_pe_accessible(NEXT) && !shmem_pe_accessible(PES) && !shmem_pe_accessible(-1));
    for (int nth = 1; nth < argc; nth++) {
#define RUN(name) if (!strcmp(argv[nth], #name)) test_##name(); else
        FAMILIES(RUN) CHECK(!"it is a family");
        shmem_barrier_all();
    }
    shmem_finalize();
    printf("PE %d of %d passed\n", ME, PES);
    return 0;
}
