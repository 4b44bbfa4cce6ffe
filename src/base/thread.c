#include "base/thread.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

enum { THREAD_STACK_BYTES = 8 << 20 }; /* address space only; the host's thread-locals share it */

tutti_status tutti_thread_start(tutti_thread *thread, void *(*body)(void *), void *argument)
{
    pthread_attr_t attributes;
    sigset_t before;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    tutti_block_signals(&before);
    const int error = pthread_create(&thread->handle, &attributes, body, argument);
    tutti_restore_signals(&before);
    pthread_attr_destroy(&attributes);
    thread->started = error == 0;
    if (thread->started)
        return TUTTI_OK;
    errno = error;
    tutti_set_system_error("cannot start a thread");
    return TUTTI_ERR_MEMORY;
}

void tutti_thread_join(tutti_thread *thread)
{
    if (thread->started)
        pthread_join(thread->handle, NULL);
    thread->started = false;
}

void tutti_block_signals(sigset_t *before)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, before);
}

void tutti_restore_signals(const sigset_t *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

tutti_status tutti_bell_open(int *bell)
{
    *bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return *bell >= 0 ? TUTTI_OK : TUTTI_FAIL_ERRNO("cannot open an eventfd");
}

void tutti_bell_ring(int bell)
{
    const uint64_t once = 1;
    /* This fails only when the counter is full, and then the bell is ringing. */
    const ssize_t written = write(bell, &once, sizeof once);
    (void)written;
}

void tutti_bell_silence(int bell)
{
    uint64_t rings;
    const ssize_t got = read(bell, &rings, sizeof rings);
    (void)got;
}

void tutti_close(int *fd)
{
    const int error = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = error;
}

void tutti_reserve_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
        if (fcntl(stream, F_GETFD) >= 0)
            continue;
        /* Opened the wrong way round, it still fails with EBADF as the closed stream did. */
        int plug = open("/dev/null", (stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
        if (plug > STDERR_FILENO)
            tutti_close(&plug);
    }
}

static atomic_uint forks_survived;

static void count_fork_in_child(void)
{
    atomic_fetch_add(&forks_survived, 1);
}

unsigned tutti_fork_generation(void)
{
    return atomic_load_explicit(&forks_survived, memory_order_relaxed);
}

tutti_status tutti_watch_forks(void)
{
    /* Two threads may both register, which only makes the number grow faster. */
    static atomic_bool watching;
    if (!atomic_load(&watching) && pthread_atfork(NULL, NULL, count_fork_in_child) != 0)
        return TUTTI_OUT_OF_MEMORY();
    atomic_store(&watching, true);
    return TUTTI_OK;
}

tutti_status tutti_random_bytes(void *out, size_t nbytes)
{
    ssize_t got;
    do
        got = getrandom(out, nbytes, 0);
    while (got < 0 && errno == EINTR);
    return got == (ssize_t)nbytes ? TUTTI_OK : TUTTI_FAIL_ERRNO("cannot get random bytes");
}
