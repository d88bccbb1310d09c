#include "../check.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

int initialised = 42;
static char zeroed[3 << 20];
static const int constant[] = {7, 8};
static int set_early, handled;

static void in_child(void) { handled = 1; }

__attribute__((constructor)) static void early(void) {
    set_early = 5;
    pthread_atfork(NULL, NULL, in_child);
}

/* The child has the values of the moment of the fork, and neither sees the other's later stores. */
static void forking(void) {
    int status, ends[2];
    char go;
    CHECK(pipe(ends) == 0);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        int is_right = read(ends[0], &go, 1) == 1 && initialised == 42 && handled && zeroed[0] == 0;
        set_early = zeroed[1] = 9;
        if (fork() == 0) _exit(set_early);
        exit(!is_right || wait(&status) < 0 || WEXITSTATUS(status) != 9);
    }
    initialised = zeroed[0] = 1;
    CHECK(write(ends[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(set_early == 5 && zeroed[1] == 0 && !handled);
    close(ends[0]), close(ends[1]);
}

void test_variables(void) {
    char *last = &zeroed[sizeof zeroed - 1];
    CHECK(shmem_int_g(&initialised, NEXT) == 42 && shmem_int_g(&set_early, NEXT) == 5);
    CHECK(shmem_int_g(&constant[1], NEXT) == 8 && shmem_addr_accessible(constant, NEXT));
    CHECK(shmem_addr_accessible(last, NEXT) && shmem_ptr(last, ME) == last);
    shmem_barrier_all();
    forking();
    shmem_char_p(last, ME + 1, NEXT);
    shmem_barrier_all();
    CHECK(*last == PREVIOUS + 1 && shmem_int_g(&initialised, NEXT) == 1);
    /* Where PEs share memory, a variable is mapped as a block is. */
    if (shmem_team_translate_pe(SHMEM_TEAM_WORLD, NEXT, SHMEM_TEAM_SHARED) >= 0)
        CHECK(*(char *)shmem_ptr(last, NEXT) == ME + 1);
}
