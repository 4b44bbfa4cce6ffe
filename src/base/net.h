/* TCP and local sockets. Every descriptor made here is non-blocking and close-on-exec. */
#ifndef TUTTI_BASE_NET_H
#define TUTTI_BASE_NET_H

#include "base/address.h"
#include "base/clock.h"

#include <sys/un.h>

/* Listens on the first free port from `low` to `high`, where 0 lets the system pick. An empty
 * host means every interface, in IPv4 and IPv6. On failure errno holds the cause. */
TUTTI_MUST_USE tutti_status tutti_listen(const char *host, int low, int high, int *fd, int *port);

/* What ends a wait early. */
typedef struct {
    int64_t deadline_ms; /* INT64_MAX for none */
    bool (*cancelled)(const void *context);
    const void *context;
    tutti_awake_clock *clock; /* that the deadline is on; NULL for tutti_now_ms */
} tutti_patience;

int64_t tutti_patience_left_ms(const tutti_patience *patience);

/* Waits for poll `events`. False, with errno ETIMEDOUT or ECANCELED, once patience runs out. */
bool tutti_await_fd(int fd, short events, const tutti_patience *patience);

/* Tries each address of `host` once. */
TUTTI_MUST_USE tutti_status tutti_dial(const char *host, int port, const tutti_patience *patience,
                                       int *fd);

/* The two ends of a connection. */
TUTTI_MUST_USE tutti_status tutti_socket_ends(int fd, tutti_address *near, tutti_address *far);

/* For a socket that another library owns. The search returns -1 if this process has none. */
bool tutti_socket_leads_to(int fd, const tutti_endpoint *far);
int tutti_find_socket_to(const tutti_endpoint *far);

void tutti_send_without_delay(int fd);

/* Ends a connection or a listener even if a forked child still holds it, and closes *fd. */
void tutti_hang_up(int *fd);

/* Takes a waiting connection, or returns -1 with errno EAGAIN if there is none for now. */
int tutti_accept(int listener);

/* An abstract name needs no file, and ends with its process. A long one is cut. */
socklen_t tutti_abstract_address(const char *name, struct sockaddr_un *address);
/* Whether that user runs the other end of a local connection. */
bool tutti_peer_runs_as(int fd, uid_t user);

/* A connection's end in words. `error` is an errno, or 0 for the end of the stream. */
const char *tutti_why_connection_ended(int error);

static inline bool tutti_would_block(int error)
{
    return error == EAGAIN || error == EINTR;
}

#endif
