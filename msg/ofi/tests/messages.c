/* Messages, tagged and not. Rank 0 sends, unless both do. */
#include "harness.h"
#include <poll.h>
#include <pthread.h>

static ssize_t tagged(struct side *side, void *into, size_t len, uint64_t tag, void *context, uint64_t flags) {
    struct iovec piece = {into, len};
    struct fi_msg_tagged message = {&piece, NULL, 1, side->peer, tag, 0, context, 0};
    return fi_trecvmsg(side->ep, &message, flags);
}

static void every_size_arrives_whether_expected_or_not(struct side *side) {
    for (size_t len = 0; len < 6 * MIB; len = 3 * len + 1)
        for (int is_expected = 0; is_expected < 2; is_expected++) {
            char *out = pattern(len, rank), *in = pattern(len, 9);
            if (is_expected) OK(fi_trecv(side->ep, in, len, NULL, side->peer, ~len, 0, TICKET(2)));
            meet();
            OK(fi_tsenddata(side->ep, out, len, NULL, len << 32, side->peer, ~len, TICKET(1)));
            for (int k = 0; k < 2; k++) {
                struct fi_cq_tagged_entry entry = success(side);
                if (entry.op_context == TICKET(1)) {
                    EQUAL(entry.flags, FI_TAGGED | FI_SEND);
                    if (!is_expected) OK(fi_trecv(side->ep, in, len, NULL, FI_ADDR_UNSPEC, 0, ~0UL, TICKET(2)));
                } else {
                    EQUAL(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
                    CHECK(entry.len == len && entry.tag == ~len && entry.data == len << 32);
                }
            }
            CHECK(has_pattern(in, len, !rank));
            free(out), free(in);
        }
}

static void injected_messages_keep_their_order_and_give_no_entry(struct side *side) {
    size_t most = side->info->tx_attr->inject_size;
    int *words = calloc(1, most + 1);
    EQUAL(fi_inject(side->ep, words, most + 1, side->peer), -FI_EMSGSIZE);
    for (int k = 0; k < 3000; k++)
        if (rank == 0) {
            words[0] = k;
            POST(side, fi_inject(side->ep, words, k % 5 ? sizeof k : most, side->peer));
        } else {
            OK(fi_recv(side->ep, words, most, NULL, FI_ADDR_UNSPEC, NULL));
            EQUAL(success(side).flags, FI_MSG | FI_RECV);
            EQUAL(words[0], k);
        }
    free(words);
}

static void a_long_message_is_truncated(struct side *side) {
    for (size_t len = 20; len < 3 * MIB; len *= 300) {
        char *bytes = pattern(len, rank);
        if (rank == 0) {
            OK(fi_tsend(side->ep, bytes, len, NULL, side->peer, 5, NULL));
            success(side);
        } else {
            char last = bytes[len - 7];
            OK(fi_trecv(side->ep, bytes, len - 7, NULL, side->peer, 5, 0, TICKET(3)));
            struct fi_cq_err_entry entry = failure(side, FI_ETRUNC);
            CHECK(entry.op_context == TICKET(3) && entry.len == len - 7 && entry.olen == 7 && entry.tag == 5);
            CHECK(has_pattern(bytes, len - 7, 0) && bytes[len - 7] == last);
        }
        free(bytes);
    }
}

static void pieces_are_gathered_and_scattered(struct side *side) {
    char first[3] = "ab", rest[9] = "cdefg";
    if (rank == 0) {
        OK(fi_sendv(side->ep, (struct iovec[]){{first, 2}, {NULL, 0}, {rest, 6}}, NULL, 3, side->peer, NULL));
        success(side);
    } else {
        OK(fi_recvv(side->ep, (struct iovec[]){{first, 3}, {rest, 9}}, NULL, 2, side->peer, NULL));
        CHECK(success(side).len == 8 && memcmp(first, "abc", 3) == 0 && strcmp(rest, "defg") == 0);
    }
    EQUAL(fi_sendv(side->ep, (struct iovec[5]){{0}}, NULL, 5, side->peer, NULL), -FI_EINVAL);
}

static void peeks_claim_and_discard(struct side *side) {
    struct fi_context claim;
    char word[4];
    OK(tagged(side, NULL, 0, 1, TICKET(1), FI_PEEK));
    EQUAL(failure(side, FI_ENOMSG).op_context, TICKET(1));
    meet();
    if (rank == 0) {
        const char *words[] = {"one", "two", "six", "ten"};
        for (int k = 0; k < 4; k++) OK(fi_tinjectdata(side->ep, words[k], 4, k, side->peer, 1));
        OK(fi_tinject(side->ep, NULL, 0, side->peer, 2));
        return;
    }
    OK(tagged(side, NULL, 0, 2, NULL, 0));
    success(side);
    uint64_t steps[] = {0, FI_CLAIM, FI_DISCARD};
    for (int k = 0; k < 3; k++) {
        OK(tagged(side, NULL, 0, 1, &claim, FI_PEEK | steps[k]));
        struct fi_cq_tagged_entry entry = success(side);
        CHECK(entry.len == 4 && entry.data == (uint64_t)k / 2);
    }
    OK(tagged(side, word, 4, 1, NULL, 0));
    CHECK(success(side).data == 2 && strcmp(word, "six") == 0);
    OK(tagged(side, word, 4, 1, &claim, FI_CLAIM));
    CHECK(success(side).op_context == &claim && strcmp(word, "one") == 0);
    EQUAL(tagged(side, word, 4, 1, &claim, FI_CLAIM), -FI_EINVAL);
    OK(tagged(side, NULL, 0, 1, &claim, FI_PEEK | FI_CLAIM));
    EQUAL(success(side).data, 3);
    OK(tagged(side, NULL, 0, 1, &claim, FI_CLAIM | FI_DISCARD));
    success(side);
    OK(tagged(side, NULL, 0, 1, NULL, FI_PEEK));
    failure(side, FI_ENOMSG);
}

static void a_cancelled_receive_leaves_its_message_to_the_next(struct side *side) {
    int words[2] = {0, 0};
    for (int k = 0; k < 2; k++) OK(tagged(side, words + k, 4, 1, words + k, 0));
    OK(fi_cancel(&side->ep->fid, words));
    EQUAL(failure(side, FI_ECANCELED).op_context, words);
    meet();
    OK(fi_tinject(side->ep, &(int){8}, 4, side->peer, 1));
    CHECK(success(side).op_context == words + 1 && words[0] == 0 && words[1] == 8);
    OK(fi_cancel(&side->ep->fid, words + 1));
}

static void one_buffer_takes_many_messages(struct side *side) {
    char buffers[2][100];
    if (rank == 0) {
        for (char k = 0; k < 4; k++) OK(fi_inject(side->ep, (char[24]){k}, 24, side->peer));
        return;
    }
    OK(fi_setopt(&side->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){32}, sizeof(size_t)));
    for (int k = 0; k < 2; k++) {
        struct fi_msg message = {&(struct iovec){buffers[k], 100}, NULL, 1, FI_ADDR_UNSPEC, buffers[k], 0};
        OK(fi_recvmsg(side->ep, &message, FI_MULTI_RECV));
    }
    for (int k = 0; k < 4; k++) {
        struct fi_cq_tagged_entry entry = success(side);
        CHECK(entry.buf == buffers[k / 3] + k % 3 * 24 && entry.len == 24 && *(char *)entry.buf == k);
        if (k == 2) EQUAL(success(side).flags, FI_MULTI_RECV);
    }
    OK(fi_cancel(&side->ep->fid, buffers[1]));
    CHECK(failure(side, FI_ECANCELED).flags & FI_MULTI_RECV);
}

