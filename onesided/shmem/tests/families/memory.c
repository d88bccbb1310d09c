#include "../check.h"

/* Each PE writes the first and the last byte of its neighbour's block. */
static void use(char *block, size_t size) {
    CHECK(block && shmem_addr_accessible(block + size - 1, NEXT));
    shmem_char_p(block, ME, NEXT);
    if (size > 1) shmem_char_p(block + size - 1, ME, NEXT);
    shmem_barrier_all();
    CHECK(block[0] == PREVIOUS && block[size - 1] == PREVIOUS);
}

static void null_results(void) {
    CHECK(!shmem_malloc(0) && !shmem_calloc(0, 8) && !shmem_calloc(8, 0) && !shmem_align(64, 0));
    CHECK(!shmem_realloc(NULL, 0) && !shmem_malloc_with_hints(0, 0));
    CHECK(!shmem_malloc(SIZE_MAX) && !shmem_calloc(SIZE_MAX / 2, 4) && !shmem_align(24, 8));
    CHECK(!shmem_align(1 << 20, SIZE_MAX));
    /* None of these is collective. */
    if (ME == 0) shmem_free(shmem_malloc(0));
}

static void resizing(void) {
    char *block = shmem_realloc(NULL, 10);
    memcpy(block, "symmetric", 10);
    for (size_t size = 100; size <= 1000000; size *= 100) {
        block = shmem_realloc(block, size);
        CHECK(shmem_char_g(block + 8, NEXT) == 'c');
    }
    CHECK(!shmem_realloc(block, SIZE_MAX) && !strcmp(block, "symmetric"));
    block = shmem_realloc(block, 4);
    CHECK(!memcmp(block, "symm", 4));
    CHECK(!shmem_realloc(block, 0));
}

static void pointers(void) {
    int on_stack, *block = shmem_calloc(1, sizeof *block);
    CHECK(shmem_ptr(block, ME) == block && !shmem_ptr(&on_stack, ME) && !shmem_ptr(NULL, ME));
    CHECK(!shmem_ptr(block, PES) && !shmem_ptr(block, -1));
    CHECK(!shmem_addr_accessible(&on_stack, ME) && !shmem_addr_accessible(block, PES));
    int *theirs = shmem_ptr(block, NEXT);
    CHECK(theirs || shmem_team_translate_pe(SHMEM_TEAM_WORLD, NEXT, SHMEM_TEAM_SHARED) == -1);
    if (theirs) *theirs = 7; else shmem_int_p(block, 7, NEXT);
    shmem_barrier_all();
    CHECK(*block == 7);
    shmem_free(block);
}

void test_memory(void) {
    null_results();
    char *blocks[12];
    for (int nth = 0; nth < 12; nth++) {
        size_t size = (size_t)1 << 2 * nth;
        use(blocks[nth] = shmem_malloc_with_hints(size, nth % 3), size);
        CHECK((uintptr_t)blocks[nth] % _Alignof(max_align_t) == 0);
    }
    for (int nth = 0; nth < 12; nth++) shmem_free(blocks[nth]);
    char *zeros = shmem_calloc(1000, 4);
    for (int nth = 0; nth < 4000; nth++) CHECK(zeros[nth] == 0);
    shmem_free(zeros);
    for (size_t alignment = 8; alignment <= 2 << 20; alignment *= 8) {
        char *block = shmem_align(alignment, 5000);
        /* An adapter's memory cannot be mapped twice. */
        if (!block && alignment > 4096 && getenv("FARSIDE_SISCI_LIBRARY")) continue;
        CHECK((uintptr_t)block % alignment == 0);
        use(block, 5000);
        block = shmem_realloc(block, 20000);
        CHECK(block[4999] == PREVIOUS);
        shmem_free(block);
    }
    /* Aligned blocks of other sizes come to lie where freed ones did. */
    for (size_t size = 40000; size > 0 && !getenv("FARSIDE_SISCI_LIBRARY"); size /= 8) {
        char *kept = shmem_malloc(size), *block = shmem_align(1 << 16, size);
        use(block, size), use(kept, size);
        shmem_free(block), shmem_free(kept);
        CHECK(!shmem_addr_accessible(block, NEXT));
    }
    char *uneven = shmem_malloc(100000 * ME + 1);
    use(uneven, 100000 * (PES - 1) + 1);
    shmem_free(uneven);
    resizing();
    pointers();
}
