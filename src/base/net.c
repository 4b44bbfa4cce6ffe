#include "base/net.h"

#include "base/thread.h"

#include <dirent.h>
#include <netinet/tcp.h>
#include <string.h>

enum { CANCEL_CHECK_MS = 50, DIAL_SHARE_MS = 2000, LISTEN_BACKLOG = 65535 };

static int open_tcp_socket(int family)
{
    const int on = 1;
    const int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* On dialling sockets too: a port that one of them leaves in TIME_WAIT stays free to bind. */
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    return fd;
}

static int listen_at(tutti_address *address)
{
    const int off = 0;
    socklen_t length = tutti_address_length(address);
    int fd = open_tcp_socket(address->any.sa_family);
    if (fd < 0)
        return -1;
    if ((address->any.sa_family == AF_INET6 &&
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off) != 0) ||
        bind(fd, &address->any, length) != 0 || listen(fd, LISTEN_BACKLOG) != 0 ||
        getsockname(fd, &address->any, &length) != 0)
        tutti_close(&fd);
    return fd;
}

tutti_status tutti_listen(const char *host, int low, int high, int *fd, int *port)
{
    tutti_address_list list = {.count = 2};
    list.items[0].v6 = (struct sockaddr_in6){.sin6_family = AF_INET6};
    list.items[1].v4 = (struct sockaddr_in){.sin_family = AF_INET};
    if (*host && tutti_resolve(host, 0, &list) != TUTTI_OK) {
        errno = EADDRNOTAVAIL;
        return TUTTI_FAIL(TUTTI_ERR_NETWORK, "cannot listen: %s", tutti_last_error());
    }
    for (int i = 0; i < list.count; i++) {
        for (int candidate = low; candidate <= high; candidate++) {
            tutti_address_set_port(&list.items[i], candidate);
            *fd = listen_at(&list.items[i]);
            if (*fd >= 0) {
                *port = tutti_address_port(&list.items[i]);
                return TUTTI_OK;
            }
            if (errno != EADDRINUSE)
                break;
        }
        if (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)
            break;
    }
    const tutti_phrase where = tutti_describe_endpoint(host, low);
    if (low == high)
        return TUTTI_FAIL_ERRNO("cannot listen on %s", where.text);
    return TUTTI_FAIL_ERRNO("cannot listen on any port of %s-%d", where.text, high);
}

int64_t tutti_patience_left_ms(const tutti_patience *patience)
{
    if (!patience->clock)
        return patience->deadline_ms - tutti_now_ms();
    tutti_advance_clock(patience->clock);
    return patience->deadline_ms - patience->clock->now_ms;
}

bool tutti_await_fd(int fd, short events, const tutti_patience *patience)
{
    for (;;) {
        const int64_t left_ms = tutti_patience_left_ms(patience);
        const int64_t wait_ms = left_ms > CANCEL_CHECK_MS ? CANCEL_CHECK_MS : left_ms;
        struct pollfd watched = {.fd = fd, .events = events};
        if (poll(&watched, 1, wait_ms > 0 ? (int)wait_ms : 0) > 0)
            return true;
        errno = left_ms <= 0 ? ETIMEDOUT : ECANCELED;
        if (left_ms <= 0 || (patience->cancelled && patience->cancelled(patience->context)))
            return false;
    }
}

static bool finish_connecting(int fd, const tutti_address *target, const tutti_patience *patience)
{
    if (connect(fd, &target->any, tutti_address_length(target)) != 0 && errno != EINPROGRESS)
        return false;
    int error = 0;
    socklen_t length = sizeof error;
    if (!tutti_await_fd(fd, POLLOUT, patience) ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) != 0)
        return false;
    /* Dialling a free local port again and again ends with TCP connecting a socket to itself. */
    tutti_address near;
    tutti_address far;
    if (error == 0 && tutti_socket_ends(fd, &near, &far) == TUTTI_OK &&
        !memcmp(&near, &far, tutti_address_length(&near)))
        error = ECONNREFUSED;
    errno = error;
    return error == 0;
}

tutti_status tutti_dial(const char *host, int port, const tutti_patience *patience, int *fd)
{
    tutti_address_list list;
    *fd = -1;
    errno = 0;
    TUTTI_TRY(tutti_resolve(host, port, &list));
    for (int i = 0; i < list.count; i++) {
        /* An address that drops packets must leave time for the next. */
        tutti_patience share = *patience;
        const int64_t left_ms = tutti_patience_left_ms(patience);
        if (i + 1 < list.count && left_ms > DIAL_SHARE_MS)
            share.deadline_ms -= left_ms - DIAL_SHARE_MS;
        *fd = open_tcp_socket(list.items[i].any.sa_family);
        if (*fd >= 0 && finish_connecting(*fd, &list.items[i], &share)) {
            tutti_send_without_delay(*fd);
            return TUTTI_OK;
        }
        tutti_close(fd);
    }
    return TUTTI_FAIL_ERRNO("cannot connect to %s", tutti_describe_endpoint(host, port).text);
}

tutti_status tutti_socket_ends(int fd, tutti_address *near, tutti_address *far)
{
    socklen_t near_length = sizeof *near;
    socklen_t far_length = sizeof *far;
    memset(near, 0, sizeof *near);
    memset(far, 0, sizeof *far);
    if (getsockname(fd, &near->any, &near_length) != 0 ||
        getpeername(fd, &far->any, &far_length) != 0)
        return TUTTI_FAIL_ERRNO("cannot read a connection's addresses");
    return TUTTI_OK;
}

bool tutti_socket_leads_to(int fd, const tutti_endpoint *far)
{
    tutti_address peer = {.any = {.sa_family = AF_UNSPEC}};
    socklen_t length = sizeof peer;
    return getpeername(fd, &peer.any, &length) == 0 &&
           (peer.any.sa_family == AF_INET || peer.any.sa_family == AF_INET6) &&
           tutti_address_port(&peer) == far->port &&
           !strcmp(tutti_address_host(&peer).text, far->host);
}

int tutti_find_socket_to(const tutti_endpoint *far)
{
    int found = -1;
    int64_t fd;
    DIR *descriptors = opendir("/proc/self/fd");
    for (const struct dirent *entry; found < 0 && descriptors && (entry = readdir(descriptors));)
        if (tutti_parse_whole(entry->d_name, INT32_MAX, &fd) && tutti_socket_leads_to((int)fd, far))
            found = (int)fd;
    if (descriptors)
        closedir(descriptors);
    return found;
}

void tutti_send_without_delay(int fd)
{
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void tutti_hang_up(int *fd)
{
    if (*fd >= 0)
        shutdown(*fd, SHUT_RDWR);
    tutti_close(fd);
}

int tutti_accept(int listener)
{
    const int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    /* Any other error belongs to one connection that is already gone. */
    if (fd < 0 && errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS)
        errno = EAGAIN;
    return fd;
}

const char *tutti_why_connection_ended(int error)
{
    switch (error) {
    case 0:
    case EPIPE:
        return "connection closed";
    case ECONNRESET:
        return "connection reset";
    case EPROTO:
        return "it sent a malformed message";
    case ENOBUFS:
        return "it does not read its messages";
    default:
        return strerror(error);
    }
}

socklen_t tutti_abstract_address(const char *name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    tutti_append(address->sun_path + 1, sizeof address->sun_path - 1, "%s", name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1));
}

bool tutti_peer_runs_as(int fd, uid_t user)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == user;
}