static void a_directed_receive_tells_apart_the_endpoints_of_one_process(struct side *side) {
    struct side second;
    char name[FI_NAME_MAX];
    open_side(&second, hints(), 0, FI_WAIT_UNSPEC);
    swap_names(&second, name);
    fi_addr_t senders[4] = {side->peer, insert(side, name)}, from;
    swap_names(side, name);
    OK(fi_tinject(second.ep, &(int){1}, 4, insert(&second, name), 0));
    OK(fi_tinject(side->ep, &(int){0}, 4, side->peer, 0));
    /* Also from its neighbour in this process, and from itself. */
    OK(fi_getname(&second.ep->fid, name, &(size_t){sizeof name}));
    senders[2] = insert(side, name);
    OK(fi_getname(&side->ep->fid, name, &(size_t){sizeof name}));
    senders[3] = insert(side, name);
    OK(fi_tinject(second.ep, &(int){2}, 4, insert(&second, name), 0));
    OK(fi_tinject(side->ep, &(int){3}, 4, senders[3], 0));
    for (int k = 3, word; k >= 0; k--) {
        OK(fi_trecv(side->ep, &word, 4, NULL, senders[k], 0, 0, NULL));
        EQUAL(fi_cq_sreadfrom(side->cq, &(struct fi_cq_tagged_entry){0}, 1, &from, NULL, -1), 1);
        CHECK(word == k && from == senders[k]);
    }
    meet();
    close_side(&second);
}

