/* Threads, wake-ups and descriptors, as a guest in someone else's process. */
#ifndef TUTTI_BASE_THREAD_H
#define TUTTI_BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

typedef struct {
    pthread_t handle;
    bool started;
} tutti_thread;

/* The new thread blocks all signals, and its stack does not depend on the host's default. */
TUTTI_MUST_USE tutti_status tutti_thread_start(tutti_thread *thread, void *(*body)(void *),
                                               void *argument);
void tutti_thread_join(tutti_thread *thread);

void tutti_block_signals(sigset_t *before);
void tutti_restore_signals(const sigset_t *before);

/* A bell is a descriptor that one thread polls and any thread, or a signal handler, rings. */
TUTTI_MUST_USE tutti_status tutti_bell_open(int *bell);
void tutti_bell_ring(int bell);
void tutti_bell_silence(int bell);

/* Closes *fd unless it is -1, sets it to -1, and leaves errno as it is. */
void tutti_close(int *fd);

/* Plugs closed standard streams, so that no socket of ours takes their number and then receives
 * what the host prints. */
void tutti_reserve_standard_streams(void);

/* A number that differs between a process and the children that it forks later. */
unsigned tutti_fork_generation(void);
TUTTI_MUST_USE tutti_status tutti_watch_forks(void);

TUTTI_MUST_USE tutti_status tutti_random_bytes(void *out, size_t nbytes);

#endif
