#include "socket/links/hello.h"

#include "base/clock.h"
#include "base/net.h"

enum { DIAL_ATTEMPTS = 5, REDIAL_PAUSE_MS = 20, LEAST_PATIENCE_MS = 1000 };

static bool say_hello(const tutti_mesh *mesh, int peer, int fd, int memory)
{
    tutti_hello hello = {tutti_preamble_of(TUTTI_ROLE_LINK), mesh->roster.nonce,
                         (uint32_t)mesh->rank, (uint32_t)peer};
    tutti_enclosure enclosure = {.header = {.cmsg_len = CMSG_LEN(sizeof memory),
                                            .cmsg_level = SOL_SOCKET,
                                            .cmsg_type = SCM_RIGHTS}};
    memcpy(enclosure.bytes + CMSG_LEN(0), &memory, sizeof memory);
    struct msghdr message = {.msg_iov = &(struct iovec){&hello, sizeof hello}, .msg_iovlen = 1};
    if (memory >= 0) {
        message.msg_control = &enclosure;
        message.msg_controllen = sizeof enclosure;
    }
    return sendmsg(fd, &message, MSG_NOSIGNAL) == sizeof hello;
}

/* On failure errno is ETIMEDOUT if the peer may yet take the link. */
static tutti_status shake_hands(const tutti_mesh *mesh, int peer, int fd, int memory,
                                const tutti_patience *patience)
{
    tutti_preamble answer;
    if (!say_hello(mesh, peer, fd, memory))
        return TUTTI_FAIL_ERRNO("the greeting failed");
    for (size_t have = 0; have < sizeof answer;) {
        if (!tutti_await_fd(fd, POLLIN, patience))
            return TUTTI_FAIL_ERRNO("no answer");
        const ssize_t got = recv(fd, (uint8_t *)&answer + have, sizeof answer - have, 0);
        if (got == 0 || (got < 0 && !tutti_would_block(errno))) {
            errno = ECONNRESET;
            return TUTTI_FAIL(TUTTI_ERR_NETWORK, "what listens there turned this rank away");
        }
        have += got > 0 ? (size_t)got : 0;
    }
    errno = EPROTO;
    if (!tutti_preamble_has_role(&answer, TUTTI_ROLE_LINK))
        return TUTTI_FAIL(TUTTI_ERR_NETWORK, "what listens there is not a rank");
    return TUTTI_OK;
}

static tutti_status connect_locally(int fd, const tutti_mesh *mesh, int peer,
                                    const tutti_patience *patience)
{
    struct sockaddr_un local;
    const socklen_t length = tutti_local_address(tutti_site_of(&mesh->roster, peer)->address,
                                                 mesh->roster.seats[peer].port, &local);
    while (connect(fd, (const struct sockaddr *)&local, length) != 0) {
        if (errno != EAGAIN || tutti_patience_left_ms(patience) <= 0 ||
            patience->cancelled(patience->context))
            return TUTTI_FAIL_ERRNO("its local socket is out of reach, as between containers");
        tutti_nap_ms(1); /* its backlog is full */
    }
    errno = EPERM;
    return tutti_peer_runs_as(fd, geteuid())
               ? TUTTI_OK
               : TUTTI_FAIL(TUTTI_ERR_NETWORK, "it runs as another user");
}

static tutti_status dial_shared_memory(const tutti_mesh *mesh, int peer, size_t ring_bytes,
                                       const tutti_patience *patience, tutti_link **link)
{
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return TUTTI_FAIL_ERRNO("cannot open a socket");
    *link = tutti_link_new(fd);
    if (!*link)
        return TUTTI_OUT_OF_MEMORY();
    int memory = -1;
    tutti_status status = connect_locally(fd, mesh, peer, patience);
    if (status == TUTTI_OK)
        status = tutti_segment_create(ring_bytes, &memory);
    if (status == TUTTI_OK)
        status = tutti_segment_map(*link, memory, ring_bytes, true);
    if (status == TUTTI_OK)
        status = shake_hands(mesh, peer, fd, memory, patience);
    tutti_close(&memory);
    return status;
}

static tutti_status dial_tcp(const tutti_mesh *mesh, int peer, const tutti_patience *patience,
                             tutti_link **link)
{
    const char *address = tutti_site_of(&mesh->roster, peer)->address;
    const char *host = *address ? address : mesh->tracker_host.text;
    const int port = mesh->roster.seats[peer].port;
    int fd;
    TUTTI_TRY(tutti_dial(host, port, patience, &fd));
    *link = tutti_link_new(fd);
    if (!*link)
        return TUTTI_OUT_OF_MEMORY();
    tutti_tcp_tune(mesh, fd, peer);
    const tutti_status status = shake_hands(mesh, peer, fd, -1, patience);
    const int error = errno;
    if (status != TUTTI_OK)
        tutti_set_error("%s: %s", tutti_describe_endpoint(host, port).text, tutti_last_error());
    errno = error;
    return status;
}

