/* Forks while an allocator's handlers have it locked, and again in an exit handler. */
#include "check.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static __thread int is_locked;
static int variable = 1, me, pes;

static void lock(void) { is_locked = 1; }
static void unlock(void) { is_locked = 0; }

/* It ends the process where a real allocator would wait for itself. */
static void enter(void) {
    if (is_locked) _exit(4);
}

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), __libc_free(void *);
void *malloc(size_t size) { return enter(), __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return enter(), __libc_calloc(count, size); }
void *realloc(void *block, size_t size) { return enter(), __libc_realloc(block, size); }
void free(void *block) { enter(), __libc_free(block); }

static void *forks(void *unused) {
    for (int nth = 0; nth < 5; nth++) {
        int status;
        pid_t child = fork();
        if (child == 0) _exit(variable++ != 1);
        CHECK(waitpid(child, &status, 0) == child && status == 0 && variable == 1);
    }
    return unused;
}

static void at_exit(void) {
    forks(NULL);
    printf("PE %d of %d passed\n", me, pes);
}

int main(void) {
    pthread_t other;
    pthread_atfork(lock, unlock, unlock);
    shmem_init();
    me = ME, pes = PES;
    CHECK(!pthread_create(&other, NULL, forks, NULL));
    forks(NULL);
    pthread_join(other, NULL);
    atexit(at_exit);
    shmem_finalize();
}
