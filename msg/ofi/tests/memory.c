/* RMA and atomics. A target that waits in `meet` makes no call of libfabric's. */
#include "harness.h"
#include <complex.h>

static void reads_and_writes_need_no_call_of_the_target(struct side *side) {
    enum { LEN = 5 * MIB };
    struct fid_mr *mr;
    char *region = calloc(1, LEN);
    uint64_t key = swap_keys(side, region + 1, LEN - 1, BOTH_WAYS, &mr), count = 0;
    size_t last = 0;
    for (size_t len = 0; len < LEN - 4; last = len, len = 5 * len + 1, count += 2) {
        if (rank == 1) continue;
        char *out = pattern(len, len), *in = pattern(len, len + 1);
        OK(fi_write(side->ep, out, len, NULL, side->peer, 3, key, TICKET(1)));
        OK(fi_read(side->ep, in, len, NULL, side->peer, 3, key, TICKET(2)));
        for (int k = 0; k < 2; k++) {
            struct fi_cq_tagged_entry entry = success(side);
            EQUAL(entry.flags, FI_RMA | (entry.op_context == TICKET(1) ? FI_WRITE : FI_READ));
        }
        CHECK(has_pattern(in, len, len));
        free(out), free(in);
    }
    meet();
    OK(fi_cntr_wait(rank ? side->served : side->done, count, -1));
    EQUAL(fi_cntr_wait(rank ? side->served : side->done, count + 1, 1), -FI_ETIMEDOUT);
    if (rank == 1) CHECK(region[3] == 0 && has_pattern(region + 4, last, last) && region[4 + last] == 0);
    OK(fi_close(&mr->fid));
    free(region);
}

static void injected_writes_are_counted_once_they_have_landed(struct side *side) {
    enum { COUNT = 5000 };
    static int region[COUNT];
    struct fid_mr *mr;
    uint64_t key = swap_keys(side, region, sizeof region, FI_REMOTE_WRITE, &mr);
    for (int k = 0; k < COUNT; k++) POST(side, fi_inject_write(side->ep, &k, 4, side->peer, 4 * k, key));
    OK(fi_cntr_wait(side->done, COUNT, -1));
    meet();
    for (int k = 0; k < COUNT; k++) EQUAL(region[k], k);
    OK(fi_close(&mr->fid));
}