static void a_sender_need_not_be_inserted(struct side *side) {
    fi_addr_t from;
    if (rank == 1) OK(fi_av_remove(side->av, &side->peer, 1, 0));
    meet();
    if (rank == 0) {
        struct fi_msg message = {&(struct iovec){"hi", 3}, NULL, 1, side->peer, TICKET(4), 0};
        OK(fi_sendmsg(side->ep, &message, FI_DELIVERY_COMPLETE));
        EQUAL(success(side).op_context, TICKET(4));
        return;
    }
    EQUAL(fi_inject(side->ep, NULL, 0, side->peer), -FI_EINVAL);
    char word[3];
    OK(fi_recv(side->ep, word, 3, NULL, FI_ADDR_UNSPEC, NULL));
    EQUAL(fi_cq_sreadfrom(side->cq, &(struct fi_cq_tagged_entry){0}, 1, &from, NULL, -1), 1);
    CHECK(from == FI_ADDR_NOTAVAIL && strcmp(word, "hi") == 0);
}

static void a_full_receiver_holds_its_sender_back(struct side *unused) {
    enum { COUNT = 24, LEN = 3 * MIB };
    struct side side;
    open_small_side(&side);
    char *bytes = pattern(LEN, rank);
    if (rank == 0) {
        for (int k = 0; k < COUNT; k++) OK(fi_tsend(side.ep, bytes, k % 2 ? 8 : LEN, NULL, side.peer, k, NULL));
        int ended = 0;
        while (fi_cq_sread(side.cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 200) == 1) ended++;
        CHECK(ended < COUNT);
        meet();
        while (ended++ < COUNT) success(&side);
    } else {
        meet();
        for (int k = 0; k < COUNT; k++) {
            OK(fi_trecv(side.ep, bytes, LEN, NULL, side.peer, 0, ~0UL, NULL));
            EQUAL(success(&side).tag, k);
        }
        CHECK(has_pattern(bytes, LEN, 0));
    }
    free(bytes);
    meet();
    close_side(&side);
}

static void what_is_awaited_passes_what_a_full_receiver_has_refused(struct side *unused) {
    enum { LEN = 9 * MIB, SMALL = 9000 };
    struct side side;
    struct fid_mr *mr;
    struct fi_context claim;
    int word = 0;
    open_small_side(&side);
    uint64_t key = swap_keys(&side, &word, 4, BOTH_WAYS, &mr);
    char *bytes = pattern(LEN, rank);
    if (rank == 0) {
        for (int k = 1; k <= 4; k++) OK(fi_tsenddata(side.ep, bytes, LEN, NULL, k, side.peer, k, NULL));
        for (int k = 0; k < SMALL; k++) POST(&side, fi_tinject(side.ep, bytes, 1024, side.peer, 5));
        POST(&side, fi_inject(side.ep, NULL, 0, side.peer));
        POST(&side, fi_tinject(side.ep, NULL, 0, side.peer, 6));
        POST(&side, fi_send(side.ep, bytes, LEN, NULL, side.peer, NULL));
        POST(&side, fi_write(side.ep, &(int){7}, 4, NULL, side.peer, 0, key, TICKET(1)));
        EQUAL(success(&side).op_context, TICKET(1));
        meet();
        for (int k = 0; k < 5; k++) success(&side);
    } else {
        OK(fi_recv(side.ep, NULL, 0, NULL, side.peer, NULL));
        OK(tagged(&side, NULL, 0, 6, NULL, 0));
        for (int k = 0; k < 2; k++) success(&side);
        meet();
        EQUAL(word, 7);
        uint64_t steps[] = {0, FI_CLAIM, FI_DISCARD};
        for (int k = 1; k <= 3; k++) {
            OK(tagged(&side, NULL, 0, k, &claim, FI_PEEK | steps[k - 1]));
            struct fi_cq_tagged_entry entry = success(&side);
            CHECK(entry.len == LEN && entry.data == (uint64_t)k);
        }
        OK(fi_recv(side.ep, bytes, LEN, NULL, side.peer, NULL));
        EQUAL(success(&side).len, LEN);
        for (int k = 1; k <= 2; k++) {
            memset(bytes, 0, LEN);
            OK(tagged(&side, bytes, LEN, k, &claim, k == 2 ? FI_CLAIM : 0));
            CHECK(success(&side).data == (uint64_t)k && has_pattern(bytes, LEN, 0));
        }
        OK(tagged(&side, bytes, 100, 4, NULL, 0));
        EQUAL(failure(&side, FI_ETRUNC).olen, LEN - 100);
        EQUAL(failed_source, fi_version() >= FI_VERSION(1, 20) ? side.peer : 12345);
        for (int k = 0; k < SMALL; k++) {
            OK(tagged(&side, bytes, LEN, 5, NULL, 0));
            EQUAL(success(&side).len, 1024);
        }
    }
    meet();
    free(bytes);
    OK(fi_close(&mr->fid));
    close_side(&side);
}

