/* Usage: provider [CASE...]. It exits with 0 if both processes pass. */
#include "harness.h"
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

int rank;
fi_addr_t failed_source;
static int channel;
static const char *current = "start";

void failed(const char *file, int line, const char *what, long found, long wanted) {
    fprintf(stderr, "%s:%d: %s, rank %d: %s (%ld, not %ld)\n", file, line, current, rank, what, found, wanted);
    _exit(1);
}

void equal(const char *file, int line, const char *what, long found, long wanted) {
    if (found != wanted) failed(file, line, what, found, wanted);
}

struct fi_info *hints(void) {
    struct fi_info *asked = fi_allocinfo();
    asked->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE | FI_RMA_EVENT;
    asked->ep_attr->type = FI_EP_RDM;
    asked->domain_attr->mr_mode = FI_MR_PROV_KEY;
    asked->domain_attr->threading = FI_THREAD_SAFE;
    asked->fabric_attr->prov_name = strdup("farside");
    return asked;
}

void open_side(struct side *side, struct fi_info *asked, uint64_t flags, enum fi_wait_obj wait) {
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = wait};
    struct fi_cntr_attr counter = {.wait_obj = FI_WAIT_UNSPEC};
    OK(fi_getinfo(fi_version(), NULL, NULL, 0, asked, &side->info));
    fi_freeinfo(asked);
    OK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
    OK(fi_domain(side->fabric, side->info, &side->domain, NULL));
    OK(fi_av_open(side->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &side->av, NULL));
    OK(fi_cq_open(side->domain, &queue, &side->cq, NULL));
    OK(fi_cntr_open(side->domain, &counter, &side->done, NULL));
    OK(fi_cntr_open(side->domain, &counter, &side->served, NULL));
    OK(fi_endpoint(side->domain, side->info, &side->ep, NULL));
    OK(fi_ep_bind(side->ep, &side->av->fid, 0));
    OK(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV | flags));
    OK(fi_ep_bind(side->ep, &side->done->fid, FI_READ | FI_WRITE));
    OK(fi_ep_bind(side->ep, &side->served->fid, BOTH_WAYS));
    OK(fi_enable(side->ep));
}

void open_small_side(struct side *side) {
    setenv("FARSIDE_MESSAGE_LIMIT", "8", 1);
    open_side(side, hints(), 0, FI_WAIT_UNSPEC);
    unsetenv("FARSIDE_MESSAGE_LIMIT");
    introduce(side);
}

void close_side(struct side *side) {
    struct fid *all[] = {&side->ep->fid, &side->done->fid,   &side->served->fid, &side->cq->fid,
                         &side->av->fid, &side->domain->fid, &side->fabric->fid};
    for (size_t k = 0; k < count_of(all); k++) OK(fi_close(all[k]));
    fi_freeinfo(side->info);
}

void swap(void *bytes, size_t len) {
    EQUAL(write(channel, bytes, len), len);
    EQUAL(recv(channel, bytes, len, MSG_WAITALL), len);
}

void meet(void) { swap(&(char){0}, 1); }

void swap_names(struct side *side, char name[FI_NAME_MAX]) {
    size_t len = FI_NAME_MAX;
    OK(fi_getname(&side->ep->fid, name, &len));
    swap(name, len);
}

fi_addr_t insert(struct side *side, const char name[FI_NAME_MAX]) {
    fi_addr_t address;
    EQUAL(fi_av_insert(side->av, name, 1, &address, 0, NULL), 1);
    return address;
}

void introduce(struct side *side) {
    char name[FI_NAME_MAX];
    swap_names(side, name);
    side->peer = insert(side, name);
}

uint64_t swap_keys(struct side *side, void *start, size_t len, uint64_t access, struct fid_mr **mr) {
    OK(fi_mr_reg(side->domain, start, len, access, 0, 7, 0, mr, NULL));
    uint64_t key = fi_mr_key(*mr);
    swap(&key, sizeof key);
    return key;
}

/* The library may be newer than the headers, and its entry longer. */
static struct fi_cq_err_entry read_error(struct side *side) {
    union { struct fi_cq_err_entry entry; fi_addr_t words[11]; } error = {.words = {[10] = 12345}};
    EQUAL(fi_cq_readerr(side->cq, &error.entry, 0), 1);
    failed_source = error.words[10];
    return error.entry;
}

struct fi_cq_tagged_entry success(struct side *side) {
    struct fi_cq_tagged_entry entry;
    if (fi_cq_sread(side->cq, &entry, 1, NULL, -1) != 1)
        failed(__FILE__, __LINE__, "an operation failed", read_error(side).err, 0);
    return entry;
}

struct fi_cq_err_entry failure(struct side *side, int error) {
    struct fi_cq_err_entry entry = {0};
    EQUAL(fi_cq_sread(side->cq, &entry, 1, NULL, -1), -FI_EAVAIL);
    entry = read_error(side);
    EQUAL(entry.err, error);
    return entry;
}

char *pattern(size_t len, int seed) {
    char *bytes = malloc(len + 1);
    for (size_t k = 0; k < len; k++) bytes[k] = (char)(k * 7 + k / 251 + seed);
    return bytes;
}

int has_pattern(const char *bytes, size_t len, int seed) {
    char *wanted = pattern(len, seed);
    int is_same = memcmp(bytes, wanted, len) == 0;
    free(wanted);
    return is_same;
}

static void time_is_up(int signal) { failed(__FILE__, __LINE__, "it ran out of time", 0, 0); }

static void run_cases(int count, char **names) {
    const struct test *lists[] = {message_tests, memory_tests, life_tests};
    int passed = 0;
    for (size_t list = 0; list < count_of(lists); list++)
        for (const struct test *test = lists[list]; test->name; test++) {
            int is_wanted = count == 0;
            for (int k = 0; k < count; k++) is_wanted |= strcmp(names[k], test->name) == 0;
            if (!is_wanted) continue;
            struct side side;
            current = test->name;
            signal(SIGALRM, time_is_up);
            alarm(60);
            open_side(&side, hints(), 0, FI_WAIT_UNSPEC);
            introduce(&side);
            test->run(&side);
            meet();
            EQUAL(fi_cq_read(side.cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
            close_side(&side);
            passed++;
        }
    CHECK(count == 0 || passed == count);
    if (rank == 0) printf("%d cases pass on libfabric %d.%d\n", passed, FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}

int main(int argc, char **argv) {
    int ends[2], status;
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pid_t child = fork();
    rank = child == 0;
    channel = ends[rank];
    close(ends[!rank]);
    if (rank == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* As a launcher would, for an aperture. */
    setenv("PMI_RANK", rank ? "1" : "0", 1);
    setenv("PMI_SIZE", "2", 1);
    run_cases(argc - 1, argv + 1);
    if (rank == 0) {
        EQUAL(waitpid(child, &status, 0), child);
        OK(status);
    }
    return 0;
}
