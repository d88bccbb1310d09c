/* What the provider claims, and how its objects and its peers end. */
#include "harness.h"
#include <signal.h>
#include <sys/wait.h>

#define REFUSED(change) \
    do { \
        struct fi_info *asked = hints(), *found; \
        asked->change; \
        EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, asked, &found), -FI_ENODATA); \
        fi_freeinfo(asked); \
    } while (0)

static void it_claims_only_what_it_does(struct side *side) {
    REFUSED(caps |= FI_HMEM);
    REFUSED(caps |= FI_FENCE);
    REFUSED(ep_attr->type = FI_EP_MSG);
    REFUSED(addr_format = FI_SOCKADDR_IN);
    REFUSED(tx_attr->msg_order = FI_ORDER_SAW);
    REFUSED(tx_attr->op_flags = FI_MATCH_COMPLETE);
    REFUSED(tx_attr->inject_size = side->info->tx_attr->inject_size + 1);
    EQUAL(fi_sendmsg(side->ep, &(struct fi_msg){.addr = side->peer}, FI_FENCE), -FI_EBADFLAGS);
    EQUAL(fi_scalable_ep(side->domain, side->info, &(struct fid_ep *){0}, NULL), -FI_ENOSYS);
    EQUAL(fi_connect(side->ep, NULL, NULL, 0), -FI_ENOSYS);
}

static void misuse_gives_errors(struct side *side) {
    struct fid_ep *ep;
    char name[FI_NAME_MAX] = "", text[12];
    size_t len = 1;
    fi_addr_t address;
    EQUAL(fi_getname(&side->ep->fid, text, &len), -FI_ETOOSMALL);
    EQUAL(len, FI_NAME_MAX);
    CHECK(fi_av_insert(side->av, name, 1, &address, 0, NULL) == 0 && address == FI_ADDR_NOTAVAIL);
    OK(fi_av_lookup(side->av, side->peer, name, &len));
    CHECK(strcmp(fi_av_straddr(side->av, name, text, &(size_t){11}), "farside://") == 0);
    EQUAL(fi_inject(side->ep, NULL, 0, 99), -FI_EINVAL);
    EQUAL(fi_inject(side->ep, NULL, 1, side->peer), -FI_EINVAL);
    EQUAL(fi_close(&side->cq->fid), -FI_EBUSY);
    EQUAL(fi_close(&side->av->fid), -FI_EBUSY);
    OK(fi_endpoint(side->domain, side->info, &ep, NULL));
    EQUAL(fi_inject(ep, NULL, 0, side->peer), -FI_EOPBADSTATE);
    EQUAL(fi_enable(ep), -FI_ENOAV);
    OK(fi_close(&ep->fid));
}

static void what_was_injected_outlives_its_endpoint(struct side *side) {
    enum { COUNT = 1000 };
    struct side brief;
    char name[FI_NAME_MAX];
    int words[1000];
    swap_names(side, name);
    open_side(&brief, hints(), 0, FI_WAIT_UNSPEC);
    brief.peer = insert(&brief, name);
    for (words[0] = 0; words[0] < COUNT; words[0]++) POST(&brief, fi_inject(brief.ep, words, sizeof words, brief.peer));
    close_side(&brief);
    for (int k = 0; k < COUNT; k++) {
        OK(fi_recv(side->ep, words, sizeof words, NULL, FI_ADDR_UNSPEC, NULL));
        CHECK(success(side).len == sizeof words && words[0] == k);
    }
}

static void a_closed_endpoint_fails_its_peers_operations(struct side *side) {
    struct side brief;
    struct fid_mr *mr;
    char name[FI_NAME_MAX];
    int word = 0;
    open_side(&brief, hints(), 0, FI_WAIT_UNSPEC);
    swap_names(&brief, name);
    fi_addr_t peer = insert(side, name);
    uint64_t key = swap_keys(&brief, &word, 4, BOTH_WAYS, &mr);
    OK(fi_inject_write(side->ep, &word, 4, peer, 0, key));
    OK(fi_cntr_wait(side->done, 1, -1));
    meet();
    OK(fi_close(&mr->fid));
    close_side(&brief);
    meet();
    OK(fi_read(side->ep, &word, 4, NULL, peer, 0, key, NULL));
    failure(side, FI_ESHUTDOWN);
}

