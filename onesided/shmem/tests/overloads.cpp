// The header in C++, where the type-generic names are overloads.
#include <complex>
#include <vector>

#include "check.h"

// Its destructor runs after the library is finalised.
struct Block {
    double *data = nullptr;
    shmem_ctx_t context = SHMEM_CTX_INVALID;
    ~Block() { shmem_free(data), shmem_ctx_destroy(context); }
} block;

static long flag;
static int count;

int main() {
    shmem_init();
    CHECK(shmem_ctx_create(0, &block.context) == 0);
    block.data = static_cast<double *>(shmem_malloc(4 * sizeof(double)));
    std::vector<double> own(4, ME + 0.5);
    shmem_put(block.data, own.data(), own.size(), NEXT);
    shmem_fence();
    shmem_atomic_set(block.context, &flag, 1, NEXT);
    shmem_wait_until(&flag, SHMEM_CMP_EQ, 1);
    count = 1;
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &count, &count, 1);
    CHECK(block.data[3] == PREVIOUS + 0.5 && count == PES && shmem_sync(SHMEM_TEAM_WORLD) == 0);
    shmem_finalize();
    printf("PE %d of %d passed\n", ME, PES);
}