static void a_write_brings_remote_data(struct side *side) {
    struct fid_mr *mr;
    char region[8] = "";
    uint64_t key = swap_keys(side, region, 8, FI_REMOTE_WRITE, &mr);
    OK(fi_inject_writedata(side->ep, "hello", 6, 1UL << 60, side->peer, 0, key));
    struct fi_cq_tagged_entry entry = success(side);
    EQUAL(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    CHECK(entry.data == 1UL << 60 && entry.len == 6 && strcmp(region, "hello") == 0);
    OK(fi_cntr_wait(side->done, 1, -1));
    meet();
    OK(fi_close(&mr->fid));
}

static void keys_ranges_and_rights_are_enforced(struct side *side) {
    struct fid_mr *mrs[3];
    uint64_t words[5] = {0}, one = 1, old;
    uint64_t readable = swap_keys(side, words + 1, 8, FI_REMOTE_READ, mrs);
    uint64_t writable = swap_keys(side, words + 2, 8, FI_REMOTE_WRITE, mrs + 1);
    uint64_t closed = swap_keys(side, words + 3, 8, BOTH_WAYS, mrs + 2);
    CHECK(readable != 7 && readable != writable && readable != fi_mr_key(mrs[0]));
    OK(fi_close(&mrs[2]->fid));
    meet();
    uint64_t writes[][2] = {{readable, 0}, {closed, 0}, {writable ^ 1, 0}, {writable, 1}, {writable, -8UL}};
    for (size_t k = 0; k < count_of(writes); k++) {
        OK(fi_writedata(side->ep, &one, 8, NULL, 0, side->peer, writes[k][1], writes[k][0], TICKET(k)));
        EQUAL(failure(side, FI_EACCES).op_context, k);
        OK(fi_inject_atomic(side->ep, &one, 1, side->peer, writes[k][1], writes[k][0], FI_UINT64, FI_SUM));
        failure(side, FI_EACCES);
    }
    uint64_t reads[][2] = {{writable, 0}, {closed, 0}, {readable, 1}};
    for (size_t k = 0; k < count_of(reads); k++) {
        OK(fi_read(side->ep, &old, 8, NULL, side->peer, reads[k][1], reads[k][0], NULL));
        failure(side, FI_EACCES);
        OK(fi_fetch_atomic(side->ep, &one, 1, NULL, &old, NULL, side->peer, reads[k][1], reads[k][0], FI_UINT64, FI_SUM, NULL));
        failure(side, FI_EACCES);
    }
    char *large = pattern(3 * MIB, 1);
    OK(fi_write(side->ep, large, 3 * MIB, NULL, side->peer, 0, writable, NULL));
    failure(side, FI_EACCES);
    free(large);
    OK(fi_write(side->ep, &one, 8, NULL, side->peer, 0, writable, NULL));
    success(side);
    meet();
    CHECK(memcmp(words, (uint64_t[5]){0, 0, 1}, sizeof words) == 0);
    /* An entry comes before its count. */
    OK(fi_cntr_wait(side->done, 1, -1));
    EQUAL(fi_cntr_read(side->done), 1);
    EQUAL(fi_cntr_readerr(side->done), 17);
    EQUAL(fi_cntr_read(side->served), 1);
    for (int k = 0; k < 2; k++) OK(fi_close(&mrs[k]->fid));
}

static void a_region_may_close_while_it_is_in_use(struct side *side) {
    enum { LEN = 8 * MIB };
    for (int writes = 0; writes < 2; writes++) {
        struct fid_mr *mr;
        char *bytes = pattern(LEN, 1);
        uint64_t key = swap_keys(side, bytes, LEN, BOTH_WAYS, &mr), before = fi_cntr_read(side->served);
        meet();
        if (rank == 0) {
            struct fi_cq_tagged_entry entry;
            do {
                if (writes) OK(fi_write(side->ep, bytes, LEN, NULL, side->peer, 0, key, NULL));
                else OK(fi_read(side->ep, bytes, LEN, NULL, side->peer, 0, key, NULL));
            } while (fi_cq_sread(side->cq, &entry, 1, NULL, -1) == 1 && has_pattern(bytes, 4096, 1));
            failure(side, FI_EACCES);
        } else {
            OK(fi_cntr_wait(side->served, before + 1, -1));
            usleep(500);
        }
        OK(fi_close(&mr->fid));
        memset(bytes, 0, LEN);
        meet();
        CHECK(bytes[0] == 0 && memcmp(bytes, bytes + 1, LEN - 1) == 0);
        free(bytes);
    }
}

static void a_program_may_choose_its_keys(struct side *unused) {
    struct side side;
    struct fid_mr *mr, *twin;
    struct fi_info *asked = hints();
    int mine = rank + 5, theirs;
    asked->domain_attr->mr_mode = 0;
    open_side(&side, asked, 0, FI_WAIT_UNSPEC);
    introduce(&side);
    EQUAL(swap_keys(&side, &mine, 4, BOTH_WAYS, &mr), 7);
    EQUAL(fi_mr_reg(side.domain, &mine, 4, BOTH_WAYS, 0, 7, 0, &twin, NULL), -FI_ENOKEY);
    OK(fi_read(side.ep, &theirs, 4, NULL, side.peer, 0, 7, NULL));
    success(&side);
    EQUAL(theirs, 6 - rank);
    meet();
    OK(fi_close(&mr->fid));
    close_side(&side);
}

/* Applies each operation to 12 at an odd address, with the operand 10. */
#define EACH_OPERATION(type, datatype, last) \
    for (size_t k = 0; k < (last); k++) { \
        type start = 12, operand = 10, other = rules[k].other, old = 0, now = 0; \
        OK(fi_inject_atomic(side->ep, &start, 1, side->peer, 1, key, datatype, FI_ATOMIC_WRITE)); \
        if (rules[k].op < FI_CSWAP) \
            OK(fi_fetch_atomic(side->ep, &operand, 1, NULL, &old, NULL, side->peer, 1, key, datatype, rules[k].op, NULL)); \
        else \
            OK(fi_compare_atomic(side->ep, &operand, 1, NULL, &other, NULL, &old, NULL, side->peer, 1, key, datatype, \
                                 rules[k].op, NULL)); \
        OK(fi_fetch_atomic(side->ep, NULL, 1, NULL, &now, NULL, side->peer, 1, key, datatype, FI_ATOMIC_READ, NULL)); \
        success(side), success(side); \
        CHECK(old == 12 && now == (type)rules[k].result); \
    }

static void every_atomic_operation_gives_what_the_manual_says(struct side *side) {
    const struct { enum fi_op op; int other, result; } rules[] = {
        {FI_SUM, 0, 22},       {FI_PROD, 0, 120},     {FI_LOR, 0, 1},        {FI_LAND, 0, 1},
        {FI_LXOR, 0, 0},       {FI_ATOMIC_WRITE, 0, 10}, {FI_CSWAP, 12, 10}, {FI_CSWAP, 11, 12},
        {FI_CSWAP_NE, 12, 12}, {FI_CSWAP_NE, 11, 10},
        /* Not for complex numbers. */
        {FI_MIN, 0, 10},       {FI_MAX, 0, 12},       {FI_CSWAP_LE, 12, 10}, {FI_CSWAP_LE, 13, 12},
        {FI_CSWAP_LT, 12, 12}, {FI_CSWAP_LT, 11, 10}, {FI_CSWAP_GE, 12, 10}, {FI_CSWAP_GE, 11, 12},
        {FI_CSWAP_GT, 12, 12}, {FI_CSWAP_GT, 13, 10},
        /* Only for integers. */
        {FI_BOR, 0, 14},       {FI_BAND, 0, 8},       {FI_BXOR, 0, 6},       {FI_MSWAP, 3, 14},
    };
    struct fid_mr *mr;
    char region[17];
    size_t count;
    uint64_t key = swap_keys(side, region, sizeof region, BOTH_WAYS, &mr);
    EACH_OPERATION(int8_t, FI_INT8, 24)
    EACH_OPERATION(uint16_t, FI_UINT16, 24)
    EACH_OPERATION(int32_t, FI_INT32, 24)
    EACH_OPERATION(uint64_t, FI_UINT64, 24)
    EACH_OPERATION(float, FI_FLOAT, 20)
    EACH_OPERATION(double, FI_DOUBLE, 20)
    EACH_OPERATION(float complex, FI_FLOAT_COMPLEX, 10)
    EACH_OPERATION(double complex, FI_DOUBLE_COMPLEX, 10)
    EQUAL(fi_atomicvalid(side->ep, FI_DOUBLE, FI_BOR, &count), -FI_EOPNOTSUPP);
    EQUAL(fi_atomicvalid(side->ep, FI_LONG_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
    EQUAL(fi_atomic(side->ep, region, 1, NULL, side->peer, 0, key, FI_INT8, FI_CSWAP, NULL), -FI_EOPNOTSUPP);
    OK(fi_atomicvalid(side->ep, FI_INT8, FI_SUM, &count));
    EQUAL(fi_atomic(side->ep, region, count + 1, NULL, side->peer, 0, key, FI_INT8, FI_SUM, NULL), -FI_EMSGSIZE);
    meet();
    OK(fi_close(&mr->fid));
}

static void a_peers_and_the_owners_atomics_each_count_once(struct side *side) {
    enum { WORDS = 100000, ROUNDS = 20 };
    static long region[WORDS], ones[WORDS], old[WORDS];
    struct fid_mr *mr;
    char name[FI_NAME_MAX];
    uint64_t key = swap_keys(side, region, sizeof region, BOTH_WAYS, &mr);
    OK(fi_getname(&side->ep->fid, name, &(size_t){sizeof name}));
    fi_addr_t myself = insert(side, name);
    for (int k = 0; k < WORDS; k++) ones[k] = 1;
    for (int round = 0; round < ROUNDS; round++) {
        OK(fi_fetch_atomic(side->ep, ones, WORDS, NULL, old, NULL, side->peer, 0, key, FI_INT64, FI_SUM, NULL));
        OK(fi_atomic(side->ep, ones, WORDS, NULL, myself, 0, fi_mr_key(mr), FI_INT64, FI_SUM, NULL));
        success(side), success(side);
        CHECK(old[0] >= round && old[0] == old[WORDS - 1]);
    }
    meet();
    for (int k = 0; k < WORDS; k++) EQUAL(region[k], 2 * ROUNDS);
    OK(fi_close(&mr->fid));
}

const struct test memory_tests[] = {
    CASE(reads_and_writes_need_no_call_of_the_target),
    CASE(injected_writes_are_counted_once_they_have_landed),
    CASE(a_write_brings_remote_data),
    CASE(keys_ranges_and_rights_are_enforced),
    CASE(a_region_may_close_while_it_is_in_use),
    CASE(a_program_may_choose_its_keys),
    CASE(every_atomic_operation_gives_what_the_manual_says),
    CASE(a_peers_and_the_owners_atomics_each_count_once),
    {NULL, NULL},
};
