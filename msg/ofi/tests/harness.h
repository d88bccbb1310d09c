/* Two processes that each run every case, on new endpoints, and talk to each other over a socket. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(fact) ((fact) ? (void)0 : failed(__FILE__, __LINE__, #fact, 0, 0))
#define EQUAL(found, wanted) equal(__FILE__, __LINE__, #found, (long)(found), (long)(wanted))
#define OK(call) EQUAL(call, 0)
/* Repeats a call while the provider says to. */
#define POST(side, call) \
    do { \
        ssize_t status_; \
        while ((status_ = (call)) == -FI_EAGAIN) fi_cq_read((side)->cq, NULL, 0); \
        OK(status_); \
    } while (0)
#define TICKET(number) ((void *)(long)(number))
#define CASE(name) {#name, name}

enum { MIB = 1 << 20, BOTH_WAYS = FI_REMOTE_READ | FI_REMOTE_WRITE };

/* An endpoint with one queue, and a counter for its reads and writes and one for its peers'. */
struct side {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *done, *served;
    struct fid_ep *ep;
    fi_addr_t peer;
};

struct test {
    const char *name;
    void (*run)(struct side *);
};

extern int rank;
/* The `src_addr` of the last failure, which libfabric has from 1.20. */
extern fi_addr_t failed_source;
extern const struct test message_tests[], memory_tests[], life_tests[];

void failed(const char *file, int line, const char *what, long found, long wanted);
void equal(const char *file, int line, const char *what, long found, long wanted);

struct fi_info *hints(void);
/* Frees `asked`. `flags` are those of the queue's binding. */
void open_side(struct side *side, struct fi_info *asked, uint64_t flags, enum fi_wait_obj wait);
/* It holds 8 MiB of unreceived messages. */
void open_small_side(struct side *side);
void close_side(struct side *side);
/* Both processes call these. */
void swap(void *bytes, size_t len);
void meet(void);
void swap_names(struct side *side, char name[FI_NAME_MAX]);
void introduce(struct side *side);
uint64_t swap_keys(struct side *side, void *start, size_t len, uint64_t access, struct fid_mr **mr);

fi_addr_t insert(struct side *side, const char name[FI_NAME_MAX]);
/* Wait for the next entry, which must be a success, or else this error. */
struct fi_cq_tagged_entry success(struct side *side);
struct fi_cq_err_entry failure(struct side *side, int error);
/* `len` bytes that depend on `seed`, for the caller to free. */
char *pattern(size_t len, int seed);
int has_pattern(const char *bytes, size_t len, int seed);