static void log_link_choice(const tutti_mesh *mesh, int peer, size_t ring_bytes)
{
    const tutti_site *own = tutti_site_of(&mesh->roster, mesh->rank);
    const tutti_site *other = tutti_site_of(&mesh->roster, peer);
    const tutti_verbosity verbosity = mesh->session->verbosity;
    if (ring_bytes > 0 || !own->shm || strcmp(own->name, other->name) != 0)
        tutti_log(verbosity, TUTTI_LOG_DEBUG, "rank %d dials rank %d through %s",
                  tutti_job_rank(mesh->group, mesh->rank), tutti_job_rank(mesh->group, peer),
                  ring_bytes > 0 ? "shared memory" : "TCP");
    else
        tutti_log(verbosity, TUTTI_LOG_INFO,
                  "rank %d uses TCP, not shared memory, to reach rank %d: %s",
                  tutti_job_rank(mesh->group, mesh->rank), tutti_job_rank(mesh->group, peer),
                  !other->shm    ? "that rank has none"
                  : own != other ? "it has another address, as in another container"
                                 : "this host has too many ranks for the memory budget");
}

/* Returns the errno of the failure, or 0. */
static int try_to_dial(const tutti_mesh *mesh, int peer, size_t ring_bytes,
                       const tutti_patience *patience)
{
    tutti_link *link = NULL;
    errno = 0;
    const tutti_status status = ring_bytes > 0
                                    ? dial_shared_memory(mesh, peer, ring_bytes, patience, &link)
                                    : dial_tcp(mesh, peer, patience, &link);
    const int error = status == TUTTI_ERR_MEMORY || errno == 0
                          ? (status == TUTTI_ERR_MEMORY ? ENOMEM : EIO)
                          : errno;
    if (status == TUTTI_OK)
        atomic_store(&mesh->links[peer], link);
    else
        tutti_link_free(link);
    return status == TUTTI_OK ? 0 : error;
}

tutti_status tutti_dial_link(tutti_mesh *mesh, int peer)
{
    tutti_session *session = mesh->session;
    const int64_t limit_ms = mesh->roster.peer_timeout_ms;
    tutti_awake_clock clock = {0}; /* the whole job may be suspended meanwhile */
    const tutti_patience patience = {
        limit_ms ? (limit_ms > LEAST_PATIENCE_MS ? limit_ms : LEAST_PATIENCE_MS) : INT64_MAX,
        tutti_session_is_cancelled, session, &clock};
    const size_t ring_bytes = tutti_ring_bytes_for(mesh, peer);
    log_link_choice(mesh, peer, ring_bytes);
    int error = try_to_dial(mesh, peer, ring_bytes, &patience);
    if (ring_bytes > 0 && error != 0 && error != ETIMEDOUT && error != ECANCELED) {
        const tutti_phrase why = tutti_make_phrase("%s", tutti_last_error());
        error = try_to_dial(mesh, peer, 0, &patience);
        if (error == 0)
            tutti_log(session->verbosity, TUTTI_LOG_WARN,
                      "rank %d uses TCP, not shared memory, to reach rank %d: %s",
                      tutti_job_rank(mesh->group, mesh->rank), tutti_job_rank(mesh->group, peer),
                      why.text);
    }
    /* A flood of strays may have pushed the hello out of the peer's waiting room. */
    for (int attempt = 1; error == ECONNRESET && attempt < DIAL_ATTEMPTS; attempt++) {
        tutti_nap_ms(REDIAL_PAUSE_MS);
        error = try_to_dial(mesh, peer, 0, &patience);
    }
    if (error == 0)
        return TUTTI_OK;
    if (error == ECANCELED)
        return tutti_session_await_failure(session);
    if (error == ENOMEM || error == EMFILE || error == ENFILE)
        return tutti_session_raise_fault(session,
                                         error == ENOMEM ? TUTTI_ERR_MEMORY : TUTTI_ERR_NETWORK);
    const tutti_cause cause = tutti_make_cause(TUTTI_ERR_NETWORK, peer, "%s", tutti_last_error());
    return tutti_group_raise(mesh->group, TUTTI_REMARK_LINK, &cause);
}