static void a_peek_after_each_send_finds_its_message(struct side *unused) {
    struct side side;
    struct fi_info *asked = hints();
    asked->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    open_side(&side, asked, 0, FI_WAIT_UNSPEC);
    introduce(&side);
    OK(fi_tinject(side.ep, NULL, 0, side.peer, 1));
    OK(fi_tinject(side.ep, NULL, 0, side.peer, 2));
    OK(tagged(&side, NULL, 0, 2, NULL, 0));
    success(&side);
    for (int round = 0; round < 2; round++) {
        OK(fi_tinject(side.ep, NULL, 0, side.peer, 3));
        struct fi_msg_tagged peek = {.addr = FI_ADDR_UNSPEC, .tag = 1};
        OK(fi_trecvmsg(side.ep, &peek, FI_PEEK));
        if (round == 0) failure(&side, FI_ENOMSG);
        else success(&side);
        peek.tag = 4;
        OK(fi_trecvmsg(side.ep, &peek, FI_PEEK));
        failure(&side, FI_ENOMSG);
    }
    meet();
    close_side(&side);
}

static void selective_queues_and_descriptors(struct side *unused) {
    struct side side;
    struct pollfd readable = {.events = POLLIN};
    struct fi_cq_tagged_entry entry;
    int word = 0;
    open_side(&side, hints(), FI_SELECTIVE_COMPLETION, FI_WAIT_FD);
    introduce(&side);
    OK(fi_control(&side.cq->fid, FI_GETWAIT, &readable.fd));
    OK(tagged(&side, NULL, 0, 1, TICKET(1), 0));
    OK(tagged(&side, &word, 4, 2, TICKET(2), FI_COMPLETION));
    OK(fi_trywait(side.fabric, &(struct fid *){&side.cq->fid}, 1));
    EQUAL(poll(&readable, 1, 0), 0);
    meet();
    OK(fi_tsend(side.ep, NULL, 0, NULL, side.peer, 1, NULL));
    OK(fi_tinject(side.ep, &(int){6}, 4, side.peer, 2));
    EQUAL(poll(&readable, 1, -1), 1);
    CHECK(fi_cq_read(side.cq, &entry, 1) == 1 && entry.op_context == TICKET(2) && word == 6);
    EQUAL(fi_cq_sread(side.cq, &entry, 1, NULL, 5), -FI_EAGAIN);
    OK(fi_cq_signal(side.cq));
    EQUAL(fi_cq_sread(side.cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    meet();
    close_side(&side);
}

enum { THREADS = 4, ROUNDS = 200 };
static _Atomic int started;

/* Any thread may read another's entry, whose context is then a flag for that one. */
static void *exchange(void *shared) {
    struct side *side = shared;
    uint64_t tag = started++;
    for (int k = 0, word; k < ROUNDS; k++) {
        _Atomic int has_arrived = 0;
        struct fi_cq_tagged_entry entry;
        OK(fi_trecv(side->ep, &word, 4, NULL, side->peer, tag, 0, (void *)&has_arrived));
        POST(side, fi_tinject(side->ep, &k, 4, side->peer, tag));
        while (!has_arrived)
            if (fi_cq_read(side->cq, &entry, 1) == 1) *(_Atomic int *)entry.op_context = 1;
        EQUAL(word, k);
    }
    return NULL;
}

static void threads_share_an_endpoint(struct side *side) {
    pthread_t threads[THREADS];
    for (int k = 0; k < THREADS; k++) OK(pthread_create(threads + k, NULL, exchange, side));
    for (int k = 0; k < THREADS; k++) OK(pthread_join(threads[k], NULL));
}

const struct test message_tests[] = {
    CASE(a_sender_need_not_be_inserted),
    CASE(every_size_arrives_whether_expected_or_not),
    CASE(injected_messages_keep_their_order_and_give_no_entry),
    CASE(a_long_message_is_truncated),
    CASE(pieces_are_gathered_and_scattered),
    CASE(peeks_claim_and_discard),
    CASE(a_cancelled_receive_leaves_its_message_to_the_next),
    CASE(one_buffer_takes_many_messages),
    CASE(a_directed_receive_tells_apart_the_endpoints_of_one_process),
    CASE(a_full_receiver_holds_its_sender_back),
    CASE(what_is_awaited_passes_what_a_full_receiver_has_refused),
    CASE(a_peek_after_each_send_finds_its_message),
    CASE(selective_queues_and_descriptors),
    CASE(threads_share_an_endpoint),
    {NULL, NULL},
};