static void a_forked_child_that_exits_disturbs_nothing(struct side *side) {
    int status, word;
    pid_t child = fork();
    if (child == 0) exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    OK(fi_inject(side->ep, &rank, 4, side->peer));
    OK(fi_recv(side->ep, &word, 4, NULL, side->peer, NULL));
    CHECK(success(side).len == 4 && word == !rank);
}

/* A thread of the provider's that did not block it would take it, and end the process. */
static void signals_are_left_to_the_program(struct side *side) {
    sigset_t set;
    int taken;
    if (getenv("SISCI_STAND_IN_FABRIC")) return; /* The stand-in has threads of its own. */
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    OK(sigprocmask(SIG_BLOCK, &set, NULL));
    OK(kill(getpid(), SIGUSR1));
    CHECK(sigwait(&set, &taken) == 0 && taken == SIGUSR1);
}

/* The victim is a child with a node of its own, for which a two-rank aperture has no place. */
static void a_killed_peer_fails_all_that_waits_on_it(struct side *side) {
    struct { char name[FI_NAME_MAX]; uint64_t key; } card;
    int ends[2], word;
    if (rank == 1 || getenv("FARSIDE_APERTURE")) return;
    OK(pipe(ends));
    pid_t victim = fork();
    if (victim == 0) {
        struct side own;
        struct fid_mr *mr;
        alarm(60);
        open_side(&own, hints(), 0, FI_WAIT_UNSPEC);
        OK(fi_getname(&own.ep->fid, card.name, &(size_t){FI_NAME_MAX}));
        OK(fi_mr_reg(own.domain, &word, 4, BOTH_WAYS, 0, 0, 0, &mr, NULL));
        card.key = fi_mr_key(mr);
        EQUAL(write(ends[1], &card, sizeof card), sizeof card);
        for (;;) pause();
    }
    close(ends[1]);
    EQUAL(read(ends[0], &card, sizeof card), sizeof card);
    fi_addr_t peer = insert(side, card.name);
    OK(fi_read(side->ep, &word, 4, NULL, peer, 0, card.key, NULL));
    success(side);
    OK(kill(victim, SIGSTOP));
    EQUAL(waitpid(victim, NULL, WUNTRACED), victim);
    char *large = pattern(5 * MIB, 0);
    OK(fi_trecv(side->ep, NULL, 0, NULL, peer, 0, 0, TICKET(1)));
    OK(fi_read(side->ep, &word, 4, NULL, peer, 0, card.key, TICKET(2)));
    OK(fi_write(side->ep, large, 4, NULL, peer, 0, card.key, TICKET(4)));
    OK(fi_send(side->ep, large, 5 * MIB, NULL, peer, TICKET(8)));
    OK(fi_send(side->ep, large, 1, NULL, peer, TICKET(16)));
    OK(kill(victim, SIGKILL));
    long ended = 0;
    for (int k = 0; k < 5; k++) ended += (long)failure(side, FI_ECONNRESET).op_context;
    EQUAL(ended, 31);
    OK(fi_inject(side->ep, NULL, 0, peer));
    failure(side, FI_ECONNRESET);
    EQUAL(waitpid(victim, NULL, 0), victim);
    free(large);
}

const struct test life_tests[] = {
    CASE(it_claims_only_what_it_does),
    CASE(misuse_gives_errors),
    CASE(what_was_injected_outlives_its_endpoint),
    CASE(a_closed_endpoint_fails_its_peers_operations),
    CASE(a_forked_child_that_exits_disturbs_nothing),
    CASE(signals_are_left_to_the_program),
    CASE(a_killed_peer_fails_all_that_waits_on_it),
    {NULL, NULL},
};
